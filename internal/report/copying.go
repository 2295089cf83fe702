package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Copying compares the bytes of replica data that the run copied with the bytes that the plan expected. Network traffic
// is not measured: a finished move counts as the size that its replicas had just before the move.
type Copying struct {
	Planned upgrade.Bytes `json:"planned"`
	Copied  upgrade.Bytes `json:"copied"`
	// Estimated is true if a cluster does not report partition sizes, so that the sizes were derived from disk usage.
	Estimated bool `json:"estimated,omitempty"`
	// Partial is true if more may have been copied than the histories show.
	Partial bool   `json:"partial,omitempty"`
	Moves   []Move `json:"moves"`
}

// Move is the copying of one broker's replicas, to empty the broker or to rebuild it. One further Move combines all the
// copying that follows the nodes' upgrades: restoring replica placement, and emptying the surge brokers.
type Move struct {
	What    string        `json:"what"`
	Node    string        `json:"node,omitempty"`
	State   MoveState     `json:"state"`
	Planned upgrade.Bytes `json:"planned"`
	// Copied is nil if the histories do not show how much was copied. For an unfinished move it is the last
	// measurement.
	Copied *upgrade.Bytes   `json:"copied,omitempty"`
	Took   upgrade.Duration `json:"took"`
}

// MoveState is how far a move has come, according to the histories.
type MoveState string

// The states of a move.
const (
	MoveFinished   MoveState = "finished"
	MoveUnfinished MoveState = "unfinished"
	MoveNotBegun   MoveState = "not-begun"
	MoveUnknown    MoveState = "unknown" // Temporal no longer has the history of the move
)

// systemWithReplicaSizes is the only broker software from which Decant reads the size of each replica. For Redpanda,
// the sizes are estimated from disk usage.
const systemWithReplicaSizes = "kafka"

// moveRecord accumulates what the activity calls show of one move.
type moveRecord struct {
	what, node string
	// member is the broker whose replicas are copied, as cluster/pod. It is empty if the move restores replica
	// placement or empties a surge broker, because the report combines those moves.
	member string
	// size was measured before the move began, and progress is the latest measurement since then.
	size     *upgrade.Bytes
	progress *upgrade.Progress
	finished bool
	spans    []Span
}

func (record *moveRecord) update(c *activityCall) {
	record.progress = cmp.Or(c.wait.Progress, c.previousWait.Progress, record.progress)
	record.finished = record.finished || c.done
	record.spans = append(record.spans, c.Span)
}

func (record *moveRecord) toMove() Move {
	move := Move{What: record.what, Node: record.node, State: MoveUnfinished, Took: totalDuration(record.spans)}
	size := record.size
	if size == nil && record.progress != nil {
		size = &record.progress.BytesTotal
	}
	if record.finished {
		move.State, move.Copied = MoveFinished, size
	} else if record.progress != nil {
		move.Copied = new(max(0, *size-record.progress.BytesLeft))
	}
	return move
}

// moveCollector collects the moves from the activity calls.
type moveCollector struct {
	all   []*moveRecord
	byKey map[string]*moveRecord
	// sizes has the latest measured size of each member's data, by memberKey.
	sizes     map[string]*upgrade.Bytes
	estimated bool
}

func memberKey(cluster, pod string) string { return cluster + "/" + pod }

