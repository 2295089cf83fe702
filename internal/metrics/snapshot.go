package metrics

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// These limit the load that one snapshot puts on Temporal, and how stale its figures can be.
const (
	maxListed            = 500
	maxQueried           = 100
	maxConcurrentQueries = 8
	snapshotTimeout      = 30 * time.Second
)

// Source is the part of the starter client from which snapshots are read.
type Source interface {
	CheckWorker(ctx context.Context) error
	// List returns the open upgrades first.
	List(ctx context.Context, limit int) ([]upgrade.Summary, error)
	Status(ctx context.Context, id string) (upgrade.Status, error)
}

// snapshot is the state of the upgrades, as read from Temporal at one time.
type snapshot struct {
	// reached is true if Temporal answered, and listed if it also listed the upgrades.
	reached, listed bool
	workerPolling   bool
	phases          map[upgrade.Phase]int
	// open has the statuses of the upgrades that have not ended. unread counts the open upgrades whose status could not
	// be read.
	open   []upgrade.Status
	unread int
	// hooksLostAt has the time of the hold-lost alarm for each failed or aborted upgrade that raised it.
	hooksLostAt []time.Time
}

// takeSnapshot reads the upgrades. After an error, it returns what it could read together with the first error.
func takeSnapshot(ctx context.Context, source Source) (s snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	workerErr := source.CheckWorker(ctx)
	if workerErr != nil && !errors.Is(workerErr, starter.ErrNoWorker) {
		return s, workerErr
	}
	s.reached, s.workerPolling = true, workerErr == nil
	listed, err := source.List(ctx, maxListed)
	if err != nil {
		return s, err
	}
	listed = slices.DeleteFunc(listed, func(summary upgrade.Summary) bool { return summary.Kind == upgrade.KindCleanup })
	s.listed, s.phases = true, map[upgrade.Phase]int{}

	statuses := make([]*upgrade.Status, len(listed))
	var queries errgroup.Group
	queries.SetLimit(maxConcurrentQueries)
	for i, summary := range listed[:min(len(listed), maxQueried)] {
		if s.workerPolling && !summary.Phase.Ended() { // only a worker can answer a query
			queries.Go(func() error {
				status, err := source.Status(ctx, summary.ID)
				if err == nil {
					statuses[i] = &status
				}
				return err
			})
		}
	}
	err = queries.Wait()
	for i, summary := range listed {
		s.add(summary, statuses[i])
	}
	return s, cmp.Or(workerErr, err)
}

// add counts one upgrade. It prefers the status, if there is one, because Temporal's listing lags behind.
func (s *snapshot) add(summary upgrade.Summary, status *upgrade.Status) {
	if status != nil {
		summary = status.Summary()
	}
	s.phases[summary.Phase]++
	switch ended := summary.Phase.Ended(); {
	case !ended && status == nil:
		s.unread++
	case !ended:
		s.open = append(s.open, *status)
	case summary.Phase != upgrade.PhaseSucceeded && !summary.HoldLostAt.IsZero():
		s.hooksLostAt = append(s.hooksLostAt, summary.HoldLostAt)
	}
}
