package redpanda

import (
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// PauseMoves stops all copying. Moves are still planned, and stay in flight.
func (s *Simulator) PauseMoves() { s.withLock(func() { s.model.SetMovesPaused(true) }) }

// ResumeMoves undoes PauseMoves.
func (s *Simulator) ResumeMoves() { s.withLock(func() { s.model.SetMovesPaused(false) }) }

// CreateTopic places a full-sized topic on the original cluster's active members.
func (s *Simulator) CreateTopic(topic Topic) error {
	return locked(s, func() error { return s.model.CreateTopic(s.options.topicWithDefaults(topic)) })
}

// SetProperty is [model.Model.SetProperty].
func (s *Simulator) SetProperty(name, value string) error {
	return locked(s, func() error { return s.model.SetProperty(name, value) })
}

// SetDiskCapacity sets the size of the data disk of a pod, running or yet to start.
func (s *Simulator) SetDiskCapacity(pod string, bytes int64) {
	s.withLock(func() { s.diskBytes[pod] = bytes })
}

// SetCatchUpTime sets how long a broker that restarts from now on stays out of
// sync, although its pod is Ready. The default is five simulated seconds.
func (s *Simulator) SetCatchUpTime(d time.Duration) {
	s.withLock(func() {
		s.model.SetCatchUpTime(time.Duration(d.Nanoseconds()/s.options.SimulatedSecond.Nanoseconds()) * time.Second)
	})
}

// Seeds are the settings by which a blank broker finds its cluster.
type Seeds = model.Seeds

// SetSeeds changes what every broker reports in /v1/node_config, and what
// brokers use from their next start. It leaves the ConfigMap alone.
func (s *Simulator) SetSeeds(seeds Seeds) { s.withLock(func() { s.model.SetSeeds(seeds) }) }
