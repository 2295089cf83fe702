package redpanda

import (
	"context"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/observed"
)

// This file computes how much data Redpanda's balancer places on a broker. By default it stops at 57% of the disk.

// targetSize returns the size to which space management lets a disk's logs grow, or zero if there is no target. The
// balancer treats that size as the broker's capacity, even without tiered storage.
func (s settings) targetSize(diskBytes int64) int64 {
	if !s.SpaceManagement {
		return 0
	}
	unreserved := float64(diskBytes) * (100 - s.ReservedPercent) / 100
	byPercent, byBytes := unreserved*s.TargetPercent/100, min(s.TargetBytes, unreserved)
	if byPercent == 0 || byBytes == 0 {
		return int64(byPercent + byBytes)
	}
	return int64(min(byPercent, byBytes))
}

// diskOf returns a broker's disk as the balancer would see it once the moves in flight have added growth bytes.
func (s settings) diskOf(m member, u usage, growth int64) *observed.Disk {
	total, free := m.Disks[0].Total, m.Disks[0].Free+u.reclaimable-growth
	disk := &observed.Disk{Total: total, Free: min(total, free)}
	capacity, left := total, free
	if target := s.targetSize(total); target > 0 {
		capacity, left = target, min(free, target-u.retained()-growth)
	}
	reserved := int64(float64(capacity) * s.FreePercent / 100)
	disk.Limit, disk.Room = capacity-reserved, left-reserved
	return disk
}

func (s settings) maxReplicas(m member) int {
	return max(0, m.Cores*s.ReplicasPerCore-s.ReservedReplicas)
}

// limits describes the balancer's limits for a disk of the given size.
func (s settings) limits(diskBytes int64) observed.Limits {
	const live = " in the cluster's configuration, which needs no restart."
	limits := observed.Limits{
		Disk: observed.Limit{
			Cause: fmt.Sprintf("Redpanda fills a disk only to %g%%, as storage_space_alert_free_threshold_percent is %g", 100-s.FreePercent, s.FreePercent),
			Fix:   "Shorten the topics' retention, or use larger disks.",
		},
		Replicas: observed.Limit{
			Cause: fmt.Sprintf("Redpanda gives a broker at most %d replicas for each core", s.ReplicasPerCore),
			Fix:   "Raise topic_partitions_per_shard" + live,
		},
		Disabled: observed.Limit{
			Cause: "some of their partitions are disabled, and Redpanda moves no disabled partition",
			Fix:   "List them with `rpk cluster partitions list --all --disabled-only`. Then enable them, or delete their topics.",
		},
	}
	target := s.targetSize(diskBytes)
	if target == 0 {
		return limits
	}
	source, fix := fmt.Sprintf("retention_local_target_capacity_percent (%g) and disk_reservation_percent (%g)", s.TargetPercent, s.ReservedPercent),
		"Raise retention_local_target_capacity_percent or lower disk_reservation_percent"
	if target == int64(s.TargetBytes) {
		source, fix = "retention_local_target_capacity_bytes", "Raise retention_local_target_capacity_bytes"
	}
	limits.Disk = observed.Limit{
		Cause: fmt.Sprintf("Redpanda fills a disk only to %.0f%%, which is %g%% of the target size that follows from %s",
			float64(target)*(100-s.FreePercent)/float64(diskBytes), 100-s.FreePercent, source),
		Fix: fix + live + " Or shorten the topics' retention.",
	}
	return limits
}

// addCapacity fills in the brokers' disks and the partitions with their sizes. state.Brokers must be in the order of
// view.members.
func (c *cluster) addCapacity(ctx context.Context, state *observed.Cluster, view brokerView, l layout) error {
	s, err := c.settings(ctx, view)
	if err != nil {
		return err
	}
	loads := l.loads()
	// An unknown disk makes the cluster unhealthy. Otherwise that broker would seem full, and the plan would add a
	// needless surge broker.
	usages, problems := c.usages(ctx, view, s, loads)
	state.Unhealthy = append(state.Unhealthy, problems...)
	// Tiered storage keeps a disk at its target size. If the reclaimable share is unknown, every disk would seem full,
	// so no limit is reported.
	reclaimableUnknown := slices.ContainsFunc(usages, func(u *usage) bool { return u != nil && u.reclaimableUnknown })
	average := averageSizes{}
	for i, m := range view.members {
		if load := loads[*m.ID]; usages[i] != nil && load.complete > 0 {
			average[*m.ID] = max(0, usages[i].retained()-load.received) / int64(load.complete)
		}
	}
	arriving, diskBytes := l.arriving(average), int64(0)
	for i, m := range view.members {
		broker, load := &state.Brokers[i], loads[*m.ID]
		broker.MaxReplicas = s.maxReplicas(m)
		if usages[i] == nil {
			continue
		}
		growth := arriving[*m.ID] - min(load.received, usages[i].retained()) - int64(load.leaving)*average[*m.ID]
		broker.Disk = s.diskOf(m, *usages[i], growth)
		if reclaimableUnknown {
			broker.Disk.Limit, broker.Disk.Room = 0, 0
		}
		diskBytes = max(diskBytes, broker.Disk.Total)
	}
	state.Partitions, state.Limits = l.observedPartitions(average), s.limits(diskBytes)
	return nil
}
