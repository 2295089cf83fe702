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

// RedpandaOutsideClient simulates an outside producer, since the Redpanda simulator stores no records. Each pass begins
// one write to each partition. The write succeeds once the partition accepts writes and the leader is reachable at its
// advertised address.
type RedpandaOutsideClient struct {
	simulator *redpanda.Simulator
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
	retries   time.Duration

	mu      sync.Mutex
	writes  Writes
	pending map[string][]time.Time // by partition: the start times of the writes that are being retried, oldest first
	checker *checker
}

// NewRedpandaOutsideClient returns a client that retries each write for the duration retries.
func NewRedpandaOutsideClient(simulator *redpanda.Simulator, dial func(context.Context, string, string) (net.Conn, error), retries time.Duration) *RedpandaOutsideClient {
	return &RedpandaOutsideClient{simulator: simulator, dial: dial, retries: retries, pending: map[string][]time.Time{}, checker: newChecker()}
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
	outcomes, leaders := map[string]error{}, map[int]error{}
	for _, group := range r.simulator.RaftGroups() {
		switch _, tried := leaders[group.Leader]; {
		case !strings.HasPrefix(group.Partition, "kafka/"): // an internal Raft group
		case !group.Writable:
			outcomes[group.Partition] = errors.New("the partition does not accept writes")
		case !tried:
			leaders[group.Leader] = r.simulator.CheckOutsideAddress(ctx, group.Leader, r.dial)
			fallthrough
		default:
			outcomes[group.Partition] = leaders[group.Leader]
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
			case now.Sub(began) >= r.retries:
				r.writes.Failed++
				r.checker.recordUnreachable(partition, r.retries, err)
			default:
				pending[partition] = append(pending[partition], began)
			}
		}
	}
	r.pending = pending
}

func (r *RedpandaOutsideClient) results(ctx context.Context) (writes Writes, violations []Violation, err error) {
	r.write(ctx)
	asked := time.Now()
	err = wait.PollUntilContextCancel(ctx, observeInterval, true, func(context.Context) (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		writes, violations = r.writes, r.checker.report().Violations
		return !slices.ContainsFunc(slices.Collect(maps.Values(r.pending)), func(began []time.Time) bool { return began[0].Before(asked) }), nil
	})
	return writes, violations, err
}
