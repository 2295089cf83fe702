package brokers

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decant/decant/test/sim/wire"
)

// startupTime is how long a new process takes before it contacts the rest of the cluster.
const startupTime = 2 * time.Second

// Process is a Kafka broker, a voter or both, running in a pod.
type Process struct {
	*podFaults
	cluster   *KafkaCluster
	pod, rack string
	ordinal   int32
	store     *store
	isBroker  bool
	// member is nil until the process has registered, which it does only once.
	member *member

	startedAt, stopRequestedAt, silentSince time.Time
	// started is true once the start-up has finished.
	started         bool
	isolated, ended bool
	// servedVersion is the newest version of the metadata that the process has served.
	servedVersion int
}

func (c *KafkaCluster) start(pod, rack string, isBroker bool, disk *wire.Disk) wire.Process {
	ordinal, err := strconv.ParseInt(pod[strings.LastIndex(pod, "-")+1:], 10, 32)
	if err != nil {
		panic(fmt.Sprintf("pod %s of cluster %s needs an ordinal", pod, c.Name))
	}
	p := &Process{
		podFaults: c.faultsOf(pod), cluster: c, pod: pod, rack: rack, ordinal: int32(ordinal), store: c.mount(disk),
		isBroker: isBroker, startedAt: time.Now(),
	}
	c.processes, c.idle = append(c.processes, p), false
	return p
}

func (p *Process) up() bool { return p != nil && !p.ended && !p.isolated && p.store.intact() }

func (p *Process) booted(now time.Time) bool { return p.up() && now.Sub(p.startedAt) >= startupTime }

func (p *Process) stopping() bool { return !p.stopRequestedAt.IsZero() }

// isSilentFor reports whether the process has been down or isolated for at least the timeout.
func (p *Process) isSilentFor(timeout time.Duration, now time.Time) bool {
	return !p.up() && now.Sub(p.silentSince) >= timeout
}

// Ready is the pod's readiness probe. It does not show whether the broker is in sync.
func (p *Process) Ready() bool {
	return p.started && !p.ended
}

// Stop simulates Kafka's controlled shutdown, and reports whether the process has ended. A registered broker ends only
// once the controller has fenced it.
func (p *Process) Stop() bool {
	if p.ended {
		return true
	}
	if !p.stopping() {
		p.stopRequestedAt, p.cluster.idle = time.Now(), false
	}
	mayExit := p.member == nil || p.member.process != p || !p.member.Alive
	if mayExit {
		p.Kill()
	}
	return mayExit
}

// Kill ends the process without notifying the cluster.
func (p *Process) Kill() {
	if !p.ended && !p.isolated {
		p.silentSince = time.Now()
	}
	c := p.cluster
	p.ended, c.idle = true, false
	c.processes = slices.DeleteFunc(c.processes, func(other *Process) bool { return other == p })
}

// Isolate disconnects the process from both its peers and Decant, or reconnects it.
func (p *Process) Isolate(isolated bool) {
	if isolated && !p.ended && !p.isolated {
		p.silentSince = time.Now()
	}
	p.isolated, p.cluster.idle = isolated, false
}

func (p *Process) isServing() bool { return p.up() && p.isBroker && p.started }

// Dial connects to the broker in a pod, once the broker has started.
func (c *KafkaCluster) Dial(pod string) (*Process, error) {
	for _, p := range slices.Backward(c.processes) {
		if p.pod == pod && p.isServing() {
			return p, nil
		}
	}
	return nil, fmt.Errorf("no broker answers in pod %s", pod)
}

// DialBroker connects to a broker by its id. A client can do that only while the metadata lists the broker.
func (c *KafkaCluster) DialBroker(id int32) (*Process, error) {
	if m := c.member(id); m != nil && m.Alive && m.up() {
		return m.process, nil
	}
	return nil, fmt.Errorf("broker %d does not answer", id)
}

// DialAny connects to the live brokers in round-robin order.
func (c *KafkaCluster) DialAny() (*Process, error) {
	for range c.members {
		c.dialCount++
		if m := c.members[c.dialCount%len(c.members)]; m.Alive && m.up() {
			return m.process, nil
		}
	}
	return nil, errors.New("no broker answers")
}
