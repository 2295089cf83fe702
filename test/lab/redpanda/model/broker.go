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
	// boundListeners and advertised are its Kafka listeners.
	boundListeners, advertisedListeners []Listener

	cluster  *cluster // nil until startup has finished
	joinedAt time.Duration
	// catchUpTime is how long one of its replicas takes to fetch what it has missed.
	catchUpTime time.Duration
	// servedSerial is the serial of the newest metadata that it has shown.
	servedSerial int
	health       *healthReport

	isolated, exited bool
	postStartDone    bool
	stopping         bool
	stopDeadline     time.Duration
	readyUntil       time.Duration
}

// Start runs a broker in a pod. Its Admin API answers at once, which is before it has joined a cluster.
// A cluster that is founded with racks is rack-aware.
func (m *Model) Start(pod, rack string, disk *Disk) (*Broker, error) {
	if len(m.seeds.Pods) == 0 && !m.seeds.EmptyStartsCluster {
		return nil, errors.New("seed_servers is empty and empty_seed_starts_cluster is false")
	}
	b := &Broker{model: m, pod: pod, rack: rack, disk: disk, seeds: m.seeds, startedAt: m.now, catchUpTime: m.catchUpTime}
	m.brokers = append(m.brokers, b)
	return b, nil
}

// Disk is the one that it runs on.
func (b *Broker) Disk() *Disk { return b.disk }

// Kill ends the broker at once, without its preStop hook.
func (b *Broker) Kill() {
	b.exited = true
	b.model.brokers = slices.DeleteFunc(b.model.brokers, func(other *Broker) bool { return other == b })
}

// Isolate cuts the broker off from the network while it goes on running, or joins it again.
func (b *Broker) Isolate(isolated bool) { b.isolated = isolated }

// Reachable reports whether the broker runs, and the network reaches it.
func (b *Broker) Reachable() bool { return b != nil && !b.exited && !b.isolated && b.disk.Intact() }

func (b *Broker) id() int { return b.disk.Identity.ID }

// isConnected reports whether the broker takes part in a cluster right now.
func (b *Broker) isConnected() bool { return b.cluster != nil && b.cluster.onlineBroker(b.id()) == b }

// metadataView returns this broker's copy of the controller's state, as of lag ago.
// It never goes back on what the broker has shown before.
func (b *Broker) metadataView(lag time.Duration) *metadata {
	if last := b.stateAtRemoval(); last != nil {
		return last.metadata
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

// stateAtRemoval returns what a removed broker knew when it was cut off, and nil for any other broker.
func (b *Broker) stateAtRemoval() *removalState {
	if c := b.clusterOnDisk(); c != nil {
		return c.states[b.id()].removal
	}
	return nil
}

// clusterWithController returns the cluster if this broker can reach its controller.
func (b *Broker) clusterWithController() (*cluster, error) {
	if !b.isConnected() || b.cluster.controllerID() == noBroker {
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

// SetListeners sets the Kafka listeners that the broker shows in its node configuration.
func (b *Broker) SetListeners(bound, advertised []Listener) {
	b.boundListeners, b.advertisedListeners = bound, advertised
}
