package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/strimzi"
)

// A cordon (KIP-1066) keeps new partitions off a broker's log directories. It is a dynamic setting that belongs to the
// broker's id, so it survives the loss of the disk and of the broker's registration. Only that broker can change the
// setting, and only while it runs. No proof relies on a cordon.

const (
	cordonKey = "cordoned.log.dirs"
	// minLogDirsVersionForCordons is the version of DescribeLogDirs in Kafka 4.3.
	minLogDirsVersionForCordons = 5
	// minMetadataLevelForCordons is the level of metadata.version 4.3-IV0.
	minMetadataLevelForCordons = 30
)

// replicationFactorKeys are the settings for the replication factors of topics that Kafka may create at any moment.
var replicationFactorKeys = []string{
	"default.replication.factor", "offsets.topic.replication.factor",
	"transaction.state.log.replication.factor", "share.coordinator.state.topic.replication.factor",
}

// readCordons sets isCordoned on a disk's directories. It reads cordoned.log.dirs, because DescribeLogDirs reports a
// cordon only if the setting changed while the broker was running.
func (c *cluster) readCordons(ctx context.Context, id int32, d disk) error {
	settings, err := describeBroker(ctx, c.client.Broker(id), id, cordonKey)
	for i, dir := range d.dirs {
		d.dirs[i].isCordoned = cordonCovers(settings.value(cordonKey), dir.path)
	}
	return err
}

// cordonCovers reports whether a value of cordoned.log.dirs includes a directory.
func cordonCovers(value, dir string) bool {
	return slices.ContainsFunc(strings.Split(value, ","), func(entry string) bool { return entry == "*" || path.Clean(entry) == path.Clean(dir) })
}

// cordon keeps a leaving broker cordoned, as long as enough other brokers remain for every topic's replication factor.
// It sets the cordon again if it is gone, because each reconciliation by Strimzi removes the settings that Strimzi did
// not make.
func (c *cluster) cordon(ctx context.Context, m moveState, id int32, leaving []int32) error {
	if m.disks[id].version < minLogDirsVersionForCordons {
		return nil
	}
	broker := c.client.Broker(id)
	if level, err := metadataLevel(ctx, broker); err != nil || level < minMetadataLevelForCordons {
		return err
	}
	settings, err := describeBroker(ctx, broker, id, append([]string{cordonKey, "log.dirs", "log.dir"}, replicationFactorKeys...)...)
	if err != nil {
		return err
	}
	if !m.hasEnoughBrokersWithout(append([]int32{id}, leaving...), settings) {
		_, err := c.uncordon(ctx, m.undo, id)
		return err
	}
	if !m.undo.recordCordon(id, settings) {
		return nil
	}
	if err := m.undo.save(ctx); err != nil {
		return err
	}
	return ignoreCordonRefusal(c.alterBroker(ctx, id, cordonChanges(m.undo.Cordons[id].Set)))
}

// hasEnoughBrokersWithout reports whether enough live, uncordoned brokers would remain for the largest replication
// factor that is in use or is a default.
func (v *view) hasEnoughBrokersWithout(leaving []int32, defaults configValues) bool {
	needed := 1
	for _, key := range replicationFactorKeys {
		factor, _ := strconv.Atoi(defaults.value(key)) // zero for a setting that this release lacks
		needed = max(needed, factor)
	}
	for _, p := range v.partitions {
		needed = max(needed, len(p.finalReplicas()))
	}
	uncordoned := slices.DeleteFunc(without(v.liveIDs(), leaving), func(id int32) bool { return v.diskErrs[id] != nil || v.disks[id].isCordoned() })
	return len(uncordoned) >= needed
}

// recordCordon records a cordon and the setting's earlier value. It returns false if no cordon needs to be set.
// Decant's cordon lists the directories by name, which distinguishes it from the * that Strimzi and Kafka's manual use.
func (u *undoEntries) recordCordon(id int32, settings configValues) bool {
	dirs := cmp.Or(settings.value("log.dirs"), settings.value("log.dir"))
	change, recorded := u.Cordons[id]
	switch current := settings.override(cordonKey); {
	case recorded && current == change.Set:
		if !change.Restored {
			return false
		}
	case lists.All(strings.Split(dirs, ","), func(dir string) bool { return cordonCovers(settings.value(cordonKey), dir) }):
		return false // somebody else has cordoned every directory
	default:
		change.Before = current
	}
	u.Cordons[id] = cordonChange{Before: change.Before, Set: dirs}
	return true
}

