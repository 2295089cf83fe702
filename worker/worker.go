// Package worker reads the configuration, and wires the workflows and activities to Kubernetes, the broker systems, the
// providers, the gates and the notification receivers.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	temporalworker "go.temporal.io/sdk/worker"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/clock"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/doctor"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/serve"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/workflows"
)

const (
	connectTimeout = 15 * time.Second
	// stopTimeout is how long a stopping worker waits for its activities to return. An activity that returns is retried
	// on another worker at once, without waiting for its heartbeat timeout.
	stopTimeout = 10 * time.Second
)

// Worker is Decant connected to one Kubernetes cluster.
type Worker struct {
	activities *activities.Activities
	config     Config
	metrics    *metrics.Metrics
}

// New connects to the Kubernetes cluster that KUBECONFIG names, or to the cluster that the worker runs in.
func New(ctx context.Context, config Config) (*Worker, error) {
	if err := config.validate(); err != nil {
		return nil, upgrade.BadInput("bad configuration: %v", err)
	}
	kubernetes, err := LoadKubernetes(config.Reach)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := kubernetes.Ping(ctx); err != nil {
		return nil, err
	}
	wired := &activities.Activities{
		Kube: kubernetes, DNS: config.resolver(), Clock: clock.RealClock{}, ProviderNeeds: config.providerNeeds(),
		PollInterval: time.Duration(config.PollInterval), StallAfter: time.Duration(config.StallAfter),
		MinFreePercent: config.MinFreeDiskPercent, Finalizers: config.Finalizers, ClassKinds: config.StorageClasses, Estimates: config.Estimates,
		LateWriteLimit: time.Duration(config.LateWriteLimit), DrainLimit: time.Duration(config.Guard.DrainLimit),
	}
	var catalogErr, providersErr, gatesErr, receiversErr error
	wired.Catalog, catalogErr = config.catalog(kubernetes)
	wired.Providers, providersErr = config.providers(kubernetes.API(), kubernetes.Custom())
	wired.Gates, gatesErr = config.gates()
	wired.Receivers, receiversErr = config.receivers()
	if err := cmp.Or(catalogErr, providersErr, gatesErr, receiversErr); err != nil {
		return nil, err
	}
	return &Worker{activities: wired, config: config, metrics: metrics.New(clock.RealClock{})}, nil
}

// LoadKubernetes returns a client that knows every kind of workload and every autoscaler. It makes no request.
func LoadKubernetes(reach kube.Reach) (*kube.Client, error) {
	return kube.Load(reach, kinds.All, conflicts.ScaleDownProtection())
}

// KubernetesHost returns the address of the API server.
func (w *Worker) KubernetesHost() string { return w.activities.Kube.Host() }

// KubernetesAPI returns the worker's Kubernetes client, with which the HTTP API reviews its callers' tokens.
func (w *Worker) KubernetesAPI() *clientset.Clientset { return w.activities.Kube.API() }

// Config returns the worker's configuration.
func (w *Worker) Config() Config { return w.config }

// Metrics returns the worker's metrics, which the decant command serves.
func (w *Worker) Metrics() *metrics.Metrics { return w.metrics }

// Plan returns what the request would do. It changes nothing and does not need Temporal.
func (w *Worker) Plan(ctx context.Context, request upgrade.Request) (upgrade.Plan, error) {
	if err := request.Validate(); err != nil {
		return upgrade.Plan{}, err
	}
	decision, err := activities.Decide(ctx, w.activities, activities.Owner{}, request.WithDefaults())
	return decision.Plan, err
}

// Leftovers lists the annotations, taints and other changes that upgrades have on Kubernetes objects, whether or not
// those upgrades still run. It does not need Temporal.
func (w *Worker) Leftovers(ctx context.Context) ([]upgrade.Leftovers, error) {
	all, err := w.activities.Kube.Leftovers(ctx)
	leftovers := make([]upgrade.Leftovers, len(all))
	for i, found := range all {
		leftovers[i] = found.Leftovers
	}
	return leftovers, err
}

// Run works on upgrades until ctx ends. Another worker can then continue them.
func (w *Worker) Run(ctx context.Context, temporal client.Client) error {
	events, err := w.activities.Kube.NodeEvents(ctx)
	if err != nil {
		return err
	}
	defer events.Close()
	polling := temporalworker.New(temporal, upgrade.TaskQueue, temporalworker.Options{
		Interceptors:                 []interceptor.WorkerInterceptor{workflows.Interceptor(), tracing.WorkerInterceptor(ctx, events.Record)},
		WorkerStopTimeout:            stopTimeout,
		MaxHeartbeatThrottleInterval: activities.HeartbeatInterval,
		// A batch schedules an activity for each of its nodes at once.
		MaxConcurrentActivityTaskPollers: 8,
		MaxConcurrentWorkflowTaskPollers: 4,
	})
	workflows.Register(polling)
	activities.Register(polling, w.activities)
	stop := make(chan any)
	defer context.AfterFunc(ctx, func() { close(stop) })()
	if err := polling.Run(stop); err != nil {
		return fmt.Errorf("the worker stopped; check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE: %w", err)
	}
	return nil
}

// GhostReports reports the ghost brokers of the cluster with the given namespace/name, or of all clusters for "". It
// changes nothing and does not need Temporal.
func (w *Worker) GhostReports(ctx context.Context, cluster string) ([]upgrade.GhostReport, error) {
	return activities.ReportGhosts(ctx, w.activities, cluster)
}

// DoctorSetup builds the same components as New, for `decant doctor`. It makes no request, and records each failure
// instead of returning at the first.
func DoctorSetup() doctor.Setup {
	config, err := LoadConfig()
	setup := doctor.Setup{ConfigPath: os.Getenv(ConfigVariable), ConfigErr: err}
	setup.Kube, setup.KubeErr = LoadKubernetes(config.Reach)
	if err != nil {
		return setup
	}
	var api *clientset.Clientset
	var custom dynamic.Interface
	if setup.KubeErr == nil {
		api, custom = setup.Kube.API(), setup.Kube.Custom()
	}
	var catalogErr, providersErr, gatesErr error
	setup.Catalog, catalogErr = config.catalog(setup.Kube)
	setup.Providers, providersErr = config.providers(api, custom)
	setup.Gates, gatesErr = config.gates()
	setup.ConfigErr = errors.Join(catalogErr, providersErr, gatesErr)
	setup.Clusters, setup.ProviderNeeds, setup.Receivers = config.Clusters, config.providerNeeds(), slices.Sorted(maps.Keys(config.Notifications))
	setup.HasAPI, setup.HasGuard, setup.GuardNamespaces = config.API != serve.Settings{}, config.Guard.CertFile != "", config.Guard.Namespaces
	return setup
}
