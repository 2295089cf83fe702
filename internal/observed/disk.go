package observed

import (
	"math"
	"slices"
)

// Disk is a broker's storage. The replicas that are being moved to the broker are already deducted from Free and Room.
type Disk struct {
	Free, Total int64
	// Limit is the most bytes that a cluster which places replicas itself puts on the disk, or zero if there is no
	// limit. Room is what is left of Limit.
	Limit, Room int64
}

// Emptied returns the same disk with nothing on it.
func (d Disk) Emptied() *Disk {
	return &Disk{Free: d.Total, Total: d.Total, Limit: d.Limit, Room: d.Limit}
}

// AfterAdding returns the disk as it would be with more bytes on it.
func (d Disk) AfterAdding(bytes int64) *Disk {
	d.Free = min(d.Total, d.Free-bytes)
	if d.Limit > 0 {
		d.Room = min(d.Limit, d.Room-bytes)
	}
	return &d
}

// Limits has the texts for the blockers that Disk.Limit, Broker.MaxReplicas and Partition.Disabled cause.
type Limits struct{ Disk, Replicas, Disabled Limit }

// Limit describes a limit and the settings behind it, and says how to raise it.
type Limit struct{ Cause, Fix string }

// WithEmptyBrokers returns the cluster with count more empty brokers, each with the rack and the capacity of the broker
// like.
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
