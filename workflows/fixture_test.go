package workflows

import (
	"log/slog"
	"time"

	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
)

// newEnvironment is silent, and does not take a busy machine for a deadlock.
func newEnvironment() *testsuite.TestWorkflowEnvironment {
	const timeout = 5 * time.Minute
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	return suite.NewTestWorkflowEnvironment().SetTestTimeout(timeout).SetWorkerOptions(worker.Options{DeadlockDetectionTimeout: timeout, Interceptors: []interceptor.WorkerInterceptor{Interceptor()}})
}