func (l *moveCollector) add(c *activityCall) {
	switch c.activity {
	case activities.InspectWave.Name, activities.InspectRebuild.Name:
		for _, node := range resultOf[model.Wave](c).Nodes {
			for _, member := range node.Plan.Members() {
				l.sizes[memberKey(member.Cluster, member.Pod)] = &member.Bytes
			}
		}
	case activities.FindSurgeBrokers.Name:
		for pod, bytes := range resultOf[activities.SurgeBrokers](c).Bytes {
			l.sizes[memberKey(inputOf[model.ClusterRef](c).String(), pod)] = &bytes
		}
	case activities.Decommission.Name:
		if in := inputOf[activities.BrokerMove](c); c.done {
			l.findOrAddMove(in.Member, in.Permanent)
		}
	case activities.DeletePVCs.Name:
		if member := inputOf[model.Member](c); member.RebuildsBroker() && !member.IDUnknown && resultOf[activities.Verdict](c).Proof != nil {
			l.findOrAddMove(member, false)
		}
	case activities.AwaitEmpty.Name:
		in := inputOf[activities.BrokerMove](c)
		l.findOrAddMove(in.Member, in.Permanent).update(c)
	case activities.AwaitRebuild.Name:
		l.findOrAddMove(inputOf[model.Member](c), false).update(c)
	case activities.UnregisterGhost.Name:
		in := inputOf[activities.GhostTarget](c)
		name := ghostbroker.Name(in.Ghost)
		record := l.findOrAdd(name, in.Cluster, moveRecord{what: "Re-replicate the partitions of " + name, member: name})
		record.update(c)
		record.finished = record.finished && !resultOf[activities.GhostVerdict](c).Returned
	case activities.RestorePlacement.Name:
		cluster := inputOf[activities.PlacementRestore](c).Cluster
		if c.done && c.previousWait.Progress == nil && l.byKey[cluster.String()] == nil {
			return // no replica had to move back
		}
		l.findOrAdd(cluster.String(), cluster, moveRecord{}).update(c)
		if c.done {
			delete(l.byKey, cluster.String()) // placement is restored after each rack, and each time gets a new record
		}
	}
}

func (l *moveCollector) findOrAdd(key string, cluster model.ClusterRef, record moveRecord) *moveRecord {
	if l.byKey[key] == nil {
		l.byKey[key], l.all = &record, append(l.all, &record)
		l.estimated = l.estimated || cluster.System != systemWithReplicaSizes
	}
	return l.byKey[key]
}

// findOrAddMove returns the record of the move of a member's replicas. isFinal is true if the replicas will not move
// back to the broker. If a broker is first being emptied and is then rebuilt, it gets two records.
func (l *moveCollector) findOrAddMove(member model.Member, isFinal bool) *moveRecord {
	name := memberKey(member.Cluster.String(), member.Pod)
	record := moveRecord{what: describeMove(member.DiskAction, member.Pod), node: member.Node, member: name, size: l.sizes[name]}
	if isFinal && !member.RebuildsBroker() {
		record.member = "" // a final move that is not a rebuild empties a surge broker
	}
	return l.findOrAdd(fmt.Sprint(name, member.PodUID, member.RebuildsBroker()), member.Cluster, record)
}

func describeMove(action upgrade.Fate, pod string) string {
	if action == upgrade.FateRebuild {
		return "Rebuild " + pod
	}
	return "Empty " + pod
}

// copyingOf matches the recorded moves to the planned moves, and then adds the moves that were not planned.
func copyingOf(root *rootRecord, planned upgrade.Plan, calls []*activityCall, missingIDs []string) Copying {
	collector := &moveCollector{byKey: map[string]*moveRecord{}, sizes: map[string]*upgrade.Bytes{}}
	for _, c := range calls {
		collector.add(c)
	}
	copying := Copying{Planned: planned.Bytes, Estimated: collector.estimated, Partial: len(missingIDs) > 0, Moves: []Move{}}
	unmatched, plannedBytes := slices.Clone(collector.all), plannedBytesByMember(planned)
	for _, node := range planned.Nodes {
		for _, member := range membersToCopy(node) {
			name := memberKey(member.Cluster, member.Pod)
			move := Move{What: describeMove(member.Fate, member.Pod), Node: node.Name, State: MoveNotBegun}
			if i := slices.IndexFunc(unmatched, func(record *moveRecord) bool { return record.member == name }); i >= 0 {
				move, unmatched = unmatched[i].toMove(), slices.Delete(unmatched, i, i+1)
			} else if len(missingIDs) > 0 {
				move.fillFromStatus(root, collector.sizes[name])
			}
			move.Planned, copying.Estimated = plannedBytes[name], copying.Estimated || member.System != systemWithReplicaSizes
			copying.add(move)
		}
	}
	for _, unplanned := range lists.Filter(unmatched, func(record *moveRecord) bool { return record.member != "" }) {
		copying.add(unplanned.toMove())
	}
	copying.addMovesAfterNodes(planned, lists.Filter(unmatched, func(record *moveRecord) bool { return record.member == "" }), missingIDs)
	return copying
}

