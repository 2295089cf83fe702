package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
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
	plan, err := s.planWithLimits(ctx, request)
	return &planOutput{Blocked: plan.Blocked(), Body: plan}, err
}

// planWithLimits makes a plan within planTimeout. It first waits until fewer than maxConcurrentPlans plans are being
// made.
func (s *server) planWithLimits(ctx context.Context, request upgrade.Request) (upgrade.Plan, error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	if err := s.concurrentPlans.Acquire(ctx, 1); err != nil {
		return upgrade.Plan{}, fmt.Errorf("waiting for other plans to finish: %w", err)
	}
	defer s.concurrentPlans.Release(1)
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
	telemetry.MarkForExport(ctx, telemetry.UpgradeKey.String(id))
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

// startOnce starts the upgrade, unless an earlier call with the same id has started it. It looks for that earlier
// upgrade before checkCanStart makes a plan. The plan could fail, because the earlier upgrade may already have replaced
// the nodes that the request names.
func (s *server) startOnce(ctx context.Context, c admittedCall, id string, request upgrade.Request) (started bool, err error) {
	if alreadyStarted, err := c.upgrades.Started(ctx, id, request); alreadyStarted || err != nil {
		return false, err
	}
	if refusal := s.checkCanStart(ctx, request); refusal != nil {
		// Look again. The refusal may be that an upgrade is in progress, and that upgrade may be the requested one,
		// which a concurrent retry of this call has just started.
		if alreadyStarted, err := c.upgrades.Started(ctx, id, request); alreadyStarted || err != nil {
			return false, err
		}
		return false, refusal
	}
	return c.upgrades.StartOnce(ctx, id, request)
}

// checkCanStart returns an error if the workflow would fail at once, because the request cannot be planned or because
// another upgrade is in progress. It accepts every other blocker, because the workflow waits for those to clear.
func (s *server) checkCanStart(ctx context.Context, request upgrade.Request) error {
	plan, err := s.planWithLimits(ctx, request)
	if err != nil || request.DryRun || request.Trigger != "" {
		return err
	}
	if blocker, found := lists.Find(plan.Blockers, func(b upgrade.Blocker) bool { return b.Reason == upgrade.ReasonInProgress }); found {
		return newProblem(http.StatusConflict, "%s. %s", blocker, blocker.Fix).withUpgrade(blocker.Upgrade)
	}
	return nil
}

const (
	// briefWaitTimeout is how long a call that has sent a signal, or repeated a start, waits for the upgrade's status.
	briefWaitTimeout = 3 * time.Second
	// maxNodesInHeader limits the node names in the header Decant-Awaiting-Nodes, because proxies reject large headers.
	maxNodesInHeader = 10
)

// statusOutput is a response with an upgrade's status. Its headers repeat the fields that a CI pipeline acts on, so
// that a script needs no JSON parser.
type statusOutput struct {
	Status   int
	Location string        `header:"Location" doc:"The upgrade's path"`
	Phase    upgrade.Phase `header:"Decant-Phase"`
	Awaiting string        `header:"Decant-Awaiting-Nodes" doc:"The first ten awaited nodes, with spaces between them"`
	State    string        `header:"Decant-State" doc:"Pass this as ?after= to wait for the next change"`
	Body     upgrade.Status
}

func newStatusOutput(code int, status upgrade.Status) *statusOutput {
	return &statusOutput{
		Status: code, Location: "/v1/upgrades/" + url.PathEscape(status.ID), Phase: status.Phase, State: stateDigest(status), Body: status,
		Awaiting: strings.Join(status.AwaitingNodes[:min(len(status.AwaitingNodes), maxNodesInHeader)], " "),
	}
}

// stateDigest hashes the parts of a status that a pipeline may act on. It leaves out steps, progress and messages,
// which change all the time.
func stateDigest(status upgrade.Status) string {
	blockers := lists.Map(status.Blockers, func(b upgrade.Blocker) string { return string(b.Reason) + " " + b.Subject })
	slices.Sort(blockers)
	state := sha256.Sum256(fmt.Appendln(nil, status.Phase, status.AwaitingNodes, status.AwaitingApproval, status.Aborting,
		slices.Compact(blockers), len(status.Alarms), status.Summary().NodesDone))
	return hex.EncodeToString(state[:8])
}

type statusInput struct {
	ID    string `path:"id"`
	Wait  string `query:"wait" example:"60s" doc:"How long to wait for a change, with its unit. More than 5m counts as 5m"`
	After string `query:"after" doc:"The Decant-State of the previous response. The wait ends once the state differs from it"`
}

func (s *server) status(ctx context.Context, c admittedCall, in *statusInput) (*statusOutput, error) {
	wait, err := upgrade.ParseDuration(cmp.Or(in.Wait, "0s"))
	switch {
	case err != nil:
		return nil, upgrade.BadInput("wait: %v", err)
	case in.After != "" && in.Wait == "":
		return nil, upgrade.BadInput("?after= requires ?wait=, such as wait=60s")
	case wait == 0:
		status, err := c.upgrades.Status(ctx, in.ID)
		return newStatusOutput(http.StatusOK, status), err
	}
	release, err := s.longPolls.acquire(c.callerName)
	if err != nil {
		return nil, err
	}
	defer release()
	status, err := longPoll(ctx, c.upgrades, in.ID, in.After, min(time.Duration(wait), maxLongPollWait))
	return newStatusOutput(http.StatusOK, status), err
}

// longPoll waits until the stateDigest of the status differs from previousDigest, the upgrade ends, or the wait is
// over.
//
// If previousDigest is empty, longPoll compares with the first status that it reads. But if that status has an awaited
// node or awaits approval, longPoll returns at once, because the caller must act.
func longPoll(ctx context.Context, upgrades *starter.Client, id, previousDigest string, wait time.Duration) (upgrade.Status, error) {
	waitCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	last, readErr := upgrades.Status(ctx, id) // without waitCtx, so that even a very short wait returns a status
	if previousDigest == "" && len(last.AwaitingNodes) == 0 && !last.AwaitingApproval {
		previousDigest = stateDigest(last)
	}
	if readErr != nil || last.Phase.Ended() || stateDigest(last) != previousDigest {
		return last, readErr
	}
	_, err := upgrades.Await(waitCtx, id, func(status upgrade.Status) bool {
		last, readErr = status, nil
		return stateDigest(status) != previousDigest
	}, func(err error) { readErr = err })
	if errors.Is(err, starter.ErrNotFound) {
		return last, err
	}
	return last, readErr
}

// awaitBriefly waits for up to briefWaitTimeout, until isReached returns true or the upgrade ends. inTime is true if
// either happened. If no worker answers, the returned status has only the phase and the start time, which Temporal
// knows without a worker.
func awaitBriefly(
	ctx context.Context, c admittedCall, id string, isReached func(upgrade.Status) bool,
) (last upgrade.Status, inTime bool, err error) {
	waitCtx, cancel := context.WithTimeout(ctx, briefWaitTimeout)
	defer cancel()
	_, err = c.upgrades.Await(waitCtx, id, func(status upgrade.Status) bool {
		last = status
		return isReached(status)
	}, func(error) {})
	if last.ID != "" {
		return last, err == nil, nil
	}
	summary, err := c.upgrades.Summary(ctx, id)
	return upgrade.Status{
		ID: id, Phase: summary.Phase, StartedAt: summary.StartedAt, Nodes: []upgrade.Task{},
		Message: "no worker answered in time, so only the phase is known",
	}, false, err
}

type listInput struct {
	Limit     pageSize `query:"limit"`
	PageToken string   `query:"pageToken" doc:"The nextPageToken of the previous page"`
}

// pageSize is the query parameter "limit". It is a string, and not an int, so that the error message for a bad value
// comes from server.list and not from the library huma.
type pageSize string

type listOutput struct {
	Body starter.Page
}

func (s *server) list(ctx context.Context, c admittedCall, in *listInput) (*listOutput, error) {
	size, err := strconv.Atoi(cmp.Or(string(in.Limit), strconv.Itoa(defaultPageSize)))
	if err != nil || size < 1 || size > maxPageSize {
		return nil, upgrade.BadInput("limit: %q is not a number from 1 to %d", in.Limit, maxPageSize)
	}
	page, err := c.upgrades.ListPage(ctx, size, in.PageToken)
	return &listOutput{Body: page}, err
}
