package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"github.com/decant/decant/upgrade"
)

// Abort asks an upgrade to end safely. The request waits in Temporal if no worker runs, as a pause and a resume do.
func (c *Client) Abort(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalAbort, signalled{})
}

// Pause asks an upgrade to start nothing new. It has taken effect once the status is Paused.
func (c *Client) Pause(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalPause, signalled{})
}

// Resume ends a pause, and has a blocked order for a machine made anew. It has taken effect once the status's Resumes has grown.
func (c *Client) Resume(ctx context.Context, id string) error {
	return c.signal(ctx, id, upgrade.SignalResume, signalled{})
}

// Approve lets an upgrade go on after its canary. It is an InputError unless the upgrade awaits that, or has had it.
func (c *Client) Approve(ctx context.Context, id string) error {
	status, err := c.Status(ctx, id)
	if err != nil {
		return err
	}
	if !status.AwaitingApproval && !status.Approved && !status.Phase.Ended() {
		return upgrade.BadInput("upgrade %s is not awaiting approval (%s)", id, status.Message)
	}
	return c.signal(ctx, id, upgrade.SignalApprove, signalled{})
}

// NodeDone says that an awaited node's machine has been upgraded, and returns that node's name.
// With an empty name it means the only node that is awaited.
func (c *Client) NodeDone(ctx context.Context, id, node string) (string, error) {
	status, err := c.Status(ctx, id)
	awaited := strings.Join(status.AwaitingNodes, ", ")
	switch {
	case err != nil:
		return "", err
	case len(status.AwaitingNodes) == 0:
		return "", upgrade.BadInput("upgrade %s awaits no node (%s)", id, status.Message)
	case node == "" && len(status.AwaitingNodes) > 1:
		return "", upgrade.BadInput("upgrade %s awaits %s; say which is done", id, awaited)
	case node == "":
		node = status.AwaitingNodes[0]
	case !slices.Contains(status.AwaitingNodes, node):
		return "", upgrade.BadInput("upgrade %s awaits %s, not %s", id, awaited, node)
	}
	return node, c.signal(ctx, id, upgrade.SignalNodeDone, signalled{Node: node})
}

// Rebuild has the disks of one node's brokers dropped and refilled, once there is proof that this loses nothing. It is an
// InputError unless the status names the node. It returns how many rebuilds the status lists once this one has been taken.
func (c *Client) Rebuild(ctx context.Context, id string, rebuild upgrade.Rebuild) (taken int, err error) {
	info, err := c.describe(ctx, id)
	if err != nil {
		return 0, err
	}
	if kind := info.GetType().GetName(); kind == upgrade.GhostsWorkflowName || kind == upgrade.HeldGhostsWorkflowName {
		return 0, upgrade.BadInput("%s removes ghosts, and rebuilds nothing: abort it, and rebuild %s with a request of its own", id, rebuild.Node)
	}
	status, err := c.Status(ctx, id)
	if err != nil {
		return 0, err
	}
	if len(status.Nodes) == 0 && len(status.Clusters) == 0 && len(status.Blockers) > 0 && !slices.Equal(status.Request.Nodes, []string{rebuild.Node}) {
		return 0, upgrade.BadInput("upgrade %s has not begun, and cannot while a node is down: abort it, and rebuild %s with a request of its own", id, rebuild.Node)
	}
	var named []string
	for _, node := range status.Nodes {
		named = append(named, node.Name, node.NewMachine)
	}
	for _, blocker := range status.Blockers {
		if blocker.Reason == upgrade.ReasonNodeDown {
			named = append(named, blocker.Subject)
		}
	}
	if !status.Phase.Ended() && (rebuild.Node == "" || !slices.Contains(named, rebuild.Node)) {
		return 0, upgrade.BadInput("%q is neither a node of upgrade %s nor one that it waits for; `decant status %[2]s` names them", rebuild.Node, id)
	}
	return len(status.Rebuilds) + 1, c.signal(ctx, id, upgrade.SignalRebuild, signalled{Node: rebuild.Node, Dead: rebuild.Dead})
}

// signalled is the argument of any signal.
type signalled struct {
	Node string `json:"node,omitempty"`
	Dead bool   `json:"dead,omitempty"`
	By   string `json:"by"`
}

func (c *Client) signal(ctx context.Context, id, name string, argument signalled) error {
	info, err := c.describe(ctx, id)
	if err != nil {
		return err
	}
	ended := fmt.Errorf("upgrade %s %w; see `decant status %s`", id, ErrEnded, id)
	if info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return ended
	}
	argument.By = c.by
	err = c.temporal.SignalWorkflow(ctx, id, info.GetExecution().GetRunId(), name, argument)
	if _, closed := errors.AsType[*serviceerror.NotFound](err); closed {
		return ended
	}
	return temporalError(err)
}
