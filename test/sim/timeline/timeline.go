// Package timeline makes a program with many goroutines deterministic. It provides an event queue and seeded random
// numbers.
//
// It runs inside a testing/synctest bubble, where time passes only while every goroutine is blocked. One event runs at
// a time, and the next event starts only once all goroutines are blocked again. The order of events therefore depends
// on their times and names, and never on Go's scheduler.
package timeline

import (
	"cmp"
	"slices"
	"sync"
	"testing/synctest"
	"time"
)

// Timeline is a queue of events. It is not safe for concurrent use, except that any goroutine may call Post.
type Timeline struct {
	// events is sorted latest first, so the next event is at the end.
	events []event
	timer  *time.Timer

	mutex  sync.Mutex
	posted []post
	wake   chan struct{}
}

type event struct {
	at  time.Time
	run func()
}

type post struct {
	name string
	run  func()
}

// New returns an empty timeline. It must be called inside the synctest bubble.
func New() *Timeline {
	return &Timeline{timer: time.NewTimer(0), wake: make(chan struct{}, 1)}
}

// At schedules an event. Events at the same instant run in the order in which they were scheduled.
func (t *Timeline) At(at time.Time, run func()) {
	index, _ := slices.BinarySearchFunc(t.events, at, func(e event, at time.Time) int { return at.Compare(e.at) })
	t.events = slices.Insert(t.events, index, event{at, run})
}

// After schedules an event some time from now.
func (t *Timeline) After(delay time.Duration, run func()) { t.At(time.Now().Add(delay), run) }

// Every repeats an event for as long as the timeline runs.
func (t *Timeline) Every(interval time.Duration, run func()) {
	t.After(interval, func() {
		t.Every(interval, run)
		run()
	})
}

// Post schedules an event for the current instant, from any goroutine. Events that are posted concurrently run in the
// order of their names.
func (t *Timeline) Post(name string, run func()) {
	t.mutex.Lock()
	t.posted = append(t.posted, post{name, run})
	t.mutex.Unlock()
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// RunUntil runs events until the condition is true. The queue must never become empty.
func (t *Timeline) RunUntil(condition func() bool) {
	for t.runPosted(); !condition(); t.runPosted() {
		next := t.events[len(t.events)-1]
		if wait := time.Until(next.at); wait > 0 {
			t.timer.Reset(wait)
			select {
			case <-t.timer.C:
			case <-t.wake:
			}
			continue
		}
		t.events = t.events[:len(t.events)-1]
		next.run()
	}
}

// runPosted runs the posted events. It returns once every other goroutine is blocked and nothing more is posted.
func (t *Timeline) runPosted() {
	for {
		synctest.Wait()
		select {
		case <-t.wake:
		default:
		}
		t.mutex.Lock()
		posted := t.posted
		t.posted = nil
		t.mutex.Unlock()
		if len(posted) == 0 {
			return
		}
		slices.SortStableFunc(posted, func(a, b post) int { return cmp.Compare(a.name, b.name) })
		for _, p := range posted {
			p.run()
		}
	}
}
