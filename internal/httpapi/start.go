package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

type planOutput struct {
	Blocked bool `header:"Decant-Blocked" doc:"Whether the plan has blockers"`
	Body    upgrade.Plan
}

func (s *server) plan(ctx context.Context, c admittedCall, _ *struct{}) (*planOutput, error) {
	request, err := upgrade.ParseRequest(c.body)
	if err != nil {
		return nil, err
	}
	plan, err := s.planWithLimit(ctx, request)
	return &planOutput{Blocked: plan.Blocked(), Body: plan}, err
}

func (s *server) planWithLimit(ctx context.Context, request upgrade.Request) (upgrade.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	if err := s.planSlots.Acquire(ctx, 1); err != nil {
		return upgrade.Plan{}, fmt.Errorf("waiting for other plans to finish: %w", err)
	}
	defer s.planSlots.Release(1)
	return s.Plan(ctx, request)
}

type startInput struct {
	Key string `header:"Idempotency-Key" maxLength:"255" doc:"A retry with the same key returns the upgrade that the first call started"`
}

func (s *server) start(ctx context.Context, c admittedCall, in *startInput) (*statusOutput, error) {
	keys := c.header.Values(idempotencyKeyHeader)
	if len(keys) > 1 || len(keys) == 1 && (in.Key == "" || len(in.Key) > maxIdempotencyKeyLength) {
		return nil, upgrade.BadInput("give one %s of 1 to %d characters, or none", idempotencyKeyHeader, maxIdempotencyKeyLength)
	}
	request, err := upgrade.ParseRequest(c.body)
	if err != nil {
		return nil, err
	}
	id := starter.NewID(time.Now())
	if in.Key != "" {
		id = starter.KeyedID(in.Key)
	}
	started, err := s.startOnce(ctx, c, id, request)
	if err != nil {
		return nil, err
	}
	telemetry.Keep(ctx, telemetry.UpgradeKey.String(id))
	if !started {
		status, _, err := awaitBriefly(ctx, c, id, func(upgrade.Status) bool { return true })
		status.Request = request
		return newStatusOutput(http.StatusOK, status), err
	}
	telemetry.Logger(ctx, s.Logger).Info("Started an upgrade.", "upgrade", id, "by", c.callerName)
	now := time.Now().UTC()
	return newStatusOutput(http.StatusCreated, upgrade.Status{
		ID: id, Phase: upgrade.PhaseRunning, Message: "starting", Request: request, StartedAt: now, TraceID: telemetry.TraceID(ctx), Nodes: []upgrade.Task{},
		Actions: []upgrade.Action{{Action: upgrade.ActionStart, By: c.callerName, At: now}},
	}), nil
}

// startOnce starts the upgrade, unless an earlier call with the same id has started it. It looks for the earlier call
// before it plans, because that call's upgrade may already have replaced the nodes that the request names.
func (s *server) startOnce(ctx context.Context, c admittedCall, id string, request upgrade.Request) (started bool, err error) {
	if alreadyStarted, err := c.upgrades.Started(ctx, id, request); alreadyStarted || err != nil {
		return false, err
	}
	if refusal := s.checkCanStart(ctx, request); refusal != nil {
		// The conflicting upgrade may be the requested upgrade itself, started by a concurrent retry of this call.
		if alreadyStarted, err := c.upgrades.Started(ctx, id, request); alreadyStarted || err != nil {
			return false, err
		}
		return false, refusal
	}
	return c.upgrades.StartOnce(ctx, id, request)
}

// checkCanStart rejects a request on which the workflow would fail at once: the request cannot be planned, or another
// upgrade is in progress. Any other blocker only makes the workflow wait.
func (s *server) checkCanStart(ctx context.Context, request upgrade.Request) error {
	plan, err := s.planWithLimit(ctx, request)
	if err != nil || request.DryRun || request.Trigger != "" {
		return err
	}
	if blocker, found := lists.Find(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonInProgress }); found {
		return newProblem(http.StatusConflict, "%s. %s", blocker, blocker.Fix).withUpgrade(blocker.Upgrade)
	}
	return nil
}
