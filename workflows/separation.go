package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
)

// activeSeparation is a plan.Separation whose taints may be on nodes.
type activeSeparation struct {
	name   string
	cancel func()
	ended  bool
}

// startSeparation taints the other members' nodes, and returns. Beside the steps that follow, it then waits
// until the new pods are scheduled or endSeparations is called, and removes the taints.
func (t *task) startSeparation(ctx workflow.Context, r *runner, in model.Separation) error {
	if !preparesPods(ctx) || slices.ContainsFunc(t.separations, func(s *activeSeparation) bool { return s.name == in.String() && !s.ended }) {
		return nil
	}
	_, unanswered, err := executeAndReportUnanswered(ctx, r, "keep "+in.Pods[0]+" off the other members' nodes", activities.TaintForSeparation, in)

	waiting, cancel := workflow.WithCancel(withoutCancel(ctx))
	own := &activeSeparation{name: in.String(), cancel: cancel}
	t.separations = append(t.separations, own)
	background := t.inBackground("placement of " + in.Pods[0])
	background.keepScheduled, background.giveUpCondition = nil, nil
	workflow.Go(waiting, func(ctx workflow.Context) {
		if err == nil {
			// The wait fails only when it is cancelled.
			_, laterUnanswered, _ := executeAndReportUnanswered(ctx, background, "wait for "+in.Pods[0]+" to be scheduled", activities.AwaitScheduled, in)
			unanswered = unanswered || laterUnanswered
		}
		ctx = withoutCancel(ctx)
		// The release of the locks removes any taint that these leave.
		_ = perform(ctx, background, "open the other members' nodes", activities.RemoveSeparationTaints, in)
		if unanswered && background.awaitInFlightWrites(ctx) == nil {
			_ = perform(ctx, background, "remove a taint that arrived late", activities.RemoveSeparationTaints, in)
		}
		own.ended = true
	})
	return err
}

// endSeparations returns once the task has no taint left.
func (t *task) endSeparations(ctx workflow.Context) {
	for _, s := range t.separations {
		s.cancel()
		awaitWithoutCancel(ctx, func() bool { return s.ended })
	}
	t.separations = nil
}

// separateMembers comes just before the members stop, since their next pods are created at once.
func (n *nodeRun) separateMembers(ctx workflow.Context, r *runner, members []model.Member) error {
	reservations := model.Reservations(members, n.decision.Members)
	if len(reservations) > 0 && !reservesNodes(ctx) {
		reservations = nil // a worker of an earlier version ignored them
	}
	for _, in := range slices.Concat(model.Separations(members, n.decision.Members), reservations) {
		if err := n.startSeparation(ctx, r, in); err != nil {
			return err
		}
	}
	return nil
}
