package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/api/serviceerror"

	"github.com/decant/decant/upgrade"
)

// Abort asks an upgrade to end safely. Like Pause and Resume, it needs no worker: the signal waits in Temporal.
func (c *Client) Abort(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalAbort, signalInput{})
}

// Pause asks an upgrade to start nothing new. The pause has taken effect once Status.Paused is true.
func (c *Client) Pause(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalPause, signalInput{})
}

// Resume sends upgrade.SignalResume, which ends a pause and retries a blocked machine operation. The signal has taken
// effect once Status.Resumes has increased.
func (c *Client) Resume(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalResume, signalInput{})
}

// Approve lets an upgrade continue after its canary. It returns an InputError unless the upgrade awaits approval or is
// already approved.
func (c *Client) Approve(ctx context.Context, id string) error {
	status, err := c.Status(ctx, id)
	if err != nil {
		return err
	}
	if !status.AwaitingApproval && !status.Approved && !status.Phase.Ended() {
		return upgrade.BadInput("upgrade %s is not awaiting approval; its status is: %s", id, status.Message)
	}
	return c.signal(ctx, id, upgrade.SignalApprove, signalInput{})
}

// NodeDone tells an upgrade that the machine of an awaited node has been upgraded, and returns the node's name. The
// argument node may be "" if the upgrade waits for only one node.
func (c *Client) NodeDone(ctx context.Context, id, node string) (string, error) {
	status, err := c.Status(ctx, id)
	awaited := strings.Join(status.AwaitingNodes, ", ")
	switch {
	case err != nil:
		return "", err
	case len(status.AwaitingNodes) == 0:
		return "", upgrade.BadInput("upgrade %s is not waiting for any node to be upgraded; its status is: %s", id, status.Message)
	case node == "" && len(status.AwaitingNodes) > 1:
		return "", upgrade.BadInput("upgrade %[1]s is waiting for the nodes %[2]s; name the node that is done, as in `decant node-done %[1]s %[3]s`",
			id, awaited, status.AwaitingNodes[0])
	case node == "":
		node = status.AwaitingNodes[0]
	case !slices.Contains(status.AwaitingNodes, node):
		return "", upgrade.BadInput("upgrade %s is waiting for %s, not for %s", id, awaited, node)
	}
	return node, c.signal(ctx, id, upgrade.SignalNodeDone, signalInput{Node: node})
}

// Rebuild asks an upgrade to delete the disks of one node's brokers, which then re-replicate their data. The upgrade
// does so only once it has proof that no data will be lost. Rebuild returns an InputError if the node does not appear
// in the upgrade's status.
//
// The result is the length that Status.Rebuilds will have once the upgrade has processed the signal.
func (c *Client) Rebuild(ctx context.Context, id string, rebuild upgrade.Rebuild) (rebuilds int, err error) {
	const rebuildSeparately = "run `decant abort %[1]s`, and then `decant upgrade --nodes %[2]s --disk rebuild`"
	info, err := c.describe(ctx, id)
	if err != nil {
		return 0, err
	}
	if kind := info.GetType().GetName(); kind == upgrade.GhostsWorkflowName || kind == upgrade.HeldGhostsWorkflowName {
		return 0, upgrade.BadInput("%[1]s is a ghost removal, which cannot rebuild a node; "+rebuildSeparately, id, rebuild.Node)
	}
	status, err := c.Status(ctx, id)
	if err != nil {
		return 0, err
	}
	planIsBlocked := len(status.Nodes) == 0 && len(status.Clusters) == 0 && len(status.Blockers) > 0
	if planIsBlocked && !slices.Equal(status.Request.Nodes, []string{rebuild.Node}) {
		return 0, upgrade.BadInput("upgrade %[1]s is blocked before its start, so it cannot rebuild a node; "+rebuildSeparately, id, rebuild.Node)
	}
	var nodesInStatus []string
	for _, node := range status.Nodes {
		nodesInStatus = append(nodesInStatus, node.Name, node.NewMachine)
	}
	for _, blocker := range status.Blockers {
		if blocker.Reason == upgrade.ReasonNodeDown {
			nodesInStatus = append(nodesInStatus, blocker.Subject)
		}
	}
	if !status.Phase.Ended() && (rebuild.Node == "" || !slices.Contains(nodesInStatus, rebuild.Node)) {
		return 0, upgrade.BadInput("node %q is not part of upgrade %s, and does not block it; run `decant status %[2]s` to see the nodes",
			rebuild.Node, id)
	}
	return len(status.Rebuilds) + 1, c.signal(ctx, id, upgrade.SignalRebuild, signalInput{Node: rebuild.Node, Dead: rebuild.Dead})
}

// signalInput is the argument of every signal that this file sends.
type signalInput struct {
	Node string `json:"node,omitempty"`
	Dead bool   `json:"dead,omitempty"`
	By   string `json:"by"`
}

func (c *Client) signal(ctx context.Context, id, name string, argument signalInput) error {
	info, err := c.describe(ctx, id)
	if err != nil {
		return err
	}
	endedErr := fmt.Errorf("upgrade %s %w; see `decant status %s`", id, ErrEnded, id)
	if !isRunning(info) {
		return endedErr
	}
	argument.By = c.sender
	err = c.temporal.SignalWorkflow(ctx, id, info.GetExecution().GetRunId(), name, argument)
	if _, closed := errors.AsType[*serviceerror.NotFound](err); closed {
		return endedErr
	}
	return temporalError(err)
}
