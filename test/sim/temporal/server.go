// Package temporal simulates a Temporal server and one worker, driven by a timeline.Timeline.
//
// The workflows run in the SDK's time-skipping test environment. That environment skips time only while no activity
// runs, never waits for an activity to finish cancelling, and cannot simulate a dead worker. This package therefore
// intercepts activities and signals, and handles them as a real server and worker would: with delays, heartbeats,
// timeouts and retries.
package temporal

import (
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"

	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/workflows"
)

// Server simulates a Temporal server and its one worker. Its methods may be called only from the timeline's events.
type Server struct {
	// OnStart is called when an attempt starts, and OnResult when the history records an activity's result. Both must
	// be set.
	OnStart  func(*Attempt)
	OnResult func(attempt *Attempt, result json.RawMessage, err error)

	env      *testsuite.TestWorkflowEnvironment
	timeline *timeline.Timeline
	random   *timeline.Random

	// worker is nil while no worker is running.
	worker            *workerProcess
	executions        []*execution
	pendingActivities []*activity
	attempts          []*Attempt
	// inbox has the results, signals and timers that have yet to be delivered to the workflows.
	inbox               []func()
	stopped, terminated bool
}

// New makes a server whose worker has the given workflows.
func New(events *timeline.Timeline, random *timeline.Random, register func(worker.WorkflowRegistry)) *Server {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(discardLogger)
	s := &Server{env: suite.NewTestWorkflowEnvironment(), timeline: events, random: random}
	s.env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{workflows.Interceptor(), &workflowInterceptor{server: s}}})
	register(s.env)
	return s
}

var discardLogger = log.NewStructuredLogger(slog.New(slog.DiscardHandler))

// Execute starts a workflow, and runs the timeline until the workflow ends or Stop is called. It decodes the workflow's
// result into result.
func (s *Server) Execute(id, workflow string, input, result any) error {
	s.env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: id})
	s.env.RegisterDelayedCallback(s.syncClocks, time.Nanosecond)
	s.env.ExecuteWorkflow(workflow, input)
	s.cancelActivities()
	if err := s.env.GetWorkflowError(); err != nil {
		return err
	}
	return s.env.GetWorkflowResult(result)
}

// Stop stops the timeline. The workflow then times out.
func (s *Server) Stop() { s.stopped = true }

// Terminate ends every workflow without letting it run again. A running attempt learns that from its next heartbeat.
func (s *Server) Terminate() {
	s.stopped, s.terminated = true, true
	for _, e := range s.executions {
		e.ended = true
	}
	s.cancelActivities()
}

// syncClocks keeps the test environment's clock in step with the timeline. The environment calls it once all workflows
// are blocked. It runs the timeline until the inbox has something for a workflow, and then has the environment skip the
// same amount of time.
func (s *Server) syncClocks() {
	s.timeline.Post("~ after all that the workflows have posted", s.cancelActivities)
	s.timeline.RunUntil(func() bool { return s.stopped || s.worker != nil && len(s.inbox) > 0 })
	if s.stopped {
		return
	}
	s.env.RegisterDelayedCallback(func() {
		for _, deliver := range s.inbox {
			deliver()
		}
		s.inbox = nil
		s.env.RegisterDelayedCallback(s.syncClocks, time.Nanosecond)
	}, max(time.Nanosecond, time.Since(s.env.Now())))
}

// notify calls deliver after the delay of a workflow task, and then wakes the workflow. It does neither if the workflow
// has ended by then.
func (s *Server) notify(to *execution, deliver func()) {
	s.timeline.After(s.randomDelay(to.id), func() {
		s.inbox = append(s.inbox, func() {
			if !to.ended {
				to.history.Events += eventsPerTask
				deliver()
				_ = s.env.SignalWorkflowByID(to.id, signalWake, nil) // it fails only for a workflow that has ended
			}
		})
	})
}

func (s *Server) randomDelay(purpose string) time.Duration {
	return s.random.For(purpose).Between(5*time.Millisecond, 80*time.Millisecond)
}

// Signal sends a signal. The signal is lost if no workflow with that id is running.
func (s *Server) Signal(id, name string, argument any) { s.signal(id, name, encode(argument)) }

func (s *Server) signal(id, name string, argument json.RawMessage) (delivered bool) {
	to := s.runningExecution(id)
	if to != nil {
		s.notify(to, func() {
			to.history.add(1, len(argument))
			_ = s.env.SignalWorkflowByID(id, name, argument) // it fails only for a workflow that has ended
		})
	}
	return to != nil
}

func (s *Server) runningExecution(id string) *execution {
	if i := slices.IndexFunc(s.executions, func(e *execution) bool { return e.id == id && !e.ended }); i >= 0 {
		return s.executions[i]
	}
	return nil
}

// Query calls a running workflow's query handler. The answer shares memory with the workflow.
func Query[T any](s *Server, id, name string) (answer T, ok bool) {
	if e := s.runningExecution(id); e != nil && e.queries[name] != nil {
		answer, err := e.queries[name].(func() (T, error))()
		return answer, err == nil
	}
	return answer, false
}

// History is an upper bound on the size of one workflow's history. It assumes a separate workflow task for every result
// and signal.
type History struct {
	Workflow string
	// Bytes counts only payloads.
	Events, Bytes int
}

// eventsPerTask counts the events of a workflow task: scheduled, started and completed.
const eventsPerTask = 3

func (h *History) add(events, bytes int) { h.Events, h.Bytes = h.Events+events, h.Bytes+bytes }

// Histories returns the size of each workflow's history, in the order in which the workflows started.
func (s *Server) Histories() []History {
	histories := make([]History, len(s.executions))
	for i, e := range s.executions {
		histories[i] = e.history
	}
	return histories
}
