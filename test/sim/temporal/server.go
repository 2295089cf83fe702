// Package temporal runs workflows in Temporal's time-skipping test environment, on a timeline.
//
// That environment skips time only while no activity runs, never waits for a cancellation, and knows
// no dead worker. So it is given only the workflows. Their activities and signals are intercepted, and
// handled here as a server and a worker would: with delays, heartbeats, timeouts and retries.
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

// Server is Temporal and its one worker. Its methods are for the timeline's events to call.
type Server struct {
	// OnStart is called as an attempt begins, and OnResult as the history records how its activity ended. Neither may be nil.
	OnStart  func(*Attempt)
	OnResult func(attempt *Attempt, result json.RawMessage, err error)

	env      *testsuite.TestWorkflowEnvironment
	timeline *timeline.Timeline
	dice     *timeline.Dice

	// worker is nil while none runs.
	worker     *process
	executions []*execution
	pending    []*activity
	attempts   []*Attempt
	// news is what the workflows have yet to be told.
	news    []func()
	stopped bool
}

// New makes a server whose worker has the given workflows.
func New(line *timeline.Timeline, dice *timeline.Dice, register func(worker.WorkflowRegistry)) *Server {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(silence)
	s := &Server{env: suite.NewTestWorkflowEnvironment(), timeline: line, dice: dice}
	s.env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{workflows.Interceptor(), &workflowInterceptor{server: s}}})
	register(s.env)
	return s
}

var silence = log.NewStructuredLogger(slog.New(slog.DiscardHandler))

// Execute runs the timeline until the workflow has ended, or until GiveUp. The result is decoded into result.
func (s *Server) Execute(id, workflow string, input, result any) error {
	s.env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: id})
	s.env.RegisterDelayedCallback(s.pace, time.Nanosecond)
	s.env.ExecuteWorkflow(workflow, input)
	s.callOff()
	if err := s.env.GetWorkflowError(); err != nil {
		return err
	}
	return s.env.GetWorkflowResult(result)
}

// GiveUp stops the timeline. The workflow then times out.
func (s *Server) GiveUp() { s.stopped = true }

// pace keeps the two clocks in step. The environment calls it once all the workflows wait. It runs
// the timeline until there is news for them, and has the environment skip the time that that took.
func (s *Server) pace() {
	s.timeline.Post("~ after all that the workflows have posted", s.callOff)
	s.timeline.RunUntil(func() bool { return s.stopped || s.worker != nil && len(s.news) > 0 })
	if s.stopped {
		return
	}
	s.env.RegisterDelayedCallback(func() {
		for _, tell := range s.news {
			tell()
		}
		s.news = nil
		s.env.RegisterDelayedCallback(s.pace, time.Nanosecond)
	}, max(time.Nanosecond, time.Since(s.env.Now())))
}

// tell gives a workflow news, after the delay of a workflow task.
func (s *Server) tell(to *execution, news func()) {
	s.timeline.After(s.delay(to.id), func() {
		s.news = append(s.news, func() {
			if !to.ended {
				to.history.Events += eventsOfTask
				news()
				_ = s.env.SignalWorkflowByID(to.id, signalWake, nil) // it fails only for a workflow that has ended
			}
		})
	})
}

func (s *Server) delay(purpose string) time.Duration {
	return s.dice.For(purpose).Between(5*time.Millisecond, 80*time.Millisecond)
}

// Signal sends a signal, which is lost if no workflow of that id runs.
func (s *Server) Signal(id, name string, argument any) { s.signal(id, name, encode(argument)) }

func (s *Server) signal(id, name string, argument json.RawMessage) (delivered bool) {
	to := s.running(id)
	if to != nil {
		s.tell(to, func() {
			to.history.add(1, len(argument))
			_ = s.env.SignalWorkflowByID(id, name, argument) // as in tell
		})
	}
	return to != nil
}

func (s *Server) running(id string) *execution {
	if i := slices.IndexFunc(s.executions, func(e *execution) bool { return e.id == id && !e.ended }); i >= 0 {
		return s.executions[i]
	}
	return nil
}

// Query calls a running workflow's query handler. The answer shares memory with the workflow.
func Query[T any](s *Server, id, name string) (answer T, ok bool) {
	if e := s.running(id); e != nil && e.queries[name] != nil {
		answer, err := e.queries[name].(func() (T, error))()
		return answer, err == nil
	}
	return answer, false
}

// History is the most that a server would have recorded of one workflow, had it never put two pieces of news into one task.
type History struct {
	Workflow string
	// Bytes counts only payloads.
	Events, Bytes int
}

// eventsOfTask is a workflow task's being scheduled, started and completed.
const eventsOfTask = 3

func (h *History) add(events, bytes int) { h.Events, h.Bytes = h.Events+events, h.Bytes+bytes }

// Histories are in the order in which the workflows started.
func (s *Server) Histories() []History {
	histories := make([]History, len(s.executions))
	for i, e := range s.executions {
		histories[i] = e.history
	}
	return histories
}
