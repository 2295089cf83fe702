package plan

import (
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// BlockersOfOneSurgeBroker plans a single surge broker for the given member, with a free node for it.
func BlockersOfOneSurgeBroker(request upgrade.Request, snapshot observed.Snapshot, member model.Member) []upgrade.Blocker {
	cluster := snapshot.ClusterOf(member.Cluster)
	p := surgePlanner{planner: newPlanner(request, model.MaxUnavailable{Nodes: 1}, snapshot), discovered: cluster, firstBroker: member, leaving: []int32{member.ID}}
	p.projectedState = p.projected[cluster]
	_, blockers := p.buildSurge(1, 1)
	return blockers
}

// These are exported for the tests in package plan_test. The tests cannot be in package plan, which plantest imports.
const (
	SkipReturned  = skipReturned
	SkipNoMembers = skipNoMembers
	SkipNotDown   = skipNotDown
)

var TemporalNotes = temporalNotes
