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

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/system"
)

// A cordon (KIP-1066) keeps new partitions off a broker's log directories. It is a dynamic setting of the broker's id, so it
// outlasts the disk and the registration, and only that broker can change it, while it runs. No proof relies on it.

const (
	cordonKey = "cordoned.log.dirs"
	// firstLogDirsWithCordons is the version of DescribeLogDirs that Kafka 4.3 brought.
	firstLogDirsWithCordons = 5
	// firstMetadataWithCordons is the level of metadata.version 4.3-IV0.
	firstMetadataWithCordons = 30
)

// factorKeys give the replication factors of the topics that Kafka may create at any moment.
var factorKeys = []string{
	"default.replication.factor", "offsets.topic.replication.factor",
	"transaction.state.log.replication.factor", "share.coordinator.state.topic.replication.factor",
}

// readCordons goes by the setting, since a broker flags a directory as cordoned only once the setting has changed while it ran.
func (c *cluster) readCordons(ctx context.Context, id int32, d disk) error {
	settings, err := describeBroker(ctx, c.client.Broker(id), id, cordonKey)
	for i, dir := range d.dirs {
		d.dirs[i].cordoned = cordons(settings.value(cordonKey), dir.path)
	}
	return err
}

// cordons reports whether a value of the setting covers a directory.
func cordons(value, dir string) bool {
	return slices.ContainsFunc(strings.Split(value, ","), func(entry string) bool { return entry == "*" || path.Clean(entry) == path.Clean(dir) })
}

// cordon keeps a leaving broker cordoned for as long as the others suffice for any topic. It sets the cordon
// again if it is gone, since Strimzi removes a setting that it did not make at each reconciliation.
func (c *cluster) cordon(ctx context.Context, p pass, id int32, leaving []int32) error {
	if p.disks[id].version < firstLogDirsWithCordons {
		return nil
	}
	broker := c.client.Broker(id)
	if level, err := metadataLevel(ctx, broker); err != nil || level < firstMetadataWithCordons {
		return err
	}
	settings, err := describeBroker(ctx, broker, id, append([]string{cordonKey, "log.dirs", "log.dir"}, factorKeys...)...)
	if err != nil {
		return err
	}
	if !p.canSpare(append([]int32{id}, leaving...), settings) {
		_, err := c.uncordon(ctx, p.book, id)
		return err
	}
	if !p.book.cordon(id, settings) {
		return nil
	}
	if err := p.book.save(ctx); err != nil {
		return err
	}
	return unlessForbidden(c.alterBroker(ctx, id, setCordon(p.book.Cordons[id].Set)))
}

// canSpare reports whether enough live, uncordoned brokers would remain for the largest replication factor, in use or by default.
func (v *view) canSpare(leaving []int32, defaults config) bool {
	needed := 1
	for _, key := range factorKeys {
		factor, _ := strconv.Atoi(defaults.value(key)) // zero for a setting that this Kafka lacks
		needed = max(needed, factor)
	}
	for _, p := range v.partitions {
		needed = max(needed, len(p.target()))
	}
	open := slices.DeleteFunc(without(v.liveIDs(), leaving), func(id int32) bool { return v.diskErrs[id] != nil || v.disks[id].cordoned() })
	return len(open) >= needed
}

// cordon enters a cordon and the earlier value, and reports false if none is due. Decant's cordon names the directories,
// so that it can be told from the * that Strimzi and Kafka's manual use.
func (l *ledger) cordon(id int32, settings config) bool {
	dirs := cmp.Or(settings.value("log.dirs"), settings.value("log.dir"))
	change, entered := l.Cordons[id]
	switch own := settings.override(cordonKey); {
	case entered && own == change.Set:
		if !change.Lifted {
			return false
		}
	case !slices.ContainsFunc(strings.Split(dirs, ","), func(dir string) bool { return !cordons(settings.value(cordonKey), dir) }):
		return false // somebody else has cordoned them all
	default:
		change.Before = own
	}
	l.Cordons[id] = cordonChange{Before: change.Before, Set: dirs}
	return true
}

