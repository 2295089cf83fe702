package plan

import (
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// BlockersOfOneSurgeBroker plans a single surge broker for the given member, with a free node for it.
func BlockersOfOneSurgeBroker(request upgrade.Request, s observed.Snapshot, member model.Member) []upgrade.Blocker {
	found := s.ClusterOf(member.Cluster)
	r := surgePlanner{planner: newPlanner(request, model.MaxUnavailable{Nodes: 1}, s), found: found, first: member, leaving: []int32{member.ID}}
	r.projectedState = r.projected[found]
	_, blockers := r.surge(1, 1)
	return blockers
}
