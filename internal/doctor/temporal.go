package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/decant/decant/internal/temporalclient"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// minRetention is the shortest retention of the Temporal namespace that gets no warning. It covers an upgrade that
// takes some days, and reading its report afterwards. The upgrade's duration matters because retention counts from the
// end of each child workflow, so the first node's history can expire before the last node is done.
const minRetention = 7 * 24 * time.Hour

type temporalFindings struct {
	checks []Check
	// upgradeClient is nil if Temporal is unreachable, or if the check of its namespace failed.
	upgradeClient *starter.Client
	// badInput is true if the TEMPORAL_* variables are invalid.
	badInput bool
	close    func()
}

// temporalServer is a connection to a Temporal server that has answered.
type temporalServer struct {
	client.Client
	namespace string
	explain   func(error) temporalclient.Diagnosis
	isLocal   bool
}

func (s Setup) checkTemporal(ctx context.Context) temporalFindings {
	findings := temporalFindings{close: func() {}}
	connection := Check{Name: "temporal"}
	var server *temporalServer
	if s.Local != nil || s.LocalErr != nil {
		server, connection = s.useLocalServer(connection)
	} else if settings, err := temporalclient.Load(slog.New(slog.DiscardHandler)); err != nil {
		connection, findings.badInput = connection.fail(err.Error(), "Correct the TEMPORAL_* variables. See docs/reference/configuration.md."), true
	} else {
		server, connection = dialTemporal(ctx, connection, settings)
		if server != nil {
			findings.close = server.Close
		}
	}

	namespace, worker := Check{Name: "namespace"}.skip(skippedForTemporal), Check{Name: "worker"}.skip(skippedForTemporal)
	if server != nil {
		namespace = server.checkNamespace(ctx, namespace)
		if namespace.Status != Failed {
			findings.upgradeClient = starter.New(server.Client)
			worker = server.checkWorker(ctx, worker)
		}
	}
	findings.checks = []Check{connection, namespace, worker}
	return findings
}

func (s Setup) useLocalServer(check Check) (*temporalServer, Check) {
	explain := func(err error) temporalclient.Diagnosis {
		return temporalclient.Diagnosis{
			Cause: err.Error(),
			Fix:   "Check that the temporal program is installed, and that KUBECONFIG is valid or --state-dir names a writable directory.",
		}
	}
	if s.LocalErr != nil {
		return nil, check.failWith(explain(s.LocalErr))
	}
	return &temporalServer{Client: s.Local, namespace: client.DefaultNamespace, explain: explain, isLocal: true}, check.ok("the local server answers")
}

func dialTemporal(ctx context.Context, check Check, settings *temporalclient.Settings) (*temporalServer, Check) {
	check.Subject = settings.Options.HostPort
	temporal, err := withTimeout(ctx, func(ctx context.Context) (client.Client, error) { return client.DialContext(ctx, settings.Options) })
	if err != nil {
		return nil, check.failWith(settings.Explain(err))
	}
	server := &temporalServer{Client: temporal, namespace: settings.Options.Namespace, explain: settings.Explain}
	reached := "reached with " + settings.DescribeCredentials()
	if weakness, weak := settings.SecurityWarning(); weak {
		return server, check.warn(reached+", but "+weakness.Cause, weakness.Fix)
	}
	return server, check.ok(reached)
}

func (c Check) failWith(diagnosis temporalclient.Diagnosis) Check {
	return c.fail(diagnosis.Cause, diagnosis.Fix)
}

func (t *temporalServer) checkNamespace(ctx context.Context, check Check) Check {
	check.Subject = t.namespace
	described, err := withTimeout(ctx, func(ctx context.Context) (*workflowservice.DescribeNamespaceResponse, error) {
		return t.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: t.namespace})
	})
	if err != nil {
		return check.failWith(t.explain(err))
	}
	state, retention := described.GetNamespaceInfo().GetState(), described.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration()
	retentionMessage := fmt.Sprintf("the namespace retains ended workflows for %.0f h", retention.Hours())
	const lost = ", after which `decant report` can no longer show their details"
	switch {
	case state == enumspb.NAMESPACE_STATE_DEPRECATED || state == enumspb.NAMESPACE_STATE_DELETED:
		return check.fail("the namespace is "+state.String()+", so no upgrade can start in it", "Set TEMPORAL_NAMESPACE to another namespace.")
	case retention == 0:
		return check.skip("the namespace exists, but Temporal does not report its retention")
	case retention >= minRetention:
		return check.ok(retentionMessage)
	case t.isLocal:
		return check.warn(retentionMessage+lost, "Save each report within that time, with `decant report ID --local --html FILE`.")
	}
	return check.warn(retentionMessage+lost, fmt.Sprintf("Raise the retention to at least 7 days. "+
		"Run `temporal operator namespace update --namespace %s --retention 30d`, or use the namespace's page in Temporal Cloud.", t.namespace))
}

func (t *temporalServer) checkWorker(ctx context.Context, check Check) Check {
	if t.isLocal {
		return check.skip("with --local, each command runs its own worker")
	}
	switch err := starter.New(t.Client).CheckWorker(ctx); { // CheckWorker has its own timeout
	case errors.Is(err, starter.ErrNoWorker):
		return check.fail("no worker has polled task queue "+upgrade.TaskQueue+" recently",
			"Start `decant worker` with the same TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. If a worker is running, check its log.")
	case err != nil:
		return check.failWith(t.explain(err))
	}
	return check.ok("a worker has polled task queue " + upgrade.TaskQueue + " recently")
}
