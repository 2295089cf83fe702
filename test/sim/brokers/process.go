package brokers

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/sim/wire"
)

// startTime is how long a process takes before it speaks to anybody.
const startTime = 2 * time.Second

// Process is a broker, a voter or both, running in a pod.
type Process struct {
	*ailment
	cluster   *Cluster
	pod, rack string
	ordinal   int32
	store     *store
	isBroker  bool
	// member is nil until it has joined, which it does only once.
	member *member

	began, toldToStop, silentSince time.Time
	// started is true once its start-up is over, and hooking while the chart's postStart hook runs.
	started, hooking bool
	isolated, ended  bool
	// seen is the latest version of the metadata that it has shown, and lastWord all that it knows once it is removed.
	seen     int
	lastWord *Metadata
}

// Runtime starts the pods of all the clusters.
func Runtime(clusters ...*Cluster) wire.Runtime {
	return func(pod *corev1.Pod, zone string, disk *wire.Disk) wire.Process {
		for _, c := range clusters {
			if process := c.Start(pod, zone, disk); process != nil {
				return process
			}
		}
		return nil
	}
}

// Start is the wire.Runtime of this cluster alone. A pod's name must end in its ordinal.
func (c *Cluster) Start(pod *corev1.Pod, zone string, disk *wire.Disk) wire.Process {
	isBroker := pod.Labels[ClusterLabel] == c.Name && pod.Labels[KindLabel] == string(c.Kind)
	if pod.Namespace != c.Namespace || !isBroker && pod.Labels[ControllerLabel] != c.Name {
		return nil
	}
	ordinal, err := strconv.ParseInt(pod.Name[strings.LastIndex(pod.Name, "-")+1:], 10, 32)
	if err != nil || disk == nil {
		panic(fmt.Sprintf("pod %s of cluster %s needs an ordinal and a disk", pod.Name, c.Name))
	}
	p := &Process{
		ailment: c.ailmentOf(pod.Name), cluster: c, pod: pod.Name, ordinal: int32(ordinal), store: c.mount(disk),
		isBroker: isBroker, began: time.Now(), hooking: c.Kind == Redpanda,
	}
	if c.Racks {
		p.rack = zone
	}
	c.processes, c.calm = append(c.processes, p), false
	return p
}

func (p *Process) up() bool { return p != nil && !p.ended && !p.isolated && p.store.intact() }

func (p *Process) booted(now time.Time) bool { return p.up() && now.Sub(p.began) >= startTime }

func (p *Process) stopping() bool { return !p.toldToStop.IsZero() }

// silentFor reports whether nothing has been heard of it for so long.
func (p *Process) silentFor(timeout time.Duration, now time.Time) bool {
	return !p.up() && now.Sub(p.silentSince) >= timeout
}

// Ready is the pod's readiness probe, which says nothing of whether a Kafka broker is in sync.
func (p *Process) Ready() bool {
	return p.started && !p.ended && (p.cluster.Kind == Kafka || p.cluster.redpandaReady(p))
}

// Stop is Kafka's controlled shutdown, or the preStop hook of Redpanda's chart.
func (p *Process) Stop() bool {
	if p.ended {
		return true
	}
	if !p.stopping() {
		p.toldToStop, p.cluster.calm = time.Now(), false
	}
	handedOver := p.member == nil || p.member.process != p || !p.member.Alive
	if p.cluster.Kind == Redpanda {
		handedOver = p.cluster.preStop(p)
	}
	if handedOver {
		p.Kill()
	}
	return handedOver
}

// Kill ends it without a word to the cluster.
func (p *Process) Kill() {
	if !p.ended && !p.isolated {
		p.silentSince = time.Now()
	}
	c := p.cluster
	p.ended, c.calm = true, false
	c.processes = slices.DeleteFunc(c.processes, func(other *Process) bool { return other == p })
}

// Isolate cuts it off from its peers and from Decant alike.
func (p *Process) Isolate(isolated bool) {
	if isolated && !p.ended && !p.isolated {
		p.silentSince = time.Now()
	}
	p.isolated, p.cluster.calm = isolated, false
}

func (p *Process) answers() bool { return p.up() && p.isBroker && p.started }

// Dial reaches the broker that runs in a pod, once it has started.
func (c *Cluster) Dial(pod string) (*Process, error) {
	for _, p := range slices.Backward(c.processes) {
		if p.pod == pod && p.answers() {
			return p, nil
		}
	}
	return nil, fmt.Errorf("no broker answers in pod %s", pod)
}

// DialBroker reaches a member by its id.
func (c *Cluster) DialBroker(id int32) (*Process, error) {
	if m := c.member(id); m != nil && m.up() {
		return m.process, nil
	}
	return nil, fmt.Errorf("broker %d does not answer", id)
}

// DialAny reaches each member that answers in turn.
func (c *Cluster) DialAny() (*Process, error) {
	for range c.members {
		c.turn++
		if m := c.members[c.turn%len(c.members)]; m.up() {
			return m.process, nil
		}
	}
	return nil, errors.New("no broker answers")
}

// ID is the id under which a broker that answers has joined.
func (p *Process) ID() int32 { return p.member.ID }

// DiskID tells its disk from every other.
func (p *Process) DiskID() string { return p.store.id }
