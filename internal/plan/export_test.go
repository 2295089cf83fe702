package plan

import (
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// BlockersOfOneSurgeBroker plans a single surge broker for the given member, with a free node for it.
func BlockersOfOneSurgeBroker(request upgrade.Request, s observed.Snapshot, member model.Member) []upgrade.Blocker {
	found := s.ClusterOf(member.Cluster)
	r := surgePlanner{planner: newPlanner(request, model.MaxUnavailable{Nodes: 1}, s), discovered: found, first: member, leaving: []int32{member.ID}}
	r.projectedState = r.projected[found]
	_, blockers := r.buildSurge(1, 1)
	return blockers
}

// These are exported for the tests in package plan_test. The tests cannot be in package plan, which plantest imports.
const (
	SkipReturned  = skipReturned
	SkipNoMembers = skipNoMembers
	SkipNotDown   = skipNotDown
)

var TemporalNotes = temporalNotes
