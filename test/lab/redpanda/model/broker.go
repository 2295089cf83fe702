package model

import (
	"errors"
	"slices"
	"time"
)

// Broker is one run of the Redpanda process in a pod.
type Broker struct {
	model     *Model
	pod, rack string
	disk      *Disk
	seeds     Seeds
	startedAt time.Duration
	// boundListeners and advertisedListeners are the broker's Kafka listeners.
	boundListeners, advertisedListeners []Listener

	cluster  *cluster // nil until startup has finished
	joinedAt time.Duration
	// catchUpTime is how long one of the broker's replicas takes to fetch the records that it has missed.
	catchUpTime time.Duration
	// servedSerial is the serial number of the newest metadata snapshot from which the broker has answered.
	servedSerial int
	health       *healthReport

	isolated, exited bool
	postStartDone    bool
	stopping         bool
	stopDeadline     time.Duration
	readyUntil       time.Duration
}

// Start runs a broker in a pod. The broker's Admin API answers at once, before the broker has joined a cluster. A
// cluster is rack-aware if the brokers that form it have racks.
func (m *Model) Start(pod, rack string, disk *Disk) (*Broker, error) {
	if len(m.seeds.Pods) == 0 && !m.seeds.EmptyStartsCluster {
		return nil, errors.New("seed_servers is empty and empty_seed_starts_cluster is false")
	}
	b := &Broker{model: m, pod: pod, rack: rack, disk: disk, seeds: m.seeds, startedAt: m.now, catchUpTime: m.catchUpTime}
	m.brokers = append(m.brokers, b)
	return b, nil
}

// Disk returns the disk that the broker runs on.
func (b *Broker) Disk() *Disk { return b.disk }

// Kill stops the broker at once, without its preStop hook.
func (b *Broker) Kill() {
	b.exited = true
	b.model.brokers = slices.DeleteFunc(b.model.brokers, func(other *Broker) bool { return other == b })
}

// Isolate disconnects the running broker from the network, or reconnects it.
func (b *Broker) Isolate(isolated bool) { b.isolated = isolated }

// Reachable reports whether the broker is running, is connected to the network, and still has its disk.
func (b *Broker) Reachable() bool { return b != nil && !b.exited && !b.isolated && b.disk.Intact() }

func (b *Broker) id() int { return b.disk.Identity.ID }

// isOnlineMember reports whether the broker is reachable and is a member of a cluster.
func (b *Broker) isOnlineMember() bool {
	return b.cluster != nil && b.cluster.onlineBroker(b.id()) == b
}

// metadataView returns this broker's copy of the controller's metadata, which is behind by the duration lag, or on a
// follower by at least replicationLag. The copy is never older than a copy that this method has returned before.
func (b *Broker) metadataView(lag time.Duration) *metadata {
	if atRemoval := b.stateAtRemoval(); atRemoval != nil {
		return atRemoval.metadata
	}
	c := b.cluster
	if c == nil {
		return &metadata{config: b.model.options.bootstrapConfig()}
	}
	if b.id() != c.controllerID() {
		lag = max(lag, replicationLag)
	}
	i := len(c.history) - 1
	for i > 0 && c.history[i].serial > b.servedSerial && b.model.now-c.history[i].at < lag {
		i--
	}
	b.servedSerial = c.history[i].serial
	return c.history[i].metadata
}

// stateAtRemoval returns what this broker knew when the cluster removed it, or nil if the broker has not been removed.
func (b *Broker) stateAtRemoval() *removalState {
	if c := b.clusterOnDisk(); c != nil {
		return c.states[b.id()].removal
	}
	return nil
}

// clusterWithController returns the broker's cluster, or an error if the broker cannot reach a controller.
func (b *Broker) clusterWithController() (*cluster, error) {
	if !b.isOnlineMember() || b.cluster.controllerID() == noBroker {
		return nil, errNoController
	}
	return b.cluster, nil
}

// Listener is an entry of kafka_api or advertised_kafka_api.
type Listener struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Port    int    `json:"port"`
}

// SetListeners sets the Kafka listeners that the broker reports in its node configuration.
func (b *Broker) SetListeners(bound, advertised []Listener) {
	b.boundListeners, b.advertisedListeners = bound, advertised
}
