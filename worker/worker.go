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
	// stopTimeout is how long a stopping worker waits for its activities to return. Temporal retries an activity that
	// returns in time on another worker at once. It retries any other activity only after the heartbeat timeout.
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
	allActivities := &activities.Activities{
		Kube: kubernetes, DNS: config.resolver(), Clock: clock.RealClock{}, ProviderNeeds: config.providerNeeds(),
		PollInterval: time.Duration(config.PollInterval), StallAfter: time.Duration(config.StallAfter),
		MinFreePercent: config.MinFreeDiskPercent, Finalizers: config.Finalizers, ClassKinds: config.StorageClasses, Estimates: config.Estimates,
		LateWriteLimit: time.Duration(config.LateWriteLimit), DrainLimit: time.Duration(config.Guard.DrainLimit),
	}
	var catalogErr, providersErr, gatesErr, receiversErr error
	allActivities.Catalog, catalogErr = config.catalog(kubernetes)
	allActivities.Providers, providersErr = config.providers(kubernetes.API(), kubernetes.Custom())
	allActivities.Gates, gatesErr = config.gates()
	allActivities.Receivers, receiversErr = config.receivers()
	if err := cmp.Or(catalogErr, providersErr, gatesErr, receiversErr); err != nil {
		return nil, err
	}
	return &Worker{activities: allActivities, config: config, metrics: metrics.New(clock.RealClock{})}, nil
}

// LoadKubernetes returns a Kubernetes client that can read every supported kind of workload, and protect nodes from
// every supported autoscaler. It makes no network call.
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

// Leftovers lists the annotations, taints and other changes that upgrades have made to Kubernetes objects and not yet
// undone. It includes the upgrades that are still running. It does not need Temporal.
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
	temporalWorker := temporalworker.New(temporal, upgrade.TaskQueue, temporalworker.Options{
		Interceptors:                 []interceptor.WorkerInterceptor{workflows.Interceptor(), tracing.WorkerInterceptor(ctx, events.Record)},
		WorkerStopTimeout:            stopTimeout,
		MaxHeartbeatThrottleInterval: activities.HeartbeatInterval,
		// A workflow for nodes without brokers schedules an activity for each of its nodes at once, so use more pollers
		// than the default.
		MaxConcurrentActivityTaskPollers: 8,
		MaxConcurrentWorkflowTaskPollers: 4,
	})
	workflows.Register(temporalWorker)
	activities.Register(temporalWorker, w.activities)
	stop := make(chan any)
	defer context.AfterFunc(ctx, func() { close(stop) })()
	if err := temporalWorker.Run(stop); err != nil {
		return fmt.Errorf("the worker stopped; check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE: %w", err)
	}
	return nil
}

// GhostReports reports the ghost brokers of the cluster with the given namespace/name, or of all clusters for "". It
// changes nothing and does not need Temporal.
func (w *Worker) GhostReports(ctx context.Context, cluster string) ([]upgrade.GhostReport, error) {
	return activities.ReportGhosts(ctx, w.activities, cluster)
}

// DoctorSetup builds the same components as New, for `decant doctor`. It makes no network call. Unlike New, it does not
// stop at the first error, and records the errors in the Setup.
func DoctorSetup() doctor.Setup {
	config, err := LoadConfig()
	setup := doctor.Setup{ConfigPath: os.Getenv(ConfigVariable), ConfigErr: err}
	setup.Kube, setup.KubeErr = LoadKubernetes(config.Reach)
	if err != nil {
		return setup
	}
	var api *clientset.Clientset
	var dynamicClient dynamic.Interface
	if setup.KubeErr == nil {
		api, dynamicClient = setup.Kube.API(), setup.Kube.Custom()
	}
	var catalogErr, providersErr, gatesErr error
	setup.Catalog, catalogErr = config.catalog(setup.Kube)
	setup.Providers, providersErr = config.providers(api, dynamicClient)
	setup.Gates, gatesErr = config.gates()
	setup.ConfigErr = errors.Join(catalogErr, providersErr, gatesErr)
	setup.Clusters, setup.ProviderNeeds, setup.Receivers = config.Clusters, config.providerNeeds(), slices.Sorted(maps.Keys(config.Notifications))
	setup.HasAPI, setup.HasGuard, setup.GuardNamespaces = config.API != serve.Settings{}, config.Guard.CertFile != "", config.Guard.Namespaces
	return setup
}
