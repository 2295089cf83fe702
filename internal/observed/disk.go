package observed

import (
	"math"
	"slices"
)

// Disk is a broker's storage. Free and Room already allow for the replicas that are on their way to it.
type Disk struct {
	Free, Total int64
	// Limit is the most that a cluster which places replicas itself puts on it, and Room is what is left of that. A Limit of zero is none.
	Limit, Room int64
}

// Emptied is a disk like this one, with nothing on it.
func (d Disk) Emptied() *Disk {
	return &Disk{Free: d.Total, Total: d.Total, Limit: d.Limit, Room: d.Limit}
}

// AfterAdding is the disk once it holds so many more bytes.
func (d Disk) AfterAdding(bytes int64) *Disk {
	if d.Free = min(d.Total, d.Free-bytes); d.Limit > 0 {
		d.Room = min(d.Limit, d.Room-bytes)
	}
	return &d
}

// Limits are the words for Disk.Limit, Broker.MaxReplicas and Partition.Disabled.
type Limits struct{ Disk, Replicas, Disabled Limit }

// Limit says what a bound is and which settings make it, and how to lift it.
type Limit struct{ Cause, Fix string }

// WithEmptyBrokers is the cluster with more brokers like the given one, all empty.
func (c Cluster) WithEmptyBrokers(like int32, count int) Cluster {
	template, _ := c.Broker(like)
	c.Brokers = slices.Clone(c.Brokers)
	for range count {
		added := Broker{ID: math.MaxInt32 - int32(len(c.Brokers)), Rack: template.Rack, Alive: true, MaxReplicas: template.MaxReplicas}
		if template.Disk != nil {
			added.Disk = template.Disk.Emptied()
		}
		c.Brokers = append(c.Brokers, added)
	}
	return c
}
