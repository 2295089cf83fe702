package model

import "time"

// Identity is who a disk makes a broker. An id means something only within its cluster.
type Identity struct {
	ID          int    `json:"id"`
	UUID        string `json:"uuid"`
	ClusterUUID string `json:"clusterUUID"`
}

// Volume is the storage under a Disk, which is the driver's.
type Volume interface {
	Bytes() int64
	// Intact is false once the volume has been erased.
	Intact() bool
	// WriteIdentity records whose the volume is, when a blank one joins or founds a cluster.
	WriteIdentity(Identity) error
}

// Disk is a broker's data directory. It outlasts the broker's process.
type Disk struct {
	Volume
	// Identity is nil while the disk is blank.
	Identity *Identity
	// OtherBytes is the bytes on the volume that are not Redpanda's.
	OtherBytes int64

	logs     []replicaLog // by the position of the partition in its cluster
	logBytes int64
}

// replicaLog is what a disk has of one partition.
type replicaLog struct {
	exists bool
	bytes  int64
	// behind is true while it lacks an acknowledged record. Its last offset is then end, and it has been catching up for recovered.
	behind        bool
	endOffset     int64
	catchingUpFor time.Duration
}

// FreeBytes is the bytes that the volume has left.
func (d *Disk) FreeBytes() int64 { return max(0, d.Bytes()-d.OtherBytes-d.logBytes) }

func (d *Disk) log(position int) replicaLog {
	if position < len(d.logs) {
		return d.logs[position]
	}
	return replicaLog{}
}

func (d *Disk) setLog(position int, l replicaLog) {
	for len(d.logs) <= position {
		d.logs = append(d.logs, replicaLog{})
	}
	d.logBytes += l.bytes - d.logs[position].bytes
	d.logs[position] = l
}

// hasAllRecords reports whether the disk has every acknowledged record of a partition.
func (d *Disk) hasAllRecords(position int) bool {
	l := d.log(position)
	return l.exists && !l.behind && d.Intact()
}

func (d *Disk) assignIdentity(identity Identity) error {
	err := d.WriteIdentity(identity)
	if err == nil {
		d.Identity = &identity
	}
	return err
}
