package redpanda

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// This file computes how much data Redpanda's partition balancer will place on a broker. With Redpanda's default
// settings, the balancer fills a disk only to 57%.

// targetSize returns the size to which Redpanda's space management lets the logs on a disk grow, or zero if no target
// size is set. The balancer treats that size as the broker's capacity, even without tiered storage.
func (s balancerSettings) targetSize(diskBytes int64) int64 {
	if !s.SpaceManagement {
		return 0
	}
	unreserved := float64(diskBytes) * (100 - s.ReservedPercent) / 100
	byPercent, byBytes := unreserved*s.TargetPercent/100, min(s.TargetBytes, unreserved)
	if byPercent == 0 || byBytes == 0 { // zero means that the property is not set
		return int64(byPercent + byBytes)
	}
	return int64(min(byPercent, byBytes))
}

// diskOf returns a broker's disk as the balancer will see it once the replica moves in flight have ended. growth is the
// net number of bytes that those moves will add to the disk.
func (s balancerSettings) diskOf(m member, u diskUsage, growth int64) *observed.Disk {
	total, free := m.Disks[0].Total, m.Disks[0].Free+u.reclaimableBytes-growth
	disk := &observed.Disk{Total: total, Free: min(total, free)}
	capacity, freeUnderTarget := total, free
	if target := s.targetSize(total); target > 0 {
		capacity, freeUnderTarget = target, min(free, target-u.retainedBytes()-growth)
	}
	reserved := int64(float64(capacity) * s.MinFreePercent / 100)
	disk.Limit, disk.Room = capacity-reserved, freeUnderTarget-reserved
	return disk
}

func (s balancerSettings) maxReplicas(m member) int {
	return max(0, m.Cores*s.ReplicasPerCore-s.ReservedReplicas)
}

// limits describes the balancer's limits for a disk of the given size.
func (s balancerSettings) limits(diskBytes int64) observed.LimitTexts {
	const inConfiguration = " in the cluster's configuration, which needs no restart."
	limits := observed.LimitTexts{
		Disk: observed.LimitText{
			Cause: fmt.Sprintf("Redpanda fills a disk only to %g%%, as storage_space_alert_free_threshold_percent is %g",
				100-s.MinFreePercent, s.MinFreePercent),
			Fix: "Shorten the topics' retention, or use larger disks.",
		},
		Replicas: observed.LimitText{
			Cause: fmt.Sprintf("Redpanda gives a broker at most %d replicas for each core", s.ReplicasPerCore),
			Fix:   "Raise topic_partitions_per_shard" + inConfiguration,
		},
		Disabled: observed.LimitText{
			Cause: "some of their partitions are disabled, and Redpanda moves no disabled partition",
			Fix:   "List them with `rpk cluster partitions list --all --disabled-only`. Then enable them, or delete their topics.",
		},
	}
	target := s.targetSize(diskBytes)
	if target == 0 {
		return limits
	}
	source := fmt.Sprintf("retention_local_target_capacity_percent (%g) and disk_reservation_percent (%g)", s.TargetPercent, s.ReservedPercent)
	fix := "Raise retention_local_target_capacity_percent or lower disk_reservation_percent"
	if target == int64(s.TargetBytes) {
		source, fix = "retention_local_target_capacity_bytes", "Raise retention_local_target_capacity_bytes"
	}
	limits.Disk = observed.LimitText{
		Cause: fmt.Sprintf("Redpanda fills a disk only to %.0f%%, which is %g%% of the target size that follows from %s",
			float64(target)*(100-s.MinFreePercent)/float64(diskBytes), 100-s.MinFreePercent, source),
		Fix: fix + inConfiguration + " Or shorten the topics' retention.",
	}
	return limits
}

// addCapacity adds to the state the brokers' disks, the partitions with their sizes, and the balancer's limits.
// state.Brokers must be in the order of view.members.
func (c *cluster) addCapacity(ctx context.Context, state *observed.Cluster, view brokerView, l layout) error {
	s, err := c.readBalancerSettings(ctx, view)
	if err != nil {
		return err
	}
	onDiskByBroker := l.replicasByBroker()
	// Report the cluster as unhealthy while a broker's disk usage is unknown. If the plan went ahead, it would treat
	// that broker as full, and would add a needless surge broker.
	usages, problems := c.readUsages(ctx, view, s, onDiskByBroker)
	state.Unhealthy = append(state.Unhealthy, problems...)
	// Tiered storage keeps a disk filled to its target size, so the disk seems full unless the reclaimable part is
	// known. If that part is unknown for any broker, no disk is given a limit below.
	reclaimableUnknown := slices.ContainsFunc(usages, func(u *diskUsage) bool { return u != nil && u.reclaimableUnknown })
	averageSize := averageSizesOf(view.members, usages, onDiskByBroker)
	arrivingBytes, largestDiskBytes := l.arrivingBytes(averageSize), int64(0)
	for i, m := range view.members {
		broker, onDisk := &state.Brokers[i], onDiskByBroker[*m.ID]
		broker.MaxReplicas = s.maxReplicas(m)
		if usages[i] == nil {
			continue
		}
		if onDisk.receivedBytes == 0 && onDisk.movingAway == 0 {
			broker.MeasuredBytes, broker.MeasuredReplicas = usages[i].retainedBytes(), onDisk.fullyPresent
		}
		growth := arrivingBytes[*m.ID] - min(onDisk.receivedBytes, usages[i].retainedBytes()) - int64(onDisk.movingAway)*averageSize[*m.ID]
		broker.Disk = s.diskOf(m, *usages[i], growth)
		if reclaimableUnknown {
			broker.Disk.Limit, broker.Disk.Room = 0, 0
		}
		largestDiskBytes = max(largestDiskBytes, broker.Disk.Total)
	}
	state.Partitions, state.Limits = l.observedPartitions(averageSize), s.limits(largestDiskBytes)
	return nil
}

