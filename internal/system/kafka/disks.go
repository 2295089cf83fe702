package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// disk is a broker's log directories, and the size of each log in them.
type disk struct {
	dirs     []logDir
	logSizes map[observed.PartitionID]int64
	// logDirsVersion is the protocol version of the broker's DescribeLogDirs answer, which indicates the broker's Kafka
	// version.
	logDirsVersion int16
}

// isCordoned reports whether every directory is cordoned, so that Kafka places no new replica on the broker.
func (d disk) isCordoned() bool {
	return len(d.dirs) > 0 && lists.All(d.dirs, func(dir logDir) bool { return dir.isCordoned })
}

func (c *cluster) addDisks(ctx context.Context, v *view) {
	v.disks, v.diskErrs = map[int32]disk{}, map[int32]error{}
	var mutex sync.Mutex
	var group sync.WaitGroup
	for id := range v.live {
		group.Go(func() {
			result, err := readDisk(ctx, c.client.Broker(id))
			if err == nil && result.logDirsVersion >= minLogDirsVersionForCordons {
				err = c.markCordonedDirs(ctx, id, result)
			}
			if err == nil {
				omitDeletedTopics(ctx, c.client.Broker(id), result, v)
			}
			mutex.Lock()
			defer mutex.Unlock()
			if err != nil {
				v.diskErrs[id] = fmt.Errorf("reading the log directories of broker %d: %w", id, err)
				return
			}
			v.disks[id] = result
		})
	}
	group.Wait()
}

func readDisk(ctx context.Context, from kmsg.Requestor) (disk, error) {
	answer, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, from)
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil {
		return disk{}, err
	}
	if len(answer.Dirs) == 0 {
		return disk{}, errors.New("the broker lists no log directory")
	}
	result := disk{logSizes: map[observed.PartitionID]int64{}, logDirsVersion: answer.Version}
	for _, dir := range answer.Dirs {
		if err := kerr.ErrorForCode(dir.ErrorCode); err != nil {
			return disk{}, fmt.Errorf("%s: %w", dir.Dir, err)
		}
		described := logDir{path: dir.Dir, totalBytes: dir.TotalBytes, freeBytes: dir.UsableBytes}
		for _, topic := range dir.Topics {
			for _, log := range topic.Partitions {
				id := observed.PartitionID{Topic: topic.Topic, Index: log.Partition}
				result.logSizes[id] = max(result.logSizes[id], log.Size)
				described.logBytes += log.Size
			}
		}
		result.dirs = append(result.dirs, described)
	}
	return result, nil
}

// bytesToCopy returns how much of a partition a broker has yet to copy.
func (v *view) bytesToCopy(p *partition, id int32) int64 {
	return max(0, p.bytes-v.disks[id].logSizes[p.PartitionID])
}

// logDir is one of a broker's log directories. totalBytes and freeBytes describe the whole file system that contains
// the directory.
type logDir struct {
	path                  string
	totalBytes, freeBytes int64
	// logBytes is the total size of the logs in the directory.
	logBytes   int64
	isCordoned bool
}

// isSeparateFrom reports whether the sizes that Kafka reports prove that two directories are on different file systems.
func (d logDir) isSeparateFrom(other logDir) bool {
	// Small differences prove nothing, because Kafka measures the directories one after the other while it keeps
	// writing.
	slack := d.totalBytes / 1000
	return d.totalBytes != other.totalBytes || max(d.freeBytes-other.freeBytes, other.freeBytes-d.freeBytes) > slack ||
		d.logBytes+other.logBytes > d.totalBytes-d.freeBytes+slack
}

// usableSpace returns a broker's usable capacity, or nil if the broker does not report it. Kafka places a new replica
// in the uncordoned directory with the fewest logs, whatever that directory's size. Each directory therefore gets an
// equal share of the data, and the broker is full when the first file system is full.
func (v *view) usableSpace(id int32) *observed.Disk {
	dirs := v.disks[id].dirs
	if len(dirs) == 0 || slices.ContainsFunc(dirs, func(d logDir) bool { return d.totalBytes <= 0 }) {
		return nil
	}
	var usableDirs []int
	for i, dir := range dirs {
		if !dir.isCordoned || v.disks[id].isCordoned() {
			usableDirs = append(usableDirs, i)
		}
	}
	var space *observed.Disk
	for _, i := range usableDirs {
		onSameFileSystem := slices.DeleteFunc(slices.Clone(usableDirs), func(j int) bool { return j != i && v.areOnSeparateFileSystems(dirs, i, j) })
		scale := func(bytes int64) int64 {
			return int64(min(float64(bytes)*float64(len(usableDirs))/float64(len(onSameFileSystem)), 1<<62))
		}
		if total, free := scale(dirs[i].totalBytes), scale(dirs[i].freeBytes); space == nil {
			space = &observed.Disk{Total: total, Free: free}
		} else {
			space.Total, space.Free = min(space.Total, total), min(space.Free, free)
		}
	}
	return space
}

// areOnSeparateFileSystems reports whether dirs[i] and dirs[j] are on different file systems. Two empty disks of the
// same size look like one file system. The function therefore checks every broker whose directories have the same sizes
// as dirs, and assumes that all those brokers have the same layout.
func (v *view) areOnSeparateFileSystems(dirs []logDir, i, j int) bool {
	for _, peer := range sortedByKey(v.disks) {
		if slices.EqualFunc(peer.dirs, dirs, func(a, b logDir) bool { return a.totalBytes == b.totalBytes }) && peer.dirs[i].isSeparateFrom(peer.dirs[j]) {
			return true
		}
	}
	return false
}
