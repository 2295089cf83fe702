package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Copying compares the bytes copied with the plan. Nothing counts them on the wire:
// a finished move counts for the size that its replicas had just before it.
type Copying struct {
	Planned upgrade.Bytes `json:"planned"`
	Copied  upgrade.Bytes `json:"copied"`
	// Estimated is true if a cluster gives no sizes of partitions, so that they were worked out from the use of its disks.
	Estimated bool `json:"estimated,omitempty"`
	// Partial is true if more may have been copied than the histories show.
	Partial bool   `json:"partial,omitempty"`
	Moves   []Move `json:"moves"`
}

// Move is the copying of one broker's replicas. All that follows the nodes, such as hand-backs, is one Move.
type Move struct {
	What    string        `json:"what"`
	Node    string        `json:"node,omitempty"`
	State   MoveState     `json:"state"`
	Planned upgrade.Bytes `json:"planned"`
	// Copied is nil if the histories have no figure. Of an unfinished move it is the last reading.
	Copied *upgrade.Bytes   `json:"copied,omitempty"`
	Took   upgrade.Duration `json:"took"`
}

// MoveState is how far the histories show a move to have come.
type MoveState string

// The states of a move.
const (
	MoveFinished   MoveState = "finished"
	MoveUnfinished MoveState = "unfinished"
	MoveNotBegun   MoveState = "not-begun"
	MoveUnknown    MoveState = "unknown" // its history is lost
)

// systemWithSizes is the one system whose brokers say how large each replica is.
const systemWithSizes = "kafka"

// transfer is a move as its calls show it.
type transfer struct {
	what, node string
	// member is whose replicas it copies, as cluster/pod. It is empty for what follows the nodes.
	member string
	// size was read before it began, and progress is the last reading since.
	size     *upgrade.Bytes
	progress *upgrade.Progress
	finished bool
	spans    []Span
}

func (t *transfer) follow(c *call) {
	t.progress, t.finished, t.spans = cmp.Or(c.news.Progress, c.seen.Progress, t.progress), t.finished || c.done, append(t.spans, c.Span)
}

func (t *transfer) move() Move {
	move := Move{What: t.what, Node: t.node, State: MoveUnfinished, Took: covered(t.spans)}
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

// transferLog gathers the transfers from the calls.
type transferLog struct {
	all  []*transfer
	open map[string]*transfer
	// sizes are the last that were read of each member.
	sizes     map[string]*upgrade.Bytes
	estimated bool
}

func memberKey(cluster, pod string) string { return cluster + "/" + pod }

func (l *transferLog) take(c *call) {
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
			l.of(in.Member, in.Final)
		}
	case activities.DeletePVCs.Name:
		if member := inputOf[model.Member](c); member.RebuildsBroker() && !member.Unregistered && valueOf[activities.Verdict](c).Proof != nil {
			l.of(member, false)
		}
	case activities.AwaitEmpty.Name:
		in := inputOf[activities.BrokerMove](c)
		l.of(in.Member, in.Final).follow(c)
	case activities.AwaitRebuild.Name:
		l.of(inputOf[model.Member](c), false).follow(c)
	case activities.UnregisterGhost.Name:
		in := inputOf[activities.GhostTarget](c)
		name := ghostbroker.Name(in.Ghost)
		t := l.begin(name, in.Cluster, transfer{what: "Copy anew what " + name + " held", member: name})
		t.follow(c)
		t.finished = t.finished && !valueOf[activities.GhostVerdict](c).Returned
	case activities.RestorePlacement.Name:
		cluster := inputOf[activities.PlacementRestore](c).Cluster
		if c.done && c.seen.Progress == nil && l.open[cluster.String()] == nil {
			return // nothing had to go back
		}
		if l.begin(cluster.String(), cluster, transfer{}).follow(c); c.done {
			delete(l.open, cluster.String()) // the next rack has one of its own
		}
	}
}

func (l *transferLog) begin(key string, cluster model.ClusterRef, t transfer) *transfer {
	if l.open[key] == nil {
		l.open[key], l.all, l.estimated = &t, append(l.all, &t), l.estimated || cluster.System != systemWithSizes
	}
	return l.open[key]
}

