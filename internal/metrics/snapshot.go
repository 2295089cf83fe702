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

// These bound what one survey costs Temporal, and how old its figures can get.
const (
	maxListed            = 500
	maxQueried           = 100
	maxConcurrentQueries = 8
	snapshotTimeout      = 30 * time.Second
)

// Source is what the gauges need of Temporal.
type Source interface {
	CheckWorker(ctx context.Context) error
	// List puts the open upgrades first.
	List(ctx context.Context, limit int) ([]upgrade.Summary, error)
	Status(ctx context.Context, id string) (upgrade.Status, error)
}

// snapshot is what one reading of Temporal found.
type snapshot struct {
	// reached and listed say how far it got.
	reached, listed bool
	workerPolling   bool
	phases          map[upgrade.Phase]int
	// open are the statuses of the upgrades that have not ended, and unread counts those that gave none.
	open   []upgrade.Status
	unread int
	// hooksLostAt has the times of that alarm in the upgrades that have ended unfinished.
	hooksLostAt []time.Time
}

// takeSnapshot returns whatever it could learn, beside the first error.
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
		if s.workerPolling && !summary.Phase.Ended() { // only a worker can answer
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

// add prefers the status, if there is one, since the listing lags.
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
