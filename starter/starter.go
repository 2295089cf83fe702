// Package starter is the Go client of Decant. It starts upgrades, reads their status and sends them signals. It talks
// only to Temporal, and never to Kubernetes or the brokers.
package starter

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/internal/temporalclient"
	"github.com/decant/decant/upgrade"
)

const (
	callTimeout = 10 * time.Second
	// maxPollerAge is how recently a worker must have polled the task queue to count as running. A limit is needed
	// because Temporal keeps listing a dead worker for minutes. It is longer than one of Temporal's long polls, so an
	// idle worker still counts.
	maxPollerAge = 90 * time.Second
)

// ErrNoWorker means that Temporal is reachable, but that no worker is running.
var ErrNoWorker = errors.New("no worker is polling task queue " + upgrade.TaskQueue +
	"; check that `decant worker` runs with the same TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE")

// ErrNotFound means that no upgrade has the given id. Test for it with errors.Is.
var ErrNotFound = errors.New("no such upgrade")

// ErrEnded means that a signal was not sent because the upgrade has ended. Test for it with errors.Is.
var ErrEnded = errors.New("has already ended")

// RunningError means that an upgrade with the id is already running.
type RunningError struct{ ID string }

func (e *RunningError) Error() string {
	return fmt.Sprintf("upgrade %s is already running; follow it with `decant watch %s`", e.ID, e.ID)
}

// Dial connects to the Temporal server that the TEMPORAL_* variables name. The files of a client certificate are read
// again for each connection, so the certificate can be rotated.
func Dial(ctx context.Context, logger *slog.Logger) (client.Client, error) {
	options, err := clientOptions(ctx, logger)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	temporal, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("cannot reach Temporal at %s; check TEMPORAL_ADDRESS and its TLS settings, or use --local: %w", options.HostPort, err)
	}
	return temporal, nil
}

// DialLazily is like Dial, but the client connects only when it is first used, so that a process can start while
// Temporal is down.
func DialLazily(ctx context.Context, logger *slog.Logger, metrics client.MetricsHandler) (client.Client, error) {
	options, err := clientOptions(ctx, logger)
	if err != nil {
		return nil, err
	}
	options.MetricsHandler = metrics
	return client.NewLazyClient(options)
}

func clientOptions(ctx context.Context, logger *slog.Logger) (client.Options, error) {
	settings, err := temporalclient.Load(logger)
	if err != nil {
		return client.Options{}, err
	}
	options := settings.Options
	options.Interceptors = tracing.ClientInterceptors(ctx)
	return options, nil
}

// Client starts, observes and controls upgrades.
type Client struct {
	temporal client.Client
	sender   string
}

// New wraps a Temporal client. The caller remains responsible for closing that client.
func New(temporal client.Client) *Client { return &Client{temporal: temporal} }

// As returns a client that records name as the sender of its starts and signals. Temporal does not verify the name.
func (c *Client) As(name string) *Client { return &Client{temporal: c.temporal, sender: name} }

// NewID returns a new upgrade id. The ids sort by time.
func NewID(now time.Time) string {
	return "upgrade-" + now.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
}

// CheckWorker returns ErrNoWorker unless a worker has polled the task queue recently.
func (c *Client) CheckWorker(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	queue, err := c.temporal.DescribeTaskQueue(ctx, upgrade.TaskQueue, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return temporalError(err)
	}
	isRecent := func(p *taskqueuepb.PollerInfo) bool { return time.Since(p.GetLastAccessTime().AsTime()) < maxPollerAge }
	if !slices.ContainsFunc(queue.GetPollers(), isRecent) {
		return ErrNoWorker
	}
	return nil
}

// Start starts an upgrade and does not wait for it. It succeeds even if no worker is running; see CheckWorker.
func (c *Client) Start(ctx context.Context, id string, request upgrade.Request) error {
	if err := request.Validate(); err != nil {
		return err
	}
	return c.start(ctx, c.startOptions(id, "Upgrade "+request.Targets()), upgrade.WorkflowName, request)
}

// StartCleanup starts a workflow that undoes what a run left behind, and returns the id of that workflow.
func (c *Client) StartCleanup(ctx context.Context, run upgrade.Run) (string, error) {
	id := run.Upgrade + ".cleanup"
	return id, c.start(ctx, c.startOptions(id, "Clean up after "+run.Upgrade), upgrade.CleanupWorkflowName, run)
}

func (c *Client) startOptions(id, summary string) client.StartWorkflowOptions {
	return client.StartWorkflowOptions{
		ID: id, TaskQueue: upgrade.TaskQueue, StaticSummary: fmt.Sprintf("%.200s", summary),
		WorkflowExecutionErrorWhenAlreadyStarted: true, Memo: map[string]any{upgrade.MemoStartedBy: c.sender},
	}
}

func (c *Client) start(ctx context.Context, options client.StartWorkflowOptions, workflow string, input any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.temporal.ExecuteWorkflow(ctx, options, workflow, input)
	if _, idInUse := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); idInUse {
		return &RunningError{ID: options.ID}
	}
	return temporalError(err)
}

func temporalError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the call to Temporal failed; check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE: %w", err)
}

// memoDigest is the memo field that has a digest of the request. StartOnce uses the digest to recognize a repeated
// request.
const memoDigest = "requestDigest"

// ReusedError means that the id belongs to an upgrade that was started with a different request.
type ReusedError struct{ ID string }

func (e *ReusedError) Error() string {
	return fmt.Sprintf("upgrade %s already exists, and was started with a different request", e.ID)
}

// KeyedID returns the upgrade id for an idempotency key. The id is a hash, so it does not reveal the key.
func KeyedID(key string) string {
	return fmt.Sprintf("upgrade-%.12x", sha256.Sum256([]byte(key)))
}

// StartOnce starts an upgrade, unless Temporal already has a running or ended workflow with the id. If such a workflow
// exists, started is false. The error is then nil if that workflow had the same request, and otherwise a ReusedError.
func (c *Client) StartOnce(ctx context.Context, id string, request upgrade.Request) (started bool, err error) {
	if err := request.Validate(); err != nil {
		return false, err
	}
	options := c.startOptions(id, "Upgrade "+request.Targets())
	options.WorkflowIDReusePolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
	options.Memo[memoDigest] = digestOf(request)
	err = c.start(ctx, options, upgrade.WorkflowName, request)
	if _, idInUse := errors.AsType[*RunningError](err); !idInUse {
		return err == nil, err
	}
	same, err := c.Started(ctx, id, request)
	if err == nil && !same {
		err = &ReusedError{ID: id} // the id belongs to a workflow that is not an upgrade
	}
	return false, err
}

// Started reports whether StartOnce has started this request under the id. It returns a ReusedError if the id belongs
// to a different request.
func (c *Client) Started(ctx context.Context, id string, request upgrade.Request) (bool, error) {
	info, err := c.describeIfExists(ctx, id)
	if err != nil || info == nil {
		return false, err
	}
	var digest string
	memo := info.GetMemo().GetFields()[memoDigest]
	if memo == nil || converter.GetDefaultDataConverter().FromPayload(memo, &digest) != nil || digest != digestOf(request) {
		return false, &ReusedError{ID: id}
	}
	return true, nil
}

// digestOf hashes a request. The digest does not depend on formatting, or on whether defaults are spelled out.
func digestOf(request upgrade.Request) string {
	if request.Throttle == upgrade.ThrottleAuto {
		request.Throttle = 0 // stored digests have no throttle if the request had none
	}
	canonical, _ := json.Marshal(request.WithDefaults()) // a Request always marshals
	return fmt.Sprintf("%x", sha256.Sum256(canonical))
}
