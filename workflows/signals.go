package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// The signals and the query that people use.

// These bound what rebuild signals add to the input of every activity.
const (
	maxRebuilds       = 100
	maxNodeNameLength = 253
)

// listen answers queries and signals from now on. The context that it returns ends at an abort or a cancellation.
func (s *coordinator) listen(ctx workflow.Context) (workflow.Context, error) {
	work, abort := workflow.WithCancel(ctx)
	s.abort = abort
	selector := workflow.NewSelector(ctx)
	on := func(name, description string, handle func(argument any) (taken bool)) {
		channel := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: description})
		selector.AddReceive(channel, func(workflow.ReceiveChannel, bool) {
			var argument any
			channel.ReceiveAsync(&argument)
			if handle(argument) {
				s.record(ctx, name, senderOf(argument))
			}
		})
	}
	// Signals that have piled up while no worker ran are taken in this order, so that in doubt the upgrade is paused.
	on(upgrade.SignalResume, "End a pause, and order anew a machine or a Job that is blocked. Takes no input.", func(any) bool {
		return s.ask(func(c *control) { c.Paused, c.Resumes = false, c.Resumes+1 })
	})
	on(upgrade.SignalPause, "Start nothing new; moves that have begun go on. Takes no input.", func(any) bool { return s.ask(func(c *control) { c.Paused = true }) })
	on(upgrade.SignalApprove, "Go on after the canary. Takes no input.", func(any) bool { return s.approve(ctx) })
	on(upgrade.SignalAbort, "End the upgrade safely. Takes no input. Never use Terminate, which undoes nothing.", func(any) bool {
		s.abort()
		return true
	})
	on(upgrade.SignalNodeDone, `The awaited machine has been upgraded. Takes the node's name, such as "old-0", or no input if only one is awaited.`, func(argument any) bool {
		return s.passOnNodeDone(ctx, argument)
	})
	on(upgrade.SignalRebuild, `DELETES the disks of one node's brokers, on proof of enough other copies, and has them refilled. Takes the node's name, such as "old-0", or {"node":"old-0","dead":true} if you know that its machine is off.`,
		func(argument any) bool { return s.askRebuild(ctx, argument) })
	s.reports = workflow.GetSignalChannelWithOptions(ctx, model.ReportSignal, ownSignal)
	selector.AddReceive(s.reports, func(workflow.ReceiveChannel, bool) { s.takeReports() })
	workflow.Go(uninterruptible(ctx), func(ctx workflow.Context) {
		for {
			selector.Select(ctx)
			s.update(ctx)
		}
	})
	workflow.Go(work, func(work workflow.Context) {
		work.Done().Receive(work, nil)
		s.status.Aborting = !s.status.Phase.Ended()
		s.refresh(work)
	})
	return work, workflow.SetQueryHandlerWithOptions(ctx, upgrade.QueryStatus, func() (upgrade.Status, error) { return s.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, each node's steps, and what blocks."})
}

func senderOf(argument any) string {
	fields, _ := argument.(map[string]any)
	by, _ := fields["by"].(string)
	return by
}

func (s *coordinator) ask(change func(*control)) (taken bool) {
	change(&s.control)
	s.control.Serial++
	return true
}

// approve ignores an early signal, so that nobody approves a canary that they cannot have seen.
func (s *coordinator) approve(ctx workflow.Context) (taken bool) {
	if !s.status.AwaitingApproval {
		workflow.GetLogger(ctx).Warn("Ignored approve, as the upgrade is not awaiting approval.")
		return false
	}
	return s.ask(func(c *control) { c.Approved = true })
}

// passOnNodeDone ignores a signal that is not clearly for an awaited node, so that none can skip an upgrade.
func (s *coordinator) passOnNodeDone(ctx workflow.Context, argument any) (taken bool) {
	if fields, ok := argument.(map[string]any); ok && (fields["node"] != nil || len(fields) == 1 && fields["by"] != nil) {
		argument = fields["node"]
	}
	name, _ := argument.(string)
	if argument == nil && len(s.status.AwaitingNodes) == 1 {
		name = s.status.AwaitingNodes[0]
	}
	if !slices.Contains(s.status.AwaitingNodes, name) {
		workflow.GetLogger(ctx).Warn("Ignored node-done, which must name an awaited node.", "node", name)
		return false
	}
	awaited := slices.IndexFunc(s.status.Nodes, func(node upgrade.Task) bool { return node.Name == name && node.Awaited })
	workflow.SignalExternalWorkflow(ctx, s.status.Nodes[awaited].WorkflowID, "", upgrade.SignalNodeDone, name)
	return true
}

// askRebuild ignores a signal that has anything in it which it does not understand, since it destroys.
func (s *coordinator) askRebuild(ctx workflow.Context, argument any) (taken bool) {
	rebuild, understood := rebuildIn(argument)
	if !understood || len(s.status.Rebuilds) >= maxRebuilds || s.status.Request.DryRun {
		workflow.GetLogger(ctx).Warn("Ignored rebuild, which must name a node, and may say dead: true.")
		return false
	}
	s.status.Rebuilds = append(s.status.Rebuilds, rebuild)
	return s.ask(func(c *control) {
		c.Rebuilds.Provider = s.status.Request.Provider
		c.Rebuilds.Requests = append(slices.Clone(c.Rebuilds.Requests), model.Rebuild{Rebuild: rebuild, At: workflow.Now(ctx)})
	})
}

func rebuildIn(argument any) (rebuild upgrade.Rebuild, understood bool) {
	fields, isObject := argument.(map[string]any)
	if !isObject {
		fields = map[string]any{"node": argument}
	}
	known := 0
	var isName, isTruth bool
	rebuild.Node, isName = fields["node"].(string)
	rebuild.Dead, isTruth = fields["dead"].(bool)
	for _, present := range []bool{isName, isTruth, fields["by"] != nil} {
		if present {
			known++
		}
	}
	return rebuild, rebuild.Node != "" && len(rebuild.Node) <= maxNodeNameLength && known == len(fields)
}
