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

// CatchUpChecker asks a quorum whether a voter has caught up. It may be called concurrently.
type CatchUpChecker interface {
	// CaughtUp reports whether the pod is a voter and has been in sync with the leader at some time after since.
	CaughtUp(ctx context.Context, pod string, since time.Time) bool
}

// Quorum checks the safety rules for the voters of KRaft or ZooKeeper. It is notified whenever a voter starts or stops,
// so it detects even a brief loss of the majority.
type Quorum struct {
	catchUp CatchUpChecker
	dynamic bool

	mu            sync.Mutex
	checksEnabled bool
	voters        map[string]*voter // by pod; the keys never change
	checker       *ruleChecker
}

type voter struct {
	disk    Disk // the voter's latest disk
	running bool
	// emptySince is when the voter started on an empty disk. It is zero once the voter has caught up.
	emptySince time.Time
}

// NewQuorum returns a Quorum for the voters in the given pods. In a dynamic quorum, a member that returns with an empty
// disk has no vote until it has been added again.
func NewQuorum(pods []string, catchUp CatchUpChecker, dynamic bool) *Quorum {
	q := &Quorum{catchUp: catchUp, dynamic: dynamic, voters: map[string]*voter{}, checker: newRuleChecker()}
	for _, pod := range pods {
		q.voters[pod] = &voter{}
	}
	return q
}

// isVoter reports whether the pod is one of the voters. A nil Quorum has no voters.
func (q *Quorum) isVoter(pod string) bool { return q != nil && q.voters[pod] != nil }

// Start enables the checks. It returns an error unless every voter is running and has caught up.
func (q *Quorum) Start(ctx context.Context) error {
	q.RefreshCatchUp(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	if unavailable := q.unavailableVoters("", true); len(unavailable) > 0 {
		return fmt.Errorf("the quorum has not formed: %s", strings.Join(unavailable, ", "))
	}
	q.checksEnabled = true
	return nil
}

// beforePodStart records a voter's disk. It must be called before the voter writes anything to the disk.
func (q *Quorum) beforePodStart(disk Disk) {
	entries, _ := os.ReadDir(disk.Folder) // a missing folder counts as empty
	q.mu.Lock()
	defer q.mu.Unlock()
	v := q.voters[disk.Pod]
	v.disk = disk
	if len(entries) == 0 {
		v.emptySince = time.Now()
	}
}

func (q *Quorum) podStarted(pod string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.voters[pod].running = true
}

// podStopped marks a voter as down. It records a violation if the remaining voters have no majority.
func (q *Quorum) podStopped(pod string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.voters[pod].running = false
	if absent := q.unavailableVoters("", q.dynamic); q.checksEnabled && 2*len(absent) >= len(q.voters) {
		what := strings.Join(absent, " and ")
		q.checker.recordViolation(QuorumLost, what, "the %d voters had no majority while %s", len(q.voters), what)
	}
}

// RefreshCatchUp asks the running KRaft quorum or ZooKeeper ensemble whether the voters that started on empty disks
// have caught up.
func (q *Quorum) RefreshCatchUp(ctx context.Context) {
	for pod, v := range q.voters {
		q.mu.Lock()
		since, running := v.emptySince, v.running
		q.mu.Unlock()
		// The mutex is not held during this request, because podStopped would have to wait for the answer.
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

// checkDiskLoss checks the loss of each voter's disk for which matches returns true. The loss is a violation unless all
// other voters are running and have caught up. The function describe formats the loss for the violation's message.
func (q *Quorum) checkDiskLoss(ctx context.Context, matches func(Disk) bool, describe func(Disk) string) {
	for pod, v := range q.voters {
		q.mu.Lock()
		disk, enabled := v.disk, q.checksEnabled
		q.mu.Unlock()
		if !enabled || !matches(disk) {
			continue
		}
		q.RefreshCatchUp(ctx)
		q.mu.Lock()
		if others := q.unavailableVoters(pod, true); len(others) > 0 {
			q.checker.recordViolation(VoterErased, pod+disk.Folder, "%s while %s", describe(disk), strings.Join(others, " and "))
		}
		q.mu.Unlock()
	}
}

// unavailableVoters describes each voter that is down. With includeEmpty it also describes each voter that has not
// caught up since it started on an empty disk. It skips the voter whose pod name is passed as except.
func (q *Quorum) unavailableVoters(except string, includeEmpty bool) (reasons []string) {
	for _, pod := range slices.Sorted(maps.Keys(q.voters)) {
		switch v := q.voters[pod]; {
		case pod == except:
		case !v.running:
			reasons = append(reasons, pod+" was down")
		case includeEmpty && !v.emptySince.IsZero():
			reasons = append(reasons, pod+" had not caught up since it started on an empty disk")
		}
	}
	return reasons
}

func (q *Quorum) violations() []Violation {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.checker.report().Violations
}