// Uncordon lifts Decant's cordons, and reports Pending until the brokers show that the cordons are gone. It skips a
// broker that is no longer registered, because that broker's settings cannot be changed.
func (c *cluster) Uncordon(ctx context.Context, undoLog system.UndoLog, only ...int32) (system.Readiness, error) {
	undo, err := loadUndoEntries(undoLog)
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(undo.Cordons)), func(id int32) bool { return len(only) > 0 && !slices.Contains(only, id) })
	if err != nil || len(ids) == 0 {
		return system.Readiness{}, err
	}
	registry, err := c.registeredBrokers(ctx)
	if err != nil {
		return system.Readiness{}, err
	}
	var readiness system.Readiness
	byID := func(a, b kmsg.DescribeClusterResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) }
	for _, broker := range slices.SortedFunc(slices.Values(registry.Brokers), byID) {
		switch id := broker.NodeID; {
		case !slices.Contains(ids, id), broker.IsFenced && undo.Cordons[id].Restored:
		case broker.IsFenced:
			readiness = system.Pendingf("broker %d to run, since only that broker can lift the cordon of its log directories", id)
		default:
			if stillShown, err := c.uncordon(ctx, undo, id); err != nil {
				return system.Readiness{}, err
			} else if stillShown {
				readiness = system.Pendingf("broker %d to lift the cordon of its log directories", id)
			}
		}
	}
	return readiness, nil
}

// uncordon restores the setting's earlier value, unless somebody has set another value. stillShown is true if the
// broker showed Decant's cordon before this call.
func (c *cluster) uncordon(ctx context.Context, undo *undoEntries, id int32) (stillShown bool, err error) {
	change, recorded := undo.Cordons[id]
	if !recorded {
		return false, nil
	}
	settings, err := describeBroker(ctx, c.client.Broker(id), id, cordonKey)
	if err != nil {
		return false, err
	}
	current := settings.override(cordonKey)
	stillShown = current == change.Set
	if change.Restored && !stillShown {
		return false, nil
	}
	switch {
	case stillShown:
		err = c.alterBroker(ctx, id, cordonChanges(change.Before))
	case current == change.Before: // the read may be stale, or the cluster may have refused the cordon
		err = ignoreCordonRefusal(c.alterBroker(ctx, id, cordonChanges(change.Before)))
	}
	if err != nil {
		return stillShown, fmt.Errorf("lifting the cordon of the log directories of broker %d: %w", id, err)
	}
	change.Restored = true
	undo.Cordons[id] = change
	return stillShown, undo.save(ctx)
}

// strimziCordonObstacles returns an obstacle for each broker that replicas cannot return to until Strimzi lifts its cordon.
// Strimzi cordons a broker whose removal it has refused, and lifts the cordon one reconciliation after the removal is
// cancelled.
func (c *cluster) strimziCordonObstacles(
	ctx context.Context, v *view, assignments map[observed.PartitionID]placement.TemporaryAssignment,
) (obstacles []string, _ error) {
	originalBrokers := sets.New[int32]()
	for _, assignment := range assignments {
		originalBrokers.Insert(without(assignment.Original, assignment.To)...)
	}
	for _, id := range v.liveIDs() {
		if originalBrokers.Has(id) && v.disks[id].isCordoned() {
			obstacles = append(obstacles, fmt.Sprintf("Strimzi has yet to lift its cordon of the log directories of broker %d", id))
		}
	}
	if len(obstacles) == 0 {
		return nil, nil
	}
	pods, err := c.config.BrokerPods(ctx)
	if err != nil || pods[0].Labels[strimzi.ClusterLabel] == "" {
		return nil, err
	}
	return obstacles, nil
}

// cordonChanges returns the change that sets cordoned.log.dirs, or that removes it if the value is empty.
func cordonChanges(value string) []configChange {
	if value == "" {
		return []configChange{{Op: kmsg.IncrementalAlterConfigOpDelete, Name: cordonKey}}
	}
	return []configChange{{Op: kmsg.IncrementalAlterConfigOpSet, Name: cordonKey, Value: &value}}
}

// ignoreCordonRefusal ignores the error from a cluster that allows no cordon. Emptying a broker is safe without a
// cordon.
func ignoreCordonRefusal(err error) error {
	if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig) {
		return nil
	}
	return err
}
