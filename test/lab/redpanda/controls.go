package redpanda

import (
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// PauseMoves pauses all copying of replicas. Moves are still planned, and stay in flight.
func (s *Simulator) PauseMoves() { s.withLock(func() { s.model.SetMovesPaused(true) }) }

// ResumeMoves undoes PauseMoves.
func (s *Simulator) ResumeMoves() { s.withLock(func() { s.model.SetMovesPaused(false) }) }

// CreateTopic creates a topic whose partitions already have their full size. It places no replica on a broker that is
// being decommissioned.
func (s *Simulator) CreateTopic(topic Topic) error {
	return locked(s, func() error { return s.model.CreateTopic(s.options.topicWithDefaults(topic)) })
}

// SetProperty changes a cluster property. See [model.Model.SetProperty].
func (s *Simulator) SetProperty(name, value string) error {
	return locked(s, func() error { return s.model.SetProperty(name, value) })
}

// SetDiskCapacity sets the size of a pod's data disk, whether or not the pod has started.
func (s *Simulator) SetDiskCapacity(pod string, bytes int64) {
	s.withLock(func() { s.diskBytes[pod] = bytes })
}

// SetCatchUpTime sets how long, in real time, a restarted broker stays out of sync while its pod is already Ready. It
// applies to brokers that start afterwards. The default is five times Options.SimulatedSecond.
func (s *Simulator) SetCatchUpTime(d time.Duration) {
	s.withLock(func() {
		s.model.SetCatchUpTime(time.Duration(d.Nanoseconds()/s.options.SimulatedSecond.Nanoseconds()) * time.Second)
	})
}

// Seeds are the settings for seed servers, through which a broker on an empty disk finds its cluster.
type Seeds = model.Seeds

// SetSeeds changes the settings for seed servers. Every broker reports them in /v1/node_config at once, and uses them
// from its next start. The chart's ConfigMap does not change.
func (s *Simulator) SetSeeds(seeds Seeds) { s.withLock(func() { s.model.SetSeeds(seeds) }) }
