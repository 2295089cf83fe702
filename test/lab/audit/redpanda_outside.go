package audit

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab/redpanda"
)

// RedpandaOutsideClient simulates a producer outside Kubernetes. A real producer would not work, because the Redpanda
// simulator stores no records. At a fixed interval, the client begins one simulated write to each partition. A write
// succeeds once the partition accepts writes and its leader is reachable at the advertised address.
type RedpandaOutsideClient struct {
	simulator    *redpanda.Simulator
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	retryTimeout time.Duration

	mu      sync.Mutex
	writes  Writes
	pending map[string][]time.Time // by partition: the start times of the writes that are being retried, oldest first
	checker *ruleChecker
}

// NewRedpandaOutsideClient returns a client that retries each write until retryTimeout has passed.
func NewRedpandaOutsideClient(simulator *redpanda.Simulator, dial func(context.Context, string, string) (net.Conn, error),
	retryTimeout time.Duration) *RedpandaOutsideClient {
	return &RedpandaOutsideClient{simulator: simulator, dial: dial, retryTimeout: retryTimeout, pending: map[string][]time.Time{}, checker: newRuleChecker()}
}

// Start implements OutsideClient.
func (r *RedpandaOutsideClient) Start(ctx context.Context) error {
	var lastErr error
	err := wait.PollUntilContextCancel(ctx, observeInterval, true, func(ctx context.Context) (bool, error) {
		lastErr = errors.Join(slices.Collect(maps.Values(r.probePartitions(ctx)))...)
		return lastErr == nil, nil
	})
	return errors.Join(err, lastErr)
}

// Run implements OutsideClient.
func (r *RedpandaOutsideClient) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, r.write, observeInterval)
}

// probePartitions returns, for each partition, the error that a write would get now, or nil if it would succeed.
func (r *RedpandaOutsideClient) probePartitions(ctx context.Context) map[string]error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	outcomes, errByLeader := map[string]error{}, map[int]error{}
	for _, group := range r.simulator.RaftGroups() {
		switch _, tried := errByLeader[group.Leader]; {
		case !strings.HasPrefix(group.Partition, "kafka/"): // an internal Raft group
		case !group.Writable:
			outcomes[group.Partition] = errors.New("the partition does not accept writes")
		case !tried:
			errByLeader[group.Leader] = r.simulator.CheckOutsideAddress(ctx, group.Leader, r.dial)
			fallthrough
		default:
			outcomes[group.Partition] = errByLeader[group.Leader]
		}
	}
	return outcomes
}

func (r *RedpandaOutsideClient) write(ctx context.Context) {
	now := time.Now()
	outcomes := r.probePartitions(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := map[string][]time.Time{}
	for partition, err := range outcomes {
		for _, began := range append(r.pending[partition], now) {
			switch {
			case err == nil:
				r.writes.Acked++
			case now.Sub(began) >= r.retryTimeout:
				r.writes.Failed++
				r.checker.recordUnreachable(partition, r.retryTimeout, err)
			default:
				pending[partition] = append(pending[partition], began)
			}
		}
	}
	r.pending = pending
}

func (r *RedpandaOutsideClient) results(ctx context.Context) (writes Writes, violations []Violation, err error) {
	r.write(ctx)
	calledAt := time.Now()
	err = wait.PollUntilContextCancel(ctx, observeInterval, true, func(context.Context) (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		writes, violations = r.writes, r.checker.report().Violations
		return !slices.ContainsFunc(slices.Collect(maps.Values(r.pending)), func(began []time.Time) bool { return began[0].Before(calledAt) }), nil
	})
	return writes, violations, err
}
