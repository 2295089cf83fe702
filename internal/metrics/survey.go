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
	mostListed    = 500
	mostAsked     = 100
	askedAtOnce   = 8
	surveyTimeout = 30 * time.Second
)

// Source is what the gauges need of Temporal.
type Source interface {
	CheckWorker(ctx context.Context) error
	// List puts the open upgrades first.
	List(ctx context.Context, limit int) ([]upgrade.Summary, error)
	Status(ctx context.Context, id string) (upgrade.Status, error)
}

// survey is what one reading of Temporal found.
type survey struct {
	// reached and listed say how far it got.
	reached, listed bool
	polling         bool
	phases          map[upgrade.Phase]int
	// open are the statuses of the upgrades that have not ended, and unread counts those that gave none.
	open   []upgrade.Status
	unread int
	// holdsLost has the times of that alarm in the upgrades that have ended unfinished.
	holdsLost []time.Time
}

// takeSurvey returns whatever it could learn, beside the first error.
func takeSurvey(ctx context.Context, source Source) (s survey, err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	noWorker := source.CheckWorker(ctx)
	if noWorker != nil && !errors.Is(noWorker, starter.ErrNoWorker) {
		return s, noWorker
	}
	s.reached, s.polling = true, noWorker == nil
	listed, err := source.List(ctx, mostListed)
	if err != nil {
		return s, err
	}
	listed = slices.DeleteFunc(listed, func(summary upgrade.Summary) bool { return summary.Kind == upgrade.KindCleanup })
	s.listed, s.phases = true, map[upgrade.Phase]int{}

	statuses := make([]*upgrade.Status, len(listed))
	var asking errgroup.Group
	asking.SetLimit(askedAtOnce)
	for i, summary := range listed[:min(len(listed), mostAsked)] {
		if s.polling && !summary.Phase.Ended() { // only a worker can answer
			asking.Go(func() error {
				status, err := source.Status(ctx, summary.ID)
				if err == nil {
					statuses[i] = &status
				}
				return err
			})
		}
	}
	err = asking.Wait()
	for i, summary := range listed {
		s.add(summary, statuses[i])
	}
	return s, cmp.Or(noWorker, err)
}

// add prefers the status, if there is one, since the listing lags.
func (s *survey) add(summary upgrade.Summary, status *upgrade.Status) {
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
		s.holdsLost = append(s.holdsLost, summary.HoldLostAt)
	}
}
