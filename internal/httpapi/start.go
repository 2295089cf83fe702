package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

type planOutput struct {
	Blocked bool `header:"Decant-Blocked" doc:"Whether the plan has blockers"`
	Body    upgrade.Plan
}

func (s *server) plan(ctx context.Context, c call, _ *struct{}) (*planOutput, error) {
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
		return upgrade.Plan{}, fmt.Errorf("waiting behind other plans: %w", err)
	}
	defer s.planSlots.Release(1)
	return s.Plan(ctx, request)
}

type startInput struct {
	Key string `header:"Idempotency-Key" maxLength:"255" doc:"Makes a retry return the upgrade that the first try started"`
}

func (s *server) start(ctx context.Context, c call, in *startInput) (*statusOutput, error) {
	if given := c.header.Values(idempotencyKeyHeader); len(given) > 1 || len(given) == 1 && (in.Key == "" || len(in.Key) > maxIdempotencyKeyLength) {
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
		status, _, err := awaitBriefly(ctx, c.upgrades, id, func(upgrade.Status) bool { return true })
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

// startOnce looks for an earlier try before it judges the request, since by now that may have replaced the nodes.
func (s *server) startOnce(ctx context.Context, c call, id string, request upgrade.Request) (started bool, err error) {
	if earlier, err := c.upgrades.Started(ctx, id, request); earlier || err != nil {
		return false, err
	}
	if refusal := s.checkCanStart(ctx, request); refusal != nil {
		// What is in the way may be a try that overtook this one.
		if earlier, err := c.upgrades.Started(ctx, id, request); earlier || err != nil {
			return false, err
		}
		return false, refusal
	}
	return c.upgrades.StartOnce(ctx, id, request)
}

// checkCanStart refuses what the workflow would fail on at once. Other blockers are for it to wait out.
func (s *server) checkCanStart(ctx context.Context, request upgrade.Request) error {
	plan, err := s.planWithLimit(ctx, request)
	if err != nil || request.DryRun || request.Trigger != "" {
		return err
	}
	for _, blocker := range plan.Blockers {
		if blocker.Reason == upgrade.ReasonInProgress {
			return newProblem(http.StatusConflict, "%s. %s", blocker, blocker.Fix).withUpgrade(blocker.Upgrade)
		}
	}
	return nil
}
