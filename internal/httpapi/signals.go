package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// signalSender sends one signal. It returns a function that reports whether a status shows the signal's effect.
type signalSender func(ctx context.Context, c admittedCall, id string) (tookEffect func(upgrade.Status) bool, err error)

type signalInput struct {
	ID string `path:"id"`
}

// registerSignal adds the route that sends a signal. body is a value of the request body's type, or nil.
func (s *server) registerSignal(signal, summary string, body any, send signalSender) {
	register(s, route{
		name: signal, method: http.MethodPost, path: "/v1/upgrades/{id}/" + signal, summary: summary,
		body: body, bodyOptional: signal != upgrade.SignalRebuild,
		permission:   permission{verb: "create", resource: "upgrades", subresource: signal},
		successCodes: map[int]string{http.StatusOK: "The signal has taken effect", http.StatusAccepted: "The signal is recorded, but has not taken effect yet"},
	}, func(ctx context.Context, c admittedCall, in *signalInput) (*statusOutput, error) {
		if body == nil && decodeOptionalBody(c.body, &struct{}{}) != nil {
			return nil, upgrade.BadInput("%s takes no body", signal)
		}
		tookEffect, err := send(ctx, c, in.ID)
		if err != nil {
			return nil, err
		}
		telemetry.Logger(ctx, s.Logger).Info("Sent a signal.", "signal", signal, "upgrade", in.ID, "by", c.callerName)
		status, inTime, err := awaitBriefly(ctx, c, in.ID, tookEffect)
		switch {
		case !inTime:
			return newStatusOutput(http.StatusAccepted, status), err
		case !tookEffect(status):
			return nil, newProblem(http.StatusConflict, "the %s came too late for upgrade %s: %s", signal, in.ID, status.Message)
		}
		return newStatusOutput(http.StatusOK, status), nil
	})
}

func sendPause(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	return func(status upgrade.Status) bool { return status.Paused }, c.upgrades.Pause(ctx, id)
}

func sendResume(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	before, err := c.upgrades.Status(ctx, id)
	if err != nil && !errors.Is(err, starter.ErrNoWorker) {
		return nil, err
	}
	return func(status upgrade.Status) bool { return status.Resumes > before.Resumes && !status.Paused }, c.upgrades.Resume(ctx, id)
}

func sendApprove(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	before, err := c.upgrades.Status(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case before.Approved:
		return nil, newProblem(http.StatusConflict, "upgrade %s has already been approved", id)
	}
	return func(status upgrade.Status) bool { return status.Approved }, inputErrorToConflict(c.upgrades.Approve(ctx, id))
}

func sendAbort(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	return func(status upgrade.Status) bool { return status.Aborting || status.Phase == upgrade.PhaseAborted }, c.upgrades.Abort(ctx, id)
}

// doneNode is the request body of the signal node-done.
type doneNode struct {
	Node *string `json:"node,omitempty" doc:"The name of the node. Required if several nodes are awaited"`
}

func sendNodeDone(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	var body doneNode
	if err := decodeOptionalBody(c.body, &body); err != nil {
		return nil, err
	}
	// Leaving the name out means "the only awaited node". An empty name is rejected, because it probably comes from an
	// unset shell variable.
	if body.Node != nil && *body.Node == "" {
		return nil, upgrade.BadInput("node is empty: name the node, or leave it out")
	}
	node, err := c.upgrades.NodeDone(ctx, id, ptr.Deref(body.Node, ""))
	return func(status upgrade.Status) bool { return !slices.Contains(status.AwaitingNodes, node) }, inputErrorToConflict(err)
}

func sendRebuild(ctx context.Context, c admittedCall, id string) (func(upgrade.Status) bool, error) {
	var body upgrade.Rebuild
	if err := decodeOptionalBody(c.body, &body); err != nil {
		return nil, err
	}
	if body.Node == "" {
		return nil, upgrade.BadInput(`node is required, as in {"node":"old-0"}`)
	}
	expectedRebuildCount, err := c.upgrades.Rebuild(ctx, id, body)
	return func(status upgrade.Status) bool { return len(status.Rebuilds) >= expectedRebuildCount }, inputErrorToConflict(err)
}

// inputErrorToConflict turns an InputError from sending a signal into a 409, where it would otherwise become a 400.
// Such an error means that the signal is well formed, but that the upgrade is not waiting for the signal.
func inputErrorToConflict(err error) error {
	if _, isBadInput := errors.AsType[*upgrade.InputError](err); isBadInput {
		return newProblem(http.StatusConflict, "%v", err)
	}
	return err
}

// decodeOptionalBody decodes a JSON or YAML request body into target. An empty body leaves target unchanged.
func decodeOptionalBody(body []byte, target any) error {
	if err := strictyaml.Unmarshal(body, target); err != nil && !errors.Is(err, strictyaml.ErrEmpty) {
		return upgrade.BadInput("bad body: %v", err)
	}
	return nil
}