// of is the transfer of a member's replicas. A move that turns into a rebuild is two.
func (l *transferLog) of(member model.Member, final bool) *transfer {
	name := memberKey(member.Cluster.String(), member.Pod)
	t := transfer{what: describeMove(member.DiskAction, member.Pod), node: member.Node, member: name, size: l.sizes[name]}
	if final && !member.RebuildsBroker() {
		t.member = "" // a surge broker
	}
	return l.begin(fmt.Sprint(name, member.PodUID, member.RebuildsBroker()), member.Cluster, t)
}

func describeMove(fate upgrade.Fate, pod string) string {
	if fate == upgrade.FateRebuild {
		return "Refill " + pod
	}
	return "Empty " + pod
}

func copyingOf(top *board, planned upgrade.Plan, calls []*call, lost []string) Copying {
	log := &transferLog{open: map[string]*transfer{}, sizes: map[string]*upgrade.Bytes{}}
	for _, c := range calls {
		log.take(c)
	}
	copying := Copying{Planned: planned.Bytes, Estimated: log.estimated, Partial: len(lost) > 0, Moves: []Move{}}
	left, forecast := slices.Clone(log.all), forecastOf(planned)
	for _, node := range planned.Nodes {
		for _, member := range copiedFrom(node) {
			name := memberKey(member.Cluster, member.Pod)
			move := Move{What: describeMove(member.Fate, member.Pod), Node: node.Name, State: MoveNotBegun}
			if i := slices.IndexFunc(left, func(t *transfer) bool { return t.member == name }); i >= 0 {
				move, left = left[i].move(), slices.Delete(left, i, i+1)
			} else if len(lost) > 0 {
				move.fromStatus(top, log.sizes[name])
			}
			move.Planned, copying.Estimated = forecast[name], copying.Estimated || member.System != systemWithSizes
			copying.add(move)
		}
	}
	for _, t := range left {
		if t.member != "" {
			copying.add(t.move())
		}
	}
	copying.addReturns(planned, slices.DeleteFunc(left, func(t *transfer) bool { return t.member != "" }), lost)
	return copying
}

func copiedFrom(node upgrade.NodePlan) []upgrade.BrokerPlan {
	return slices.DeleteFunc(slices.Clone(node.Members()), func(m upgrade.BrokerPlan) bool { return m.KeepsDisk || m.ID == nil })
}

// forecastOf shares each wave's bytes out among its members by size.
// A member's own figure would miss what earlier waves are planned to move onto it.
func forecastOf(planned upgrade.Plan) map[string]upgrade.Bytes {
	members := map[string][]upgrade.BrokerPlan{}
	for _, node := range planned.Nodes {
		members[node.Name] = copiedFrom(node)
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

// fromStatus goes by the status for a move whose calls may be in a history that is lost.
func (m *Move) fromStatus(top *board, size *upgrade.Bytes) {
	for _, e := range top.tasks() {
		switch {
		case e.Task.Name != m.Node || e.Task.State == upgrade.TaskPending || e.Task.State == upgrade.TaskSkipped:
		case e.Task.State == upgrade.TaskDone:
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
	c.Moves, c.Partial = append(c.Moves, move), c.Partial || move.State == MoveUnfinished || move.State == MoveFinished && move.Copied == nil
}

// addReturns makes one line of the hand-backs and the emptying of surge brokers, since the plan does not tell them apart.
func (c *Copying) addReturns(planned upgrade.Plan, returns []*transfer, lost []string) {
	all := Move{What: "Hand back, and empty the surge brokers", State: MoveNotBegun}
	for _, wave := range planned.Waves {
		if len(wave.Nodes) == 0 {
			all.Planned += wave.Bytes
		}
	}
	if len(returns) > 0 {
		all.State = MoveFinished
	} else if slices.ContainsFunc(lost, func(id string) bool { return strings.Contains(id, ".cluster.") }) {
		all.State = MoveUnknown
	}
	var spans []Span
	for _, t := range returns {
		move := t.move()
		if spans = append(spans, t.spans...); !t.finished {
			all.State = MoveUnfinished
		}
		if move.Copied == nil {
			c.Partial = true
		} else {
			all.Copied = new(*cmp.Or(all.Copied, new(upgrade.Bytes)) + *move.Copied)
		}
	}
	if all.Took = covered(spans); all.Planned > 0 || len(returns) > 0 {
		c.add(all)
	}
}
