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

// A cordon (KIP-1066) keeps new partitions off a broker's log directories. It is a dynamic setting that Kafka stores
// under the broker's id, so it survives the loss of the disk and of the broker's registration. Only that broker can
// change the setting, and only while it runs. Decant's proofs that a disk is safe to delete never rely on a cordon.

const (
	cordonKey = "cordoned.log.dirs"
	// minLogDirsVersionForCordons is the version of DescribeLogDirs in Kafka 4.3.
	minLogDirsVersionForCordons = 5
	// minMetadataVersionForCordons is the numeric level of metadata.version 4.3-IV0.
	minMetadataVersionForCordons = 30
)

// replicationFactorKeys are the broker settings that give the replication factors of automatically created topics.
// Kafka may create such a topic at any moment.
var replicationFactorKeys = []string{
	"default.replication.factor", "offsets.topic.replication.factor",
	"transaction.state.log.replication.factor", "share.coordinator.state.topic.replication.factor",
}

// markCordonedDirs sets isCordoned on a disk's directories. It reads cordoned.log.dirs, because DescribeLogDirs reports
// a cordon only if the setting changed while the broker was running.
func (c *cluster) markCordonedDirs(ctx context.Context, id int32, d disk) error {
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

// reconcileCordon cordons a broker that is being emptied. If too few brokers would then remain for some topic's
// replication factor, it lifts Decant's cordon instead. It also sets a cordon again that has disappeared, because each
// reconciliation by Strimzi removes the settings that Strimzi did not make.
func (c *cluster) reconcileCordon(ctx context.Context, m moveState, id int32, leaving []int32) error {
	if m.disks[id].logDirsVersion < minLogDirsVersionForCordons {
		return nil
	}
	broker := c.client.Broker(id)
	if level, err := readMetadataVersion(ctx, broker); err != nil || level < minMetadataVersionForCordons {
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

// hasEnoughBrokersWithout reports whether the live, uncordoned brokers that are not leaving are enough for the largest
// replication factor. It considers both the existing partitions and the defaults for new topics.
func (v *view) hasEnoughBrokersWithout(leaving []int32, defaults configValues) bool {
	needed := 1
	for _, key := range replicationFactorKeys {
		factor, _ := strconv.Atoi(defaults.value(key)) // zero for a setting that this Kafka version lacks
		needed = max(needed, factor)
	}
	for _, p := range v.partitions {
		needed = max(needed, len(p.finalReplicas()))
	}
	uncordoned := slices.DeleteFunc(without(v.liveIDs(), leaving), func(id int32) bool { return v.diskErrs[id] != nil || v.disks[id].isCordoned() })
	return len(uncordoned) >= needed
}

// recordCordon adds to the undo entries the cordon that Decant is about to set, with the setting's earlier value. It
// returns false if no cordon needs to be set. Decant's cordon lists the directories by name, so that it differs from
// the value "*", which Strimzi and Kafka's manual use.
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
func (c *cluster) Uncordon(ctx context.Context, undoLog system.UndoLog, onlyBrokers ...int32) (system.Readiness, error) {
	undo, err := loadUndoEntries(undoLog)
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(undo.Cordons)), func(id int32) bool {
		return len(onlyBrokers) > 0 && !slices.Contains(onlyBrokers, id)
	})
	if err != nil || len(ids) == 0 {
		return system.Readiness{}, err
	}
	registered, err := c.registeredBrokers(ctx)
	if err != nil {
		return system.Readiness{}, err
	}
	var readiness system.Readiness
	byID := func(a, b kmsg.DescribeClusterResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) }
	for _, broker := range slices.SortedFunc(slices.Values(registered.Brokers), byID) {
		switch id := broker.NodeID; {
		case !slices.Contains(ids, id), broker.IsFenced && undo.Cordons[id].Restored:
		case broker.IsFenced:
			readiness = system.Pendingf("broker %d to run, since only that broker can lift the cordon of its log directories", id)
		default:
			if wasCordoned, err := c.uncordon(ctx, undo, id); err != nil {
				return system.Readiness{}, err
			} else if wasCordoned {
				readiness = system.Pendingf("broker %d to lift the cordon of its log directories", id)
			}
		}
	}
	return readiness, nil
}

// uncordon restores the value that cordoned.log.dirs had before Decant's cordon, unless somebody has set another value
// since. wasCordoned is true if the broker still showed Decant's cordon at the start of this call.
func (c *cluster) uncordon(ctx context.Context, undo *undoEntries, id int32) (wasCordoned bool, err error) {
	change, recorded := undo.Cordons[id]
	if !recorded {
		return false, nil
	}
	settings, err := describeBroker(ctx, c.client.Broker(id), id, cordonKey)
	if err != nil {
		return false, err
	}
	current := settings.override(cordonKey)
	wasCordoned = current == change.Set
	if change.Restored && !wasCordoned {
		return false, nil
	}
	switch {
	case wasCordoned:
		err = c.alterBroker(ctx, id, cordonChanges(change.Before))
	case current == change.Before: // write anyway, in case the read is stale; the cluster may also have refused the cordon
		err = ignoreCordonRefusal(c.alterBroker(ctx, id, cordonChanges(change.Before)))
	}
	if err != nil {
		return wasCordoned, fmt.Errorf("lifting the cordon of the log directories of broker %d: %w", id, err)
	}
	change.Restored = true
	undo.Cordons[id] = change
	return wasCordoned, undo.save(ctx)
}

// strimziCordonObstacles returns an obstacle for each broker that cannot get its replicas back because Strimzi has
// cordoned it. Strimzi cordons a broker when it refuses to remove that broker. It lifts the cordon one reconciliation
// after the removal is cancelled.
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

// ignoreCordonRefusal returns nil if err means that the cluster does not allow cordons, and otherwise err. Emptying a
// broker is safe without a cordon.
func ignoreCordonRefusal(err error) error {
	if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig) {
		return nil
	}
	return err
}