const (
	// usageMaxAge is how long a diskUsage is cached. It is cached because a broker scans every log segment to measure
	// its usage. Redpanda's own measurements have the same interval.
	usageMaxAge = 30 * time.Second
	// usageTimeout keeps a broker that has just become unreachable from delaying the poll.
	usageTimeout = 10 * time.Second

	// spaceMetricsPath returns the metrics of space management, which exist from Redpanda 24.1 on. Decant reads them
	// because no route of the Admin API reports how much data has been uploaded to tiered storage.
	spaceMetricsPath = "/metrics?__name__=space_management_*"
)

// diskUsage is the disk space that a broker's partition logs use. It leaves out the other data on the disk, such as the
// cache of tiered storage, because that data never moves to another broker.
type diskUsage struct {
	// reclaimableBytes is the part of logBytes that is past retention or has been uploaded to tiered storage. That part
	// counts as free space.
	logBytes, reclaimableBytes int64
	// reclaimableUnknown is true if tiered storage is on and the broker does not report how much it has uploaded.
	reclaimableUnknown bool

	readAt time.Time
	// replicas is how many complete replicas the broker had at readAt.
	replicas int
}

func (u diskUsage) retainedBytes() int64 { return max(0, u.logBytes-u.reclaimableBytes) }

// readUsages returns each broker's disk usage, in the order of view.members. An unknown usage is nil, and problems says
// why it is unknown, unless the broker is dead. readUsages also replaces the cache in c.lastUsage.
func (c *cluster) readUsages(
	ctx context.Context, view brokerView, s balancerSettings, onDiskByBroker map[int32]replicasOnDisk,
) (usages []*diskUsage, problems []string) {
	ctx, cancel := context.WithTimeout(ctx, usageTimeout)
	defer cancel()
	usages, errs := make([]*diskUsage, len(view.members)), make([]error, len(view.members))
	var reads sync.WaitGroup
	for i, m := range view.members {
		pod, cached := system.PodAt(view.brokerPods, m.Address), c.lastUsage[*m.ID]
		switch replicas := onDiskByBroker[*m.ID].fullyPresent; {
		case m.isDead():
		case len(m.Disks) == 0:
			errs[i] = errors.New("it has sent no health report yet")
		case pod == nil || !system.IsRunning(pod):
			errs[i] = errors.New("no pod runs at its address")
		case cached != nil && cached.replicas == replicas && time.Since(cached.readAt) < usageMaxAge:
			usages[i] = cached
		default:
			reads.Go(func() {
				usages[i], errs[i] = c.readUsage(ctx, pod, m, s)
				if errs[i] == nil {
					usages[i].readAt, usages[i].replicas = time.Now(), replicas
				}
			})
		}
	}
	reads.Wait()
	c.lastUsage = map[int32]*diskUsage{}
	for i, m := range view.members {
		c.lastUsage[*m.ID] = usages[i]
		if errs[i] != nil {
			problems = append(problems, fmt.Sprintf("the disk usage of broker %d is unknown (%v)", *m.ID, errs[i]))
		}
	}
	return usages, problems
}

func (c *cluster) readUsage(ctx context.Context, pod *corev1.Pod, m member, s balancerSettings) (*diskUsage, error) {
	var stored struct {
		Data       *int64 `json:"data"`
		Index      int64  `json:"index"`
		Compaction int64  `json:"compaction"`
		Expired    int64  `json:"reclaimable_by_retention"`
	}
	// A broker with many log segments is slow to measure them. If the request times out, all the used space on the disk
	// counts as logs, which is the safe assumption.
	scanCtx, cancel := context.WithTimeout(ctx, usageTimeout/2)
	defer cancel()
	err := c.admin.get(scanCtx, pod, "/v1/debug/local_storage_usage", &stored)
	if err != nil && scanCtx.Err() == nil && !hasStatus(err, http.StatusNotFound) {
		return nil, err
	}
	u := &diskUsage{logBytes: m.Disks[0].Total - m.Disks[0].Free}
	if stored.Data != nil {
		u.logBytes, u.reclaimableBytes = *stored.Data+stored.Index+stored.Compaction, stored.Expired
	}
	if !s.TieredStorage || s.targetSize(m.Disks[0].Total) == 0 {
		return u, nil
	}
	metrics, err := c.admin.send(ctx, pod, http.MethodGet, spaceMetricsPath, nil)
	if err != nil {
		return nil, err
	}
	measuredBytes, _ := spaceMetricValue(metrics, "disk_usage_bytes")
	reclaimable, reportsReclaimable := spaceMetricValue(metrics, "available_reclaimable_bytes")
	if reportsReclaimable && measuredBytes == 0 && u.logBytes > 0 {
		return nil, errors.New("it has not measured its logs since it started")
	}
	u.reclaimableBytes, u.reclaimableUnknown = max(u.reclaimableBytes, reclaimable), !reportsReclaimable
	return u, nil
}

// spaceMetricValue returns the value of a metric of space management. Each of those metrics has a single series.
func spaceMetricValue(metrics []byte, name string) (value int64, found bool) {
	for line := range strings.Lines(string(metrics)) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(line, "vectorized_space_management_"+name) {
			number, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			return int64(number), err == nil
		}
	}
	return 0, false
}
