package audit

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// CatchUpChecker is the auditor's window on a quorum. It may be called concurrently.
type CatchUpChecker interface {
	// CaughtUp reports whether the pod's member is a voter that has been level with the leader after the given time.
	CaughtUp(ctx context.Context, pod string, since time.Time) bool
}

// Quorum judges the voters of KRaft or ZooKeeper. It is told of each start and stop, so it misses no dip.
type Quorum struct {
	catchUp CatchUpChecker
	dynamic bool

	mu      sync.Mutex
	started bool
	voters  map[string]*voter // by pod; the keys never change
	checker *checker
}

type voter struct {
	disk    Disk // its latest
	running bool
	// emptySince is when it started on a blank disk, and zero once it has caught up.
	emptySince time.Time
}

// NewQuorum judges the members in the given pods. In a dynamic quorum, one that returns blank has no vote at first.
func NewQuorum(pods []string, catchUp CatchUpChecker, dynamic bool) *Quorum {
	q := &Quorum{catchUp: catchUp, dynamic: dynamic, voters: map[string]*voter{}, checker: newChecker()}
	for _, pod := range pods {
		q.voters[pod] = &voter{}
	}
	return q
}

// isVoter reports whether the pod is one of the voters. A nil Quorum has none.
func (q *Quorum) isVoter(pod string) bool { return q != nil && q.voters[pod] != nil }

// Start starts the judging. It fails until every voter runs and has caught up.
func (q *Quorum) Start(ctx context.Context) error {
	q.Refresh(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	if unavailable := q.unavailableVoters("", true); len(unavailable) > 0 {
		return fmt.Errorf("the quorum has not formed: %s", strings.Join(unavailable, ", "))
	}
	q.started = true
	return nil
}

// beforePodStart must come before the voter writes anything to the disk.
func (q *Quorum) beforePodStart(disk Disk) {
	entries, _ := os.ReadDir(disk.Folder) // a missing folder is blank too
	q.mu.Lock()
	defer q.mu.Unlock()
	v := q.voters[disk.Pod]
	v.disk = disk
	if len(entries) == 0 {
		v.emptySince = time.Now()
	}
}

// podStarted notes that a voter's process runs.
func (q *Quorum) podStarted(pod string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.voters[pod].running = true
}

// podStopped notes that it has ended.
func (q *Quorum) podStopped(pod string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.voters[pod].running = false
	if absent := q.unavailableVoters("", q.dynamic); q.started && 2*len(absent) >= len(q.voters) {
		what := strings.Join(absent, " and ")
		q.checker.recordViolation(QuorumLost, what, "the %d voters had no majority while %s", len(q.voters), what)
	}
}

// Refresh asks the real system about the voters that have yet to catch up.
func (q *Quorum) Refresh(ctx context.Context) {
	for pod, v := range q.voters {
		q.mu.Lock()
		since, running := v.emptySince, v.running
		q.mu.Unlock()
		// The lock is not held meanwhile, as that would delay the news of a stop.
		if since.IsZero() || !running || !q.catchUp.CaughtUp(ctx, pod, since) {
			continue
		}
		q.mu.Lock()
		if v.emptySince.Equal(since) {
			v.emptySince = time.Time{}
		}
		q.mu.Unlock()
	}
}

// checkDiskLoss judges the loss of each voter's disk that matches. The loss is worded by describe.
func (q *Quorum) checkDiskLoss(ctx context.Context, matches func(Disk) bool, describe func(Disk) string) {
	for pod, v := range q.voters {
		q.mu.Lock()
		disk, begun := v.disk, q.started
		q.mu.Unlock()
		if !begun || !matches(disk) {
			continue
		}
		q.Refresh(ctx)
		q.mu.Lock()
		if others := q.unavailableVoters(pod, true); len(others) > 0 {
			q.checker.recordViolation(VoterErased, pod+disk.Folder, "%s while %s", describe(disk), strings.Join(others, " and "))
		}
		q.mu.Unlock()
	}
}

// unavailableVoters describes the voters, but for one, that are down or, if that counts, blank.
func (q *Quorum) unavailableVoters(except string, includeEmpty bool) (reasons []string) {
	for _, pod := range slices.Sorted(maps.Keys(q.voters)) {
		switch v := q.voters[pod]; {
		case pod == except:
		case !v.running:
			reasons = append(reasons, pod+" was down")
		case includeEmpty && !v.emptySince.IsZero():
			reasons = append(reasons, pod+" had not caught up since its blank start")
		}
	}
	return reasons
}

func (q *Quorum) violations() []Violation {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.checker.report().Violations
}
