package model

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// SetMovesPaused stops all copying, or lets it go on. Moves are still planned, and stay in flight.
func (m *Model) SetMovesPaused(paused bool) { m.movesPaused = paused }

// SetLagging has the broker in a pod fetch nothing while it stays alive, or fetch again. It outlasts a restart.
func (m *Model) SetLagging(pod string, lags bool) {
	if delete(m.lagging, pod); lags {
		m.lagging[pod] = true
	}
}

// SetCatchUpTime sets how long a broker that starts from now on takes to fetch
// what it has missed, although its pod is Ready. The default is five seconds.
func (m *Model) SetCatchUpTime(d time.Duration) { m.catchUpTime = d }

// SetSeeds changes what every broker reports in /v1/node_config, and what brokers use from their next start.
func (m *Model) SetSeeds(seeds Seeds) {
	seeds.Pods = slices.Clone(seeds.Pods)
	m.seeds = seeds
}

// What follows is done to the original cluster, as a person would do it.

func (m *Model) withController(action func(*cluster) error) error {
	c := m.originalCluster()
	if c.controllerID() == noBroker {
		return errors.New("the cluster has no controller")
	}
	return action(c)
}

// CreateTopic places a full-sized topic on the active members.
func (m *Model) CreateTopic(topic Topic) error {
	return m.withController(func(c *cluster) error {
		if err := topic.Validate(len(c.activeIDs())); err != nil {
			return err
		}
		if slices.ContainsFunc(c.partitions, func(p partition) bool { return p.topic.Name == topic.Name && p.topic.Namespace == topic.Namespace }) {
			return fmt.Errorf("topic %s already exists", topic.Name)
		}
		c.addTopic(topic)
		return nil
	})
}

var memberCommands = map[Verb]func(*cluster, int) error{
	Decommission: (*cluster).decommission, Recommission: (*cluster).recommission,
	EnterMaintenance: (*cluster).enterMaintenance, LeaveMaintenance: (*cluster).leaveMaintenance,
}

// Execute gives a command about one broker.
func (m *Model) Execute(verb Verb, id int) error {
	return m.withController(func(c *cluster) error { return memberCommands[verb](c, id) })
}

// SetProperty changes a cluster property. The value is written as in a request to the Admin API.
func (m *Model) SetProperty(name, value string) error {
	return m.withController(func(c *cluster) error { return c.configure(map[string]string{name: value}, nil) })
}

// SetPartitionDisabled stops a partition on every broker, or starts it again.
func (m *Model) SetPartitionDisabled(name string, disabled bool) error {
	return m.withController(func(c *cluster) error {
		p := c.partitionNamed(name)
		if p == nil {
			return fmt.Errorf("there is no partition %s", name)
		}
		p.disabled = disabled
		c.commit()
		return nil
	})
}

// MoveReplica gives one replica of a partition to another member. It checks neither racks, room nor liveness.
func (m *Model) MoveReplica(name string, from, to int) error {
	return m.withController(func(c *cluster) error {
		p := c.partitionNamed(name)
		if p == nil || p.move != nil || p.disabled || !p.involves(from) || p.involves(to) || c.member(to) == nil {
			return fmt.Errorf("%s cannot move from broker %d to broker %d", name, from, to)
		}
		c.startMove(p, from, to)
		c.commit()
		return nil
	})
}
