package model

import "time"

// Identity is the broker identity that is stored on a disk. The ID is unique only within its cluster.
type Identity struct {
	ID          int    `json:"id"`
	UUID        string `json:"uuid"`
	ClusterUUID string `json:"clusterUUID"`
}

// Volume is the storage under a Disk. The program that runs the model implements it.
type Volume interface {
	// Bytes returns the volume's capacity.
	Bytes() int64
	// Intact is false once the volume has been erased.
	Intact() bool
	// WriteIdentity stores the broker's identity when a broker with an empty volume joins or forms a cluster.
	WriteIdentity(Identity) error
}

// Disk is a broker's data directory. It outlives the broker's process.
type Disk struct {
	Volume
	// Identity is nil while the disk is empty.
	Identity *Identity
	// OtherBytes is the space on the volume that is used by files other than Redpanda's.
	OtherBytes int64

	logs     []replicaLog // indexed by partition.position, which numbers all the partitions of a cluster
	logBytes int64
}

// replicaLog is a disk's copy of one partition.
type replicaLog struct {
	exists bool
	bytes  int64
	// behind is true while the log lacks an acknowledged record. endOffset and catchingUpFor are set only while behind
	// is true.
	behind        bool
	endOffset     int64
	catchingUpFor time.Duration
}

// FreeBytes returns the free space on the volume.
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
