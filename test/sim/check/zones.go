package check

import (
	"maps"
	"slices"
	"strings"
)

// This file checks that an upgrade keeps each partition in its racks, and each zone at its size.

// racksOf returns the sorted racks of the brokers, with a rack repeated for each of its brokers.
func (w World) racksOf(brokers []int32) (racks []string) {
	for _, id := range brokers {
		member, _ := w.member(id)
		racks = append(racks, member.Rack)
	}
	slices.Sort(racks)
	return racks
}

// brokersByZone counts the local disks of the permanent brokers in each zone.
func (c *Checker) brokersByZone(w World) map[string]int {
	counts := map[string]int{}
	for _, pvc := range w.PVCs {
		_, isBroker := brokerOrdinal(pvc.Pod)
		if node, exists := w.node(pvc.Node); exists && isBroker && !pvc.Deleted && !c.isSurge(pvc.Pod) {
			counts[node.Zone]++
		}
	}
	return counts
}

// isExtraInZone reports whether a PVC is a broker's disk that was created during the run, in a zone that has more
// brokers than at the start. Decant may delete such a disk once the broker is empty, whichever node the disk is on.
func (c *Checker) isExtraInZone(w World, pvcUID string) bool {
	_, isInitial := c.initial.pvc(pvcUID)
	pvc, _ := w.pvc(pvcUID)
	_, isBroker := brokerOrdinal(pvc.Pod)
	node, _ := w.node(pvc.Node)
	return isBroker && !isInitial && c.brokersByZone(w)[node.Zone] > c.brokersByZone(c.initial)[node.Zone]
}

// noteZoneChange records whether a broker has changed zones, and whether that was during the present surge.
func (c *Checker) noteZoneChange(w World) {
	for _, member := range w.Members {
		node, hasNode := w.node(w.nodeOf(member))
		if !hasNode || !member.Broker || c.isSurge(member.Pod) {
			continue
		}
		if last, known := c.zoneOfPod[member.Pod]; known && last != node.Zone {
			c.BrokerChangedZone, c.isChainInProgress = true, true
		}
		c.zoneOfPod[member.Pod] = node.Zone
	}
	c.isChainInProgress = c.isChainInProgress && w.Brokers > c.initial.Brokers
}

// checkRacks checks the racks of the partitions that existed at the start. No partition may come to be in fewer racks.
// From the moment at which a broker changes zones until the surge broker is gone, no replica may change racks either,
// unless a full disk forces it to. Both rules hold only where Decant places the replicas.
//
// It compares the states before and after the effect, and also the state at the start, because a replica changes racks
// without any write if its broker restarts in another zone.
func (c *Checker) checkRacks(before, after World) {
	c.noteZoneChange(after)
	if c.racksExcused() || !c.request.DecantPlacesReplicas {
		return
	}
	for _, initial := range c.initial.Partitions {
		earlier, _ := before.partition(initial.Name)
		partition, _ := after.partition(initial.Name)
		first, was, now := c.initial.racksOf(initial.Target), before.racksOf(earlier.Target), after.racksOf(partition.Target)
		switch {
		case slices.Contains(c.reportedPartitions, initial.Name) || slices.Equal(now, first):
			continue
		case len(slices.Compact(slices.Clone(now))) < len(slices.Compact(slices.Clone(first))):
		case c.isChainInProgress && c.request.ReplicasKeepRacks && !slices.Equal(was, now):
		default:
			continue
		}
		c.reportedPartitions = append(c.reportedPartitions, initial.Name)
		c.addViolation(QuorumsArePreserved, "%s began in the racks %v, and went from %v to %v", initial.Name, first, was, now)
	}
}

// racksExcused reports whether a broker may have left its zone for a reason other than Decant's choice. The broker of a
// dead node may be rebuilt in any zone, because its own zone may be down.
func (c *Checker) racksExcused() bool { return len(c.rebuildNodes) > 0 || c.request.Rebuilds }

// checkZones checks that each zone ends with as many brokers and machines as it had. It applies to the runs in which a
// broker has changed zones.
func (c *Checker) checkZones(final World, end Ending) {
	c.checkRacks(final, final)
	if !c.BrokerChangedZone {
		return
	}
	// A broker whose machine died at the very end has no zone, so only a zone with too many brokers proves a mistake.
	first, last := c.brokersByZone(c.initial), c.brokersByZone(final)
	for _, zone := range slices.Sorted(maps.Keys(last)) {
		if last[zone] > first[zone] && !end.RebuiltInOtherZone {
			c.addViolation(UndoOnlyOwnChanges, "the zones began with the brokers %v, and ended with %v", first, last)
			break
		}
	}
	// Each note about a machine accounts for one extra machine. checkLeftovers checks their total.
	notes := strings.Join(end.Notes, " ")
	hasNote := end.CleanedUp || strings.Contains(notes, "achine") || strings.Contains(notes, "stays cordoned")
	for _, zone := range slices.Sorted(maps.Keys(end.ExtraMachinesByZone)) {
		if extra := end.ExtraMachinesByZone[zone]; extra < 0 || extra > 0 && !hasNote {
			c.addViolation(UndoOnlyOwnChanges, "the numbers of machines in the zones changed by %v", end.ExtraMachinesByZone)
			break
		}
	}
}
