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

// leastRetention covers an upgrade of some days and a look at it afterwards. Retention counts from
// the end of each child workflow, so the first node's history may be gone before the last node is done.
const leastRetention = 7 * 24 * time.Hour

type temporalFindings struct {
	checks []Check
	// upgrades is nil unless the namespace can be used.
	upgrades *starter.Client
	badInput bool
	close    func()
}

// frontend is a Temporal that has answered.
type frontend struct {
	client.Client
	namespace string
	explain   func(error) temporalclient.Diagnosis
	local     bool
}

func (s Setup) checkTemporal(ctx context.Context) temporalFindings {
	findings := temporalFindings{close: func() {}}
	reach := Check{Name: "temporal"}
	var server *frontend
	if s.Local != nil || s.LocalErr != nil {
		server, reach = s.local(reach)
	} else if settings, err := temporalclient.Load(slog.New(slog.DiscardHandler)); err != nil {
		reach, findings.badInput = reach.fail(err.Error(), "Mend them as docs/temporal.md says."), true
	} else if server, reach = dial(ctx, reach, settings); server != nil {
		findings.close = server.Close
	}

	namespace, worker := Check{Name: "namespace"}.skip(noTemporal), Check{Name: "worker"}.skip(noTemporal)
	if server != nil {
		if namespace = server.checkNamespace(ctx, namespace); namespace.Status != Failed {
			findings.upgrades = starter.New(server.Client)
			worker = server.checkWorker(ctx, worker)
		}
	}
	findings.checks = []Check{reach, namespace, worker}
	return findings
}

func (s Setup) local(check Check) (*frontend, Check) {
	explain := func(err error) temporalclient.Diagnosis {
		return temporalclient.Diagnosis{Cause: err.Error(), Fix: "Check that the temporal program is installed, and that KUBECONFIG or --state-dir leads to a state directory."}
	}
	if s.LocalErr != nil {
		return nil, check.troubled(explain(s.LocalErr))
	}
	return &frontend{Client: s.Local, namespace: client.DefaultNamespace, explain: explain, local: true}, check.ok("the local server answers")
}

func dial(ctx context.Context, check Check, settings *temporalclient.Settings) (*frontend, Check) {
	check.Subject = settings.Options.HostPort
	temporal, err := within(ctx, func(ctx context.Context) (client.Client, error) { return client.DialContext(ctx, settings.Options) })
	if err != nil {
		return nil, check.troubled(settings.Explain(err))
	}
	server := &frontend{Client: temporal, namespace: settings.Options.Namespace, explain: settings.Explain}
	reached := "reached with " + settings.DescribeCredentials()
	if weakness, weak := settings.SecurityWarning(); weak {
		return server, check.warn(reached+", but "+weakness.Cause, weakness.Fix)
	}
	return server, check.ok(reached)
}

func (c Check) troubled(trouble temporalclient.Diagnosis) Check {
	return c.fail(trouble.Cause, trouble.Fix)
}

func (f *frontend) checkNamespace(ctx context.Context, check Check) Check {
	check.Subject = f.namespace
	described, err := within(ctx, func(ctx context.Context) (*workflowservice.DescribeNamespaceResponse, error) {
		return f.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: f.namespace})
	})
	if err != nil {
		return check.troubled(f.explain(err))
	}
	state, retention := described.GetNamespaceInfo().GetState(), described.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration()
	kept := fmt.Sprintf("it exists, and keeps ended workflows for %.0f h", retention.Hours())
	const lost = ", after which `decant report` loses their nodes"
	switch {
	case state == enumspb.NAMESPACE_STATE_DEPRECATED || state == enumspb.NAMESPACE_STATE_DELETED:
		return check.fail("its state is "+state.String()+", in which no upgrade can start", "Name another in TEMPORAL_NAMESPACE.")
	case retention == 0:
		return check.skip("it exists, but Temporal does not tell its retention")
	case retention >= leastRetention:
		return check.ok(kept)
	case f.local:
		return check.warn(kept+lost, "Save the report within that time.")
	}
	return check.warn(kept+lost, fmt.Sprintf("Keep them for 7 days or more: `temporal operator namespace update --namespace %s --retention 30d`, or the namespace's page in Temporal Cloud.", f.namespace))
}

func (f *frontend) checkWorker(ctx context.Context, check Check) Check {
	if f.local {
		return check.skip("with --local, each command runs a worker of its own")
	}
	switch err := starter.New(f.Client).CheckWorker(ctx); { // it has a timeout of its own
	case errors.Is(err, starter.ErrNoWorker):
		return check.fail("none has polled task queue "+upgrade.TaskQueue+" lately",
			"Start `decant worker` with the same TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. If it runs, its log says why it does not poll.")
	case err != nil:
		return check.troubled(f.explain(err))
	}
	return check.ok("one has polled task queue " + upgrade.TaskQueue + " lately")
}