func membersToCopy(node upgrade.NodePlan) []upgrade.BrokerPlan {
	return lists.Filter(node.Members(), func(m upgrade.BrokerPlan) bool { return !m.KeepsDisk && m.ID != nil })
}

// plannedBytesByMember returns how many bytes the plan expected to copy for each member. It divides each wave's planned
// bytes among the wave's members, in proportion to their sizes. A member's size in the plan would be too low an
// estimate, because earlier waves may move more replicas onto the member.
func plannedBytesByMember(planned upgrade.Plan) map[string]upgrade.Bytes {
	members := map[string][]upgrade.BrokerPlan{}
	for _, node := range planned.Nodes {
		members[node.Name] = membersToCopy(node)
	}
	plannedBytes := map[string]upgrade.Bytes{}
	for _, wave := range planned.Waves {
		var waveMembers []upgrade.BrokerPlan
		var totalWeight float64
		weight := func(m upgrade.BrokerPlan) float64 { return float64(max(1, m.Bytes)) }
		for _, node := range wave.Nodes {
			for _, member := range members[node] {
				waveMembers, totalWeight = append(waveMembers, member), totalWeight+weight(member)
			}
		}
		for _, member := range waveMembers {
			plannedBytes[memberKey(member.Cluster, member.Pod)] = upgrade.Bytes(math.Round(float64(wave.Bytes) * weight(member) / totalWeight))
		}
	}
	return plannedBytes
}

// fillFromStatus sets the move's state from the last reported state of its node. It is for a move that no activity call
// shows, when the calls may be in a missing history.
func (m *Move) fillFromStatus(root *rootRecord, size *upgrade.Bytes) {
	for _, update := range root.latestUpdates() {
		switch {
		case update.Task.Name != m.Node || update.Task.State == upgrade.TaskPending || update.Task.State == upgrade.TaskSkipped:
		case update.Task.State == upgrade.TaskDone:
			m.State, m.Copied = MoveFinished, size
		default:
			m.State = MoveUnknown
		}
	}
}

func (c *Copying) add(move Move) {
	if move.Copied != nil {
		c.Copied += *move.Copied
	}
	c.Moves = append(c.Moves, move)
	c.Partial = c.Partial || move.State == MoveUnfinished || move.State == MoveFinished && move.Copied == nil
}

// addMovesAfterNodes adds a single Move for restoring replica placement and emptying the surge brokers, because the
// plan has one figure for both.
func (c *Copying) addMovesAfterNodes(planned upgrade.Plan, records []*moveRecord, missingIDs []string) {
	combined := Move{What: "Restore placement, empty surge brokers", State: MoveNotBegun}
	for _, wave := range planned.Waves {
		if len(wave.Nodes) == 0 { // a wave without nodes is the plan's entry for this copying
			combined.Planned += wave.Bytes
		}
	}
	if len(records) > 0 {
		combined.State = MoveFinished
	} else if slices.ContainsFunc(missingIDs, func(id string) bool { return strings.Contains(id, ".cluster.") }) {
		combined.State = MoveUnknown
	}
	var spans []Span
	for _, record := range records {
		move := record.toMove()
		spans = append(spans, record.spans...)
		if !record.finished {
			combined.State = MoveUnfinished
		}
		if move.Copied == nil {
			c.Partial = true
		} else {
			combined.Copied = new(ptr.Deref(combined.Copied, 0) + *move.Copied)
		}
	}
	combined.Took = totalDuration(spans)
	if combined.Planned > 0 || len(records) > 0 {
		c.add(combined)
	}
}
