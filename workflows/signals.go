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
func (c *coordinator) listen(ctx workflow.Context) (workflow.Context, error) {
	work, abort := workflow.WithCancel(ctx)
	c.abort = abort
	selector := workflow.NewSelector(ctx)
	on := func(name, description string, handle func(argument any) (accepted bool)) {
		channel := workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: description})
		selector.AddReceive(channel, func(workflow.ReceiveChannel, bool) {
			var argument any
			channel.ReceiveAsync(&argument)
			if handle(argument) {
				c.recordAction(ctx, name, senderOf(argument))
			}
		})
	}
	// Signals that have piled up while no worker ran are taken in this order, so that in doubt the upgrade is paused.
	on(upgrade.SignalResume, "End a pause, and order anew a machine or a Job that is blocked. Takes no input.", func(any) bool {
		return c.changeControl(func(next *control) { next.Paused, next.Resumes = false, next.Resumes+1 })
	})
	on(upgrade.SignalPause, "Start nothing new; moves that have begun go on. Takes no input.", func(any) bool { return c.changeControl(func(next *control) { next.Paused = true }) })
	on(upgrade.SignalApprove, "Go on after the canary. Takes no input.", func(any) bool { return c.approve(ctx) })
	on(upgrade.SignalAbort, "End the upgrade safely. Takes no input. Never use Terminate, which undoes nothing.", func(any) bool {
		c.abort()
		return true
	})
	on(upgrade.SignalNodeDone, `The awaited machine has been upgraded. Takes the node's name, such as "old-0", or no input if only one is awaited.`, func(argument any) bool {
		return c.forwardNodeDone(ctx, argument)
	})
	on(upgrade.SignalRebuild, `DELETES the disks of one node's brokers, on proof of enough other copies, and has them refilled. Takes the node's name, such as "old-0", or {"node":"old-0","dead":true} if you know that its machine is off.`,
		func(argument any) bool { return c.requestRebuild(ctx, argument) })
	c.reports = workflow.GetSignalChannelWithOptions(ctx, model.ReportSignal, internalSignal)
	selector.AddReceive(c.reports, func(workflow.ReceiveChannel, bool) { c.receiveReports() })
	workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
		for {
			selector.Select(ctx)
			c.update(ctx)
		}
	})
	workflow.Go(work, func(work workflow.Context) {
		work.Done().Receive(work, nil)
		c.status.Aborting = !c.status.Phase.Ended()
		c.refresh(work)
	})
	return work, workflow.SetQueryHandlerWithOptions(ctx, upgrade.QueryStatus, func() (upgrade.Status, error) { return c.status, nil },
		workflow.QueryHandlerOptions{Description: "The phase, each node's steps, and what blocks."})
}

func senderOf(argument any) string {
	fields, _ := argument.(map[string]any)
	by, _ := fields["by"].(string)
	return by
}

func (c *coordinator) changeControl(change func(*control)) (accepted bool) {
	change(&c.control)
	c.control.Revision++
	return true
}

// approve ignores an early signal, so that nobody approves a canary that they cannot have seen.
func (c *coordinator) approve(ctx workflow.Context) (accepted bool) {
	if !c.status.AwaitingApproval {
		workflow.GetLogger(ctx).Warn("Ignored approve, as the upgrade is not awaiting approval.")
		return false
	}
	return c.changeControl(func(next *control) { next.Approved = true })
}

// forwardNodeDone ignores a signal that is not clearly for an awaited node, so that none can skip an upgrade.
func (c *coordinator) forwardNodeDone(ctx workflow.Context, argument any) (accepted bool) {
	if fields, ok := argument.(map[string]any); ok && (fields["node"] != nil || len(fields) == 1 && fields["by"] != nil) {
		argument = fields["node"]
	}
	name, _ := argument.(string)
	if argument == nil && len(c.status.AwaitingNodes) == 1 {
		name = c.status.AwaitingNodes[0]
	}
	if !slices.Contains(c.status.AwaitingNodes, name) {
		workflow.GetLogger(ctx).Warn("Ignored node-done, which must name an awaited node.", "node", name)
		return false
	}
	awaited := slices.IndexFunc(c.status.Nodes, func(node upgrade.Task) bool { return node.Name == name && node.Awaited })
	workflow.SignalExternalWorkflow(ctx, c.status.Nodes[awaited].WorkflowID, "", upgrade.SignalNodeDone, name)
	return true
}

// requestRebuild ignores a signal that has anything in it which it does not understand, since it destroys.
func (c *coordinator) requestRebuild(ctx workflow.Context, argument any) (accepted bool) {
	rebuild, understood := parseRebuild(argument)
	if !understood || len(c.status.Rebuilds) >= maxRebuilds || c.status.Request.DryRun {
		workflow.GetLogger(ctx).Warn("Ignored rebuild, which must name a node, and may say dead: true.")
		return false
	}
	c.status.Rebuilds = append(c.status.Rebuilds, rebuild)
	return c.changeControl(func(next *control) {
		next.Rebuilds.Provider = c.status.Request.Provider
		next.Rebuilds.Requests = append(slices.Clone(next.Rebuilds.Requests), model.Rebuild{Rebuild: rebuild, At: workflow.Now(ctx)})
	})
}

func parseRebuild(argument any) (rebuild upgrade.Rebuild, understood bool) {
	fields, isObject := argument.(map[string]any)
	if !isObject {
		fields = map[string]any{"node": argument}
	}
	known := 0
	var hasNode, hasDead bool
	rebuild.Node, hasNode = fields["node"].(string)
	rebuild.Dead, hasDead = fields["dead"].(bool)
	for _, present := range []bool{hasNode, hasDead, fields["by"] != nil} {
		if present {
			known++
		}
	}
	return rebuild, rebuild.Node != "" && len(rebuild.Node) <= maxNodeNameLength && known == len(fields)
}
