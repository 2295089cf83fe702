package model

import (
	"fmt"
	"net/http"
	"strings"
)

// targetSize returns the size to which Redpanda's disk space management lets a disk's logs grow, or zero if there is no
// such target.
func (c clusterConfig) targetSize(diskBytes int64) int64 {
	if !c.flag(spaceManagement) {
		return 0
	}
	unreserved := float64(diskBytes) * (1 - c.percent(reservedPercent)/100)
	byPercent, byBytes := int64(unreserved*c.percent(targetCapacityPercent)/100), min(c.number(targetCapacityBytes), int64(unreserved))
	if byPercent > 0 && byBytes > 0 {
		return min(byPercent, byBytes)
	}
	return max(byPercent, byBytes)
}

// reclaimableBytes returns how much of a broker's logs is also in object storage, and can therefore be trimmed.
func (c *cluster) reclaimableBytes(id int) (bytes int64) {
	for i := range c.partitions {
		bytes += max(0, c.disk(id).log(i).bytes-c.partitions[i].localOnlyBytes())
	}
	return bytes
}

// diskUsage returns a broker's capacity and used space as the balancer sees them. If space management sets a target
// size, the target is the capacity, and reclaimable data counts as free.
func (c *cluster) diskUsage(id int) (capacity, used int64) {
	disk := c.disk(id)
	target := c.config.targetSize(disk.Bytes())
	if target == 0 {
		return disk.Bytes(), disk.Bytes() - disk.FreeBytes()
	}
	reclaimable := c.reclaimableBytes(id)
	return target, target - max(0, min(target, target-disk.logBytes+reclaimable, disk.FreeBytes()+reclaimable))
}

// maxReplicasPerBroker returns the replica count at which a broker accepts no more replicas of user topics. Redpanda
// also has a limit that is based on memory. The model omits that limit, because Redpanda checks it only when a topic is
// created.
func (c *cluster) maxReplicasPerBroker() int {
	return int(cores*c.config.number(partitionsPerCore) - c.config.number(reservedOnFirstCore))
}

func (b *Broker) getStorageUsage(request) (any, error) {
	return object{"data": b.disk.logBytes, "index": 0, "compaction": 0, "reclaimable_by_retention": 0, "cloud_storage_cache_bytes": 0}, nil
}

// plainText is a response body that is not JSON.
type plainText string

// getMetrics serves only the space management metrics. The __name__ filter matches names without their "vectorized_"
// prefix.
func (b *Broker) getMetrics(r request) (any, error) {
	filter, isPrefix := strings.CutSuffix(r.URL.Query().Get("__name__"), "*")
	if filter == "" {
		// On a large real cluster the unfiltered metrics are hundreds of megabytes, so a client must always filter. The
		// model's few metrics would hide that mistake, so the model rejects an unfiltered request.
		return nil, apiErrorf(http.StatusInternalServerError, "the model serves /metrics only with a __name__ filter")
	}
	var lines strings.Builder
	gauge := func(name string, value int64) {
		name = "space_management_" + name
		if name == filter || isPrefix && strings.HasPrefix(name, filter) {
			fmt.Fprintf(&lines, "# HELP vectorized_%[1]s\n# TYPE vectorized_%[1]s gauge\nvectorized_%[1]s{shard=\"0\"} %[2]f\n", name, float64(value))
		}
	}
	if config := r.view.config; b.cluster != nil && !config.flag(disableMetrics) {
		var usage, reclaimable int64 // both stay zero if space management has no target size
		if config.targetSize(b.disk.Bytes()) > 0 {
			usage, reclaimable = b.disk.logBytes, b.cluster.reclaimableBytes(b.id())
		}
		gauge("available_reclaimable_bytes", reclaimable)
		gauge("disk_usage_bytes", usage)
	}
	return plainText(lines.String()), nil
}
