package redpanda

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// PauseMoves stops all copying. Moves are still planned, and stay in flight.
func (s *Simulator) PauseMoves() { s.setMovesPaused(true) }

// ResumeMoves undoes PauseMoves.
func (s *Simulator) ResumeMoves() { s.setMovesPaused(false) }

func (s *Simulator) setMovesPaused(paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.movesPaused = paused
}

// CreateTopic places a full-sized topic on the original cluster's active members.
func (s *Simulator) CreateTopic(topic Topic) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.original()
	if c.controllerID() == noBroker {
		return errors.New("the cluster has no controller")
	}
	topic = s.options.completeTopic(topic)
	if err := topic.validate(len(c.activeIDs())); err != nil {
		return err
	}
	if slices.ContainsFunc(c.partitions, func(p partition) bool {
		return p.topic.Name == topic.Name && p.topic.Namespace == topic.Namespace
	}) {
		return fmt.Errorf("topic %s already exists", topic.Name)
	}
	c.addTopic(topic)
	return nil
}

// SetDiskCapacity sets the size of the data disk of a pod, running or yet to start.
func (s *Simulator) SetDiskCapacity(pod string, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.diskBytes[pod] = bytes
}

// SetCatchUpTime sets how long a broker that restarts from now on stays out of
// sync, although its pod is Ready. The default is five simulated seconds.
func (s *Simulator) SetCatchUpTime(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.catchUp = seconds(d / s.options.Second)
}

// Seeds are the settings by which a blank broker finds its cluster. The chart
// lists the initial pods, and sets EmptyStartsCluster to false.
type Seeds struct {
	Pods               []string
	EmptyStartsCluster bool
}

// SetSeeds changes what every broker reports in /v1/node_config, and what
// brokers use from their next start. It leaves the ConfigMap alone.
func (s *Simulator) SetSeeds(seeds Seeds) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seeds.Pods = slices.Clone(seeds.Pods)
	s.seeds = seeds
}
