package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
)

// activeSeparation tracks one separation: the taints that keep a member's new pod off the other members' nodes.
type activeSeparation struct {
	name   string
	cancel func()
	ended  bool
}

// startSeparation taints the other members' nodes, and returns. A goroutine then removes the taints, as soon as the new
// pods are scheduled or endSeparations is called.
func (t *task) startSeparation(ctx workflow.Context, r *runner, in model.Separation) error {
	alreadyActive := slices.ContainsFunc(t.separations, func(s *activeSeparation) bool { return s.name == in.String() && !s.ended })
	if !usesNewBehavior(ctx, changePreparePods) || alreadyActive {
		return nil
	}
	_, unanswered, err := executeAndDetectUnanswered(ctx, r, "keep "+in.Pods[0]+" off the other members' nodes", activities.TaintForSeparation, in)

	waiting, cancel := workflow.WithCancel(withoutCancel(ctx))
	active := &activeSeparation{name: in.String(), cancel: cancel}
	t.separations = append(t.separations, active)
	background := t.inBackground("placement of " + in.Pods[0])
	background.podsToKeepScheduled, background.stopCondition = nil, nil
	workflow.Go(waiting, func(ctx workflow.Context) {
		if err == nil {
			// The wait fails only when it is cancelled.
			_, laterUnanswered, _ := executeAndDetectUnanswered(ctx, background, "wait for "+in.Pods[0]+" to be scheduled",
				activities.AwaitScheduled, in)
			unanswered = unanswered || laterUnanswered
		}
		ctx = withoutCancel(ctx)
		// Errors are ignored, because releasing the locks removes any taint that is left.
		_ = perform(ctx, background, "remove the taints from the other members' nodes", activities.RemoveSeparationTaints, in)
		if unanswered && background.awaitInFlightWrites(ctx) == nil {
			_ = perform(ctx, background, "remove a taint that arrived late", activities.RemoveSeparationTaints, in)
		}
		active.ended = true
	})
	return err
}

// endSeparations removes the task's remaining separation taints, and waits until that is done.
func (t *task) endSeparations(ctx workflow.Context) {
	for _, s := range t.separations {
		s.cancel()
		awaitWithoutCancel(ctx, func() bool { return s.ended })
	}
	t.separations = nil
}

// separateMembers starts the separations that the members' next pods need. It must run before the members stop, because
// a member's next pod is created as soon as its current pod is gone.
func (n *nodeRun) separateMembers(ctx workflow.Context, r *runner, members []model.Member) error {
	members = lists.Map(members, n.decision.ForNextPod)
	reservations := model.Reservations(members, n.decision.Members)
	if len(reservations) > 0 && !usesNewBehavior(ctx, changeReserveNodes) {
		reservations = nil // a worker of format 1 ignored reservations, so its replay must too
	}
	for _, in := range slices.Concat(model.Separations(members, n.decision.Members), reservations) {
		if err := n.startSeparation(ctx, r, in); err != nil {
			return err
		}
	}
	return nil
}
