package activities

import (
	"context"
	"sync"
	"time"

	"github.com/decant/decant/internal/system"
)

// endChecksPerPoll is how often, in one poll interval, Decant looks for the end of a move that is about to end.
const endChecksPerPoll = 20

// watchingMoveEnds returns a wait that also unthrottles each replica as soon as its move ends during the pause. It does
// that beside the pause's other work, which may itself be waiting for such a replica.
func (s session) watchingMoveEnds(wait waitError) waitError {
	watcher, isWatcher := s.Cluster.(system.MoveEndWatcher)
	if !isWatcher {
		return wait
	}
	otherWork, interval := wait.duringPause, max(shortestPause, s.a.PollInterval/endChecksPerPoll)
	wait.duringPause = func(ctx context.Context, until time.Time) {
		var group sync.WaitGroup
		defer group.Wait()
		if otherWork != nil {
			group.Go(func() { otherWork(ctx, until) })
		}
		for unthrottleEndedMoves(ctx, watcher) && s.a.Clock.Now().Add(interval).Before(until) {
			select {
			case <-s.a.Clock.After(interval):
			case <-ctx.Done():
				return
			}
		}
	}
	return wait
}

// unthrottleEndedMoves reports whether to look again. An error only ends the watching until the next poll.
func unthrottleEndedMoves(ctx context.Context, watcher system.MoveEndWatcher) bool {
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	mayEndMore, err := watcher.UnthrottleEndedMoves(ctx)
	return mayEndMore && err == nil
}
