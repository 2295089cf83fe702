package brokers

import "time"

// podFaults are the faults that are injected into a pod. They are kept by the pod's name, so they survive a restart.
type podFaults struct {
	lagging      bool
	laggingSince time.Time
	slowdown     int64
}

func (c *KafkaCluster) faultsOf(pod string) *podFaults {
	if c.faults[pod] == nil {
		c.faults[pod] = &podFaults{}
	}
	return c.faults[pod]
}

// SetLagging implements System.
func (c *KafkaCluster) SetLagging(pod string, lagging bool) {
	if faults := c.faultsOf(pod); faults.lagging != lagging {
		faults.lagging, faults.laggingSince, c.idle = lagging, time.Now(), false
	}
}

// SlowDown makes the broker or voter in a pod copy data more slowly, by the given factor.
func (c *KafkaCluster) SlowDown(pod string, factor int) { c.faultsOf(pod).slowdown = int64(factor) }

// FillDisk implements System.
func (c *KafkaCluster) FillDisk(pod string, percent int) {
	for _, p := range c.processes {
		if s := p.store; p.pod == pod {
			s.otherBytes = 0
			s.otherBytes = max(0, s.free()-s.disk.Bytes*int64(100-percent)/100)
		}
	}
}

// ClearFaults implements System.
func (c *KafkaCluster) ClearFaults() {
	for _, faults := range c.faults {
		*faults = podFaults{}
	}
	for _, m := range c.members {
		m.store.otherBytes = 0
	}
	for _, p := range c.processes {
		p.store.otherBytes = 0
	}
	c.idle = false
}
