package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// disk is a broker's log directories, and the size of each log in them.
type disk struct {
	dirs []logDir
	logs map[observed.PartitionID]int64
	// version is the version of the broker's DescribeLogDirs answer, which shows its release.
	version int16
}

// isCordoned reports whether every directory is cordoned, so that Kafka places no new replica on the broker.
func (d disk) isCordoned() bool {
	return len(d.dirs) > 0 && lists.All(d.dirs, func(dir logDir) bool { return dir.cordoned })
}

func (c *cluster) readDisks(ctx context.Context, v *view) {
	v.disks, v.diskErrs = map[int32]disk{}, map[int32]error{}
	var mutex sync.Mutex
	var group sync.WaitGroup
	for id := range v.live {
		group.Go(func() {
			read, err := readDisk(ctx, c.client.Broker(id))
			if err == nil && read.version >= firstLogDirsWithCordons {
				err = c.readCordons(ctx, id, read)
			}
			if err == nil {
				dropDeletedTopics(ctx, c.client.Broker(id), read, v)
			}
			mutex.Lock()
			defer mutex.Unlock()
			if err != nil {
				v.diskErrs[id] = fmt.Errorf("reading the log directories of broker %d: %w", id, err)
				return
			}
			v.disks[id] = read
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
	read := disk{logs: map[observed.PartitionID]int64{}, version: answer.Version}
	for _, dir := range answer.Dirs {
		if err := kerr.ErrorForCode(dir.ErrorCode); err != nil {
			return disk{}, fmt.Errorf("%s: %w", dir.Dir, err)
		}
		described := logDir{path: dir.Dir, total: dir.TotalBytes, free: dir.UsableBytes}
		for _, topic := range dir.Topics {
			for _, log := range topic.Partitions {
				id := observed.PartitionID{Topic: topic.Topic, Index: log.Partition}
				read.logs[id] = max(read.logs[id], log.Size)
				described.stored += log.Size
			}
		}
		read.dirs = append(read.dirs, described)
	}
	return read, nil
}

// bytesToCopy returns how much of a partition a broker has yet to copy.
func (v *view) bytesToCopy(p *partition, id int32) int64 {
	return max(0, p.bytes-v.disks[id].logs[p.PartitionID])
}
