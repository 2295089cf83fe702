package model

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// SetMovesPaused pauses or resumes all copying of replicas. While copying is paused, moves are still planned and stay
// in flight.
func (m *Model) SetMovesPaused(paused bool) { m.movesPaused = paused }

// SetLagging makes the broker in a pod stop fetching records from the leaders, or start fetching again. The broker
// stays alive. The setting survives a restart of the broker.
func (m *Model) SetLagging(pod string, lagging bool) {
	if lagging {
		m.lagging[pod] = true
	} else {
		delete(m.lagging, pod)
	}
}

// SetCatchUpTime sets how long a broker takes to fetch the records that it has missed. The broker's pod is already
// Ready during that time. The setting applies to brokers that start afterwards, and its default is five seconds.
func (m *Model) SetCatchUpTime(d time.Duration) { m.catchUpTime = d }

// SetSeeds changes the settings for seed servers. Every broker reports them in /v1/node_config at once, and uses them
// from its next start.
func (m *Model) SetSeeds(seeds Seeds) {
	seeds.Pods = slices.Clone(seeds.Pods)
	m.seeds = seeds
}

// The methods below act as an administrator would. If the brokers have formed several clusters, they act on the first.

func (m *Model) withController(action func(*cluster) error) error {
	c := m.originalCluster()
	if c.controllerID() == noBroker {
		return errors.New("the cluster has no controller")
	}
	return action(c)
}

// CreateTopic creates a topic whose partitions already have their full size. It places no replica on a broker that is
// being decommissioned.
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

// Execute makes the controller run a command, such as Decommission, for the broker with the given id.
func (m *Model) Execute(verb Verb, id int) error {
	return m.withController(func(c *cluster) error { return memberCommands[verb](c, id) })
}

// SetProperty changes a cluster property. The value has the same format as in a request to the Admin API.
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

// MoveReplica starts moving one replica of a partition to another member. It does not check racks, free space or
// liveness.
func (m *Model) MoveReplica(name string, from, to int) error {
	return m.withController(func(c *cluster) error {
		p := c.partitionNamed(name)
		if p == nil || p.move != nil || p.disabled || !p.hasReplicaOn(from) || p.hasReplicaOn(to) || c.member(to) == nil {
			return fmt.Errorf("%s cannot move from broker %d to broker %d", name, from, to)
		}
		c.startMove(p, from, to, fullRetention)
		c.commit()
		return nil
	})
}
