package temporal

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	sdk "go.temporal.io/sdk/temporal"
)

// workerProcess is the worker from one start until it stops or is killed.
type workerProcess struct {
	activities map[string]any
	stopping   chan struct{}
}

// StartWorker starts a worker with the given activity functions, by their registered names.
func (s *Server) StartWorker(activities map[string]any) {
	s.worker = &workerProcess{activities: activities, stopping: make(chan struct{})}
}

// HasWorker reports whether a worker is running.
func (s *Server) HasWorker() bool { return s.worker != nil }

// StopWorker stops the worker gracefully. It closes the attempts' worker stop channel, and the attempts can still
// report their results.
func (s *Server) StopWorker() {
	close(s.worker.stopping)
	s.worker = nil
}

// KillWorker simulates a crash of the worker. Every attempt ends without reporting a result, and later times out.
func (s *Server) KillWorker() {
	for _, attempt := range s.attempts {
		attempt.disconnect()
		attempt.cancel()
	}
	s.worker = nil
}

// Attempts returns the running attempts, including those whose results the server would no longer accept.
func (s *Server) Attempts() []*Attempt { return s.attempts }

// Attempt is one execution of an activity.
type Attempt struct {
	// ID is unique in a run, and seeds the attempt's random streams. Number counts the attempts of the activity from 1.
	ID, Activity, Summary string
	Number                int
	ScheduledAt           time.Time
	// FrozenUntil is when the attempt resumes after a call of Stall. The simulation's wire.Transport delays the
	// attempt's requests until then.
	FrozenUntil time.Time

	activity *activity
	stopping <-chan struct{}
	cancel   func()
	// disconnected is true once the attempt can no longer reach the server.
	disconnected bool
	// previousHeartbeat is the last heartbeat of an earlier attempt.
	previousHeartbeat any

	mutex     sync.Mutex
	heartbeat any
}

// Superseded reports whether the server would no longer accept the attempt's result, for example because the attempt
// has timed out.
func (a *Attempt) Superseded() bool { return a.activity.currentAttempt != a }

// ActivityEnded reports whether the attempt's activity has ended, which means that its workflow has moved on.
func (a *Attempt) ActivityEnded() bool { return a.activity.resolved }

// Stall freezes an attempt and its heartbeats for the duration frozenFor, so that the server retries the activity. The
// attempt then resumes as if nothing had happened, and runs for the duration unawareFor before its context is
// cancelled.
func (a *Attempt) Stall(frozenFor, unawareFor time.Duration) {
	a.FrozenUntil = time.Now().Add(frozenFor)
	a.disconnect()
	a.activity.server.timeline.After(frozenFor+unawareFor, a.cancel)
}

func (a *Attempt) disconnect() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if !a.disconnected {
		a.disconnected = true
		a.activity.scheduleHeartbeatTimeout(a)
	}
}

// deliverCancellation cancels the attempt, as the reply to a heartbeat would.
func (a *Attempt) deliverCancellation() {
	if !a.disconnected {
		a.cancel()
	}
}

func (a *Attempt) lastHeartbeat() any {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.heartbeat
}

func (s *Server) startAttempt(scheduled *activity) {
	attempt := &Attempt{
		Activity: scheduled.name, Summary: scheduled.options.Summary, Number: 1, ScheduledAt: scheduled.scheduledAt, activity: scheduled,
		stopping: s.worker.stopping, previousHeartbeat: scheduled.heartbeat, heartbeat: scheduled.heartbeat,
	}
	if scheduled.latestAttempt != nil {
		attempt.Number = scheduled.latestAttempt.Number + 1
	}
	attempt.ID = fmt.Sprintf("%s/%s.%d", scheduled.execution.id, scheduled.options.ActivityID, attempt.Number)
	ctx, cancel := context.WithCancel(context.WithValue(activityContext, attemptKey{}, attempt))
	attempt.cancel, scheduled.currentAttempt, scheduled.latestAttempt, s.attempts = cancel, attempt, attempt, append(s.attempts, attempt)
	method := reflect.ValueOf(s.worker.activities[scheduled.name])
	s.OnStart(attempt)
	go func() {
		result, err := callActivity(ctx, method, scheduled.arguments)
		cancel()
		s.timeline.Post(attempt.ID, func() {
			// The result takes a moment to reach the server. If the worker dies in that moment, the attempt has had its
			// effect but its result is lost.
			s.timeline.After(s.randomDelay(attempt.ID), func() {
				s.attempts = slices.DeleteFunc(slices.Clone(s.attempts), func(other *Attempt) bool { return other == attempt })
				if !attempt.disconnected {
					scheduled.finishAttempt(attempt, result, err)
				}
			})
		})
	}()
}

func callActivity(ctx context.Context, method reflect.Value, arguments []json.RawMessage) (result any, err error) {
	defer func() {
		if value := recover(); value != nil {
			// The error is not retryable, unlike on a real worker, because a retry could hide the bug.
			err = sdk.NewNonRetryableApplicationError(fmt.Sprintf("panic: %v\n%s", value, debug.Stack()), "Panic", nil)
		}
	}()
	in := []reflect.Value{reflect.ValueOf(ctx)}
	for i, argument := range arguments {
		value := reflect.New(method.Type().In(i + 1))
		if err := json.Unmarshal(argument, value.Interface()); err != nil {
			panic(err)
		}
		in = append(in, value.Elem())
	}
	out := method.Call(in)
	err, _ = out[1].Interface().(error)
	return out[0].Interface(), err
}