// Uncordon is pending until the brokers show that. It passes over an id that is no longer registered, which nobody can reach.
func (c *cluster) Uncordon(ctx context.Context, store system.UndoLog, only ...int32) (system.Readiness, error) {
	book, err := openLedger(store)
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(book.Cordons)), func(id int32) bool { return len(only) > 0 && !slices.Contains(only, id) })
	if err != nil || len(ids) == 0 {
		return system.Readiness{}, err
	}
	registry, err := describeCluster(ctx, c.anyBroker())
	if err == nil {
		err = c.site.CheckID(registry.ClusterID)
	}
	if err != nil {
		return system.Readiness{}, err
	}
	var readiness system.Readiness
	for _, broker := range slices.SortedFunc(slices.Values(registry.Brokers), func(a, b kmsg.DescribeClusterResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) }) {
		switch id := broker.NodeID; {
		case !slices.Contains(ids, id), broker.IsFenced && book.Cordons[id].Lifted:
		case broker.IsFenced:
			readiness = system.Pendingf("broker %d to run, since only that broker can lift the cordon of its log directories", id)
		default:
			if shown, err := c.uncordon(ctx, book, id); err != nil {
				return system.Readiness{}, err
			} else if shown {
				readiness = system.Pendingf("broker %d to lift the cordon of its log directories", id)
			}
		}
	}
	return readiness, nil
}

// uncordon restores the earlier value, unless somebody has set another. shown is true if the broker still showed Decant's.
func (c *cluster) uncordon(ctx context.Context, book *ledger, id int32) (shown bool, err error) {
	change, entered := book.Cordons[id]
	if !entered {
		return false, nil
	}
	settings, err := describeBroker(ctx, c.client.Broker(id), id, cordonKey)
	if err != nil {
		return false, err
	}
	own := settings.override(cordonKey)
	if shown = own == change.Set; change.Lifted && !shown {
		return false, nil
	}
	switch {
	case shown:
		err = c.alterBroker(ctx, id, setCordon(change.Before))
	case own == change.Before: // the read may lag, or the cordon may have been forbidden
		err = unlessForbidden(c.alterBroker(ctx, id, setCordon(change.Before)))
	}
	if err != nil {
		return shown, fmt.Errorf("lifting the cordon of the log directories of broker %d: %w", id, err)
	}
	change.Lifted = true
	book.Cordons[id] = change
	return shown, book.save(ctx)
}

// cordonedByStrimzi returns an obstacle for each broker that replicas cannot return to for the moment. Strimzi cordons a
// broker whose removal it has refused, and lifts that one reconciliation after the removal is called off.
func (c *cluster) cordonedByStrimzi(ctx context.Context, v *view, loans map[observed.PartitionID]placement.TemporaryAssignment) (obstacles []string, _ error) {
	homes := map[int32]bool{}
	for _, loan := range loans {
		for _, id := range without(loan.Original, loan.To) {
			homes[id] = true
		}
	}
	for _, id := range v.liveIDs() {
		if homes[id] && v.disks[id].cordoned() {
			obstacles = append(obstacles, fmt.Sprintf("Strimzi has yet to lift its cordon of the log directories of broker %d", id))
		}
	}
	if len(obstacles) == 0 {
		return nil, nil
	}
	pods, err := c.site.Brokers(ctx)
	if err != nil || pods[0].Labels[inventory.StrimziClusterLabel] == "" {
		return nil, err
	}
	return obstacles, nil
}

// setCordon removes the setting if the value is empty.
func setCordon(value string) []configChange {
	if value == "" {
		return []configChange{{Op: kmsg.IncrementalAlterConfigOpDelete, Name: cordonKey}}
	}
	return []configChange{{Op: kmsg.IncrementalAlterConfigOpSet, Name: cordonKey, Value: &value}}
}

// unlessForbidden passes over the refusal of a cluster that allows no cordon. A broker is emptied safely without one.
func unlessForbidden(err error) error {
	if errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig) {
		return nil
	}
	return err
}
