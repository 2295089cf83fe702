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

// Copying compares the bytes that were copied with the bytes that were planned. Network traffic is not measured: a
// finished move counts as the size that its replicas had just before the move.
type Copying struct {
	Planned upgrade.Bytes `json:"planned"`
	Copied  upgrade.Bytes `json:"copied"`
	// Estimated is true if a cluster does not report partition sizes, so that the sizes were derived from disk usage.
	Estimated bool `json:"estimated,omitempty"`
	// Partial is true if more may have been copied than the histories show.
	Partial bool   `json:"partial,omitempty"`
	Moves   []Move `json:"moves"`
}

// Move is the copying of one broker's replicas. All the copying that follows the nodes, which restores replica
// placement and empties the surge brokers, counts as a single Move.
type Move struct {
	What    string        `json:"what"`
	Node    string        `json:"node,omitempty"`
	State   MoveState     `json:"state"`
	Planned upgrade.Bytes `json:"planned"`
	// Copied is nil if the histories have no figure. For an unfinished move it is the last measurement.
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

// systemWithSizes is the only system whose brokers report the size of each replica.
const systemWithSizes = "kafka"

// transfer accumulates what the activity calls show of one move.
type transfer struct {
	what, node string
	// member is the broker whose replicas are copied, as cluster/pod. It is empty for the copying that follows the
	// nodes.
	member string
	// size was measured before the move began, and progress is the latest measurement since then.
	size     *upgrade.Bytes
	progress *upgrade.Progress
	finished bool
	spans    []Span
}

func (t *transfer) update(c *activityCall) {
	t.progress = cmp.Or(c.wait.Progress, c.previousWait.Progress, t.progress)
	t.finished = t.finished || c.done
	t.spans = append(t.spans, c.Span)
}

func (t *transfer) move() Move {
	move := Move{What: t.what, Node: t.node, State: MoveUnfinished, Took: totalDuration(t.spans)}
	size := t.size
	if size == nil && t.progress != nil {
		size = &t.progress.BytesTotal
	}
	if t.finished {
		move.State, move.Copied = MoveFinished, size
	} else if t.progress != nil {
		move.Copied = new(max(0, *size-t.progress.BytesLeft))
	}
	return move
}

// transferLog collects the transfers from the activity calls.
type transferLog struct {
	all  []*transfer
	open map[string]*transfer
	// sizes has the latest measured size of each member.
	sizes     map[string]*upgrade.Bytes
	estimated bool
}

func memberKey(cluster, pod string) string { return cluster + "/" + pod }

func (l *transferLog) add(c *activityCall) {
	switch c.activity {
	case activities.InspectWave.Name, activities.InspectRebuild.Name:
		for _, node := range valueOf[model.Wave](c).Nodes {
			for _, member := range node.Plan.Members() {
				l.sizes[memberKey(member.Cluster, member.Pod)] = &member.Bytes
			}
		}
	case activities.FindSurgeBrokers.Name:
		for pod, bytes := range valueOf[activities.SurgeBrokers](c).Bytes {
			l.sizes[memberKey(inputOf[model.ClusterRef](c).String(), pod)] = &bytes
		}
	case activities.Decommission.Name:
		if in := inputOf[activities.BrokerMove](c); c.done {
			l.transferOf(in.Member, in.Final)
		}
	case activities.DeletePVCs.Name:
		if member := inputOf[model.Member](c); member.RebuildsBroker() && !member.IDUnknown && valueOf[activities.Verdict](c).Proof != nil {
			l.transferOf(member, false)
		}
	case activities.AwaitEmpty.Name:
		in := inputOf[activities.BrokerMove](c)
		l.transferOf(in.Member, in.Final).update(c)
	case activities.AwaitRebuild.Name:
		l.transferOf(inputOf[model.Member](c), false).update(c)
	case activities.UnregisterGhost.Name:
		in := inputOf[activities.GhostTarget](c)
		name := ghostbroker.Name(in.Ghost)
		t := l.findOrAdd(name, in.Cluster, transfer{what: "Re-replicate the partitions of " + name, member: name})
		t.update(c)
		t.finished = t.finished && !valueOf[activities.GhostVerdict](c).Returned
	case activities.RestorePlacement.Name:
		cluster := inputOf[activities.PlacementRestore](c).Cluster
		if c.done && c.previousWait.Progress == nil && l.open[cluster.String()] == nil {
			return // no replica had to move back
		}
		l.findOrAdd(cluster.String(), cluster, transfer{}).update(c)
		if c.done {
			delete(l.open, cluster.String()) // the next rack gets a transfer of its own
		}
	}
}

func (l *transferLog) findOrAdd(key string, cluster model.ClusterRef, t transfer) *transfer {
	if l.open[key] == nil {
		l.open[key], l.all = &t, append(l.all, &t)
		l.estimated = l.estimated || cluster.System != systemWithSizes
	}
	return l.open[key]
}

// transferOf returns the transfer of a member's replicas. A move that turns into a rebuild counts as two transfers.
func (l *transferLog) transferOf(member model.Member, final bool) *transfer {
	name := memberKey(member.Cluster.String(), member.Pod)
	t := transfer{what: describeMove(member.DiskAction, member.Pod), node: member.Node, member: name, size: l.sizes[name]}
	if final && !member.RebuildsBroker() {
		t.member = "" // a surge broker
	}
	return l.findOrAdd(fmt.Sprint(name, member.PodUID, member.RebuildsBroker()), member.Cluster, t)
}

func describeMove(action upgrade.Fate, pod string) string {
	if action == upgrade.FateRebuild {
		return "Rebuild " + pod
	}
	return "Empty " + pod
}

func copyingOf(root *rootRecord, planned upgrade.Plan, calls []*activityCall, missing []string) Copying {
	log := &transferLog{open: map[string]*transfer{}, sizes: map[string]*upgrade.Bytes{}}
	for _, c := range calls {
		log.add(c)
	}
	copying := Copying{Planned: planned.Bytes, Estimated: log.estimated, Partial: len(missing) > 0, Moves: []Move{}}
	left, forecast := slices.Clone(log.all), plannedBytesByMember(planned)
	for _, node := range planned.Nodes {
		for _, member := range membersToCopy(node) {
			name := memberKey(member.Cluster, member.Pod)
			move := Move{What: describeMove(member.Fate, member.Pod), Node: node.Name, State: MoveNotBegun}
			if i := slices.IndexFunc(left, func(t *transfer) bool { return t.member == name }); i >= 0 {
				move, left = left[i].move(), slices.Delete(left, i, i+1)
			} else if len(missing) > 0 {
				move.fillFromStatus(root, log.sizes[name])
			}
			move.Planned, copying.Estimated = forecast[name], copying.Estimated || member.System != systemWithSizes
			copying.add(move)
		}
	}
	for _, unplanned := range lists.Filter(left, func(t *transfer) bool { return t.member != "" }) {
		copying.add(unplanned.move())
	}
	copying.addFinalMoves(planned, lists.Filter(left, func(t *transfer) bool { return t.member == "" }), missing)
	return copying
}

func membersToCopy(node upgrade.NodePlan) []upgrade.BrokerPlan {
	return lists.Filter(node.Members(), func(m upgrade.BrokerPlan) bool { return !m.KeepsDisk && m.ID != nil })
}

// plannedBytesByMember divides each wave's bytes among its members, in proportion to their sizes. A member's own size
// would leave out the replicas that earlier waves are planned to move onto it.
func plannedBytesByMember(planned upgrade.Plan) map[string]upgrade.Bytes {
	members := map[string][]upgrade.BrokerPlan{}
	for _, node := range planned.Nodes {
		members[node.Name] = membersToCopy(node)
	}
	forecast := map[string]upgrade.Bytes{}
	for _, wave := range planned.Waves {
		var sharing []upgrade.BrokerPlan
		var weights float64
		weight := func(m upgrade.BrokerPlan) float64 { return float64(max(1, m.Bytes)) }
		for _, node := range wave.Nodes {
			for _, member := range members[node] {
				sharing, weights = append(sharing, member), weights+weight(member)
			}
		}
		for _, member := range sharing {
			forecast[memberKey(member.Cluster, member.Pod)] = upgrade.Bytes(math.Round(float64(wave.Bytes) * weight(member) / weights))
		}
	}
	return forecast
}

// fillFromStatus derives the state of a move from the status, for a move whose calls may be in a missing history.
func (m *Move) fillFromStatus(root *rootRecord, size *upgrade.Bytes) {
	for _, update := range root.tasks() {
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

// addFinalMoves adds a single Move for restoring replica placement and emptying the surge brokers, because the plan
// does not tell the two apart.
func (c *Copying) addFinalMoves(planned upgrade.Plan, transfers []*transfer, missing []string) {
	all := Move{What: "Restore placement, empty surge brokers", State: MoveNotBegun}
	for _, wave := range planned.Waves {
		if len(wave.Nodes) == 0 {
			all.Planned += wave.Bytes
		}
	}
	if len(transfers) > 0 {
		all.State = MoveFinished
	} else if slices.ContainsFunc(missing, func(id string) bool { return strings.Contains(id, ".cluster.") }) {
		all.State = MoveUnknown
	}
	var spans []Span
	for _, t := range transfers {
		move := t.move()
		spans = append(spans, t.spans...)
		if !t.finished {
			all.State = MoveUnfinished
		}
		if move.Copied == nil {
			c.Partial = true
		} else {
			all.Copied = new(ptr.Deref(all.Copied, 0) + *move.Copied)
		}
	}
	all.Took = totalDuration(spans)
	if all.Planned > 0 || len(transfers) > 0 {
		c.add(all)
	}
}
