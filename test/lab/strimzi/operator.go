package strimzi

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/decant/decant/test/lab/crd"
)

const (
	// reconcileInterval is Strimzi's default. Its operation timeout is five minutes, which no test could sit out.
	reconcileInterval = 2 * time.Minute
	operationTimeout  = 15 * time.Second
	rollingCheckTime  = 5 * time.Second
	pollInterval      = 200 * time.Millisecond
)

// Operator is the Cluster Operator, with the StrimziPodSet controller and Drain Cleaner.
type Operator struct {
	Installation
	Client kubernetes.Interface
	Custom dynamic.Interface
	// Create passes over the objects that exist.
	Create       func(context.Context, []runtime.Object) error
	Pods         corelisters.PodLister
	Kafka        []kgo.Opt
	NodeSelector map[string]string
	Log          *slog.Logger

	mu      sync.Mutex
	actions Actions
}

// Actions is what the operator and Drain Cleaner have done.
type Actions struct {
	// RefusedScaleDowns are the brokers that were not scaled down because they had replicas.
	RefusedScaleDowns []int
	// DeniedEvictions are the pods whose evictions Drain Cleaner denied, dry runs included, and Annotated those that it marked for a restart.
	DeniedEvictions, AnnotatedPods []string
}

// Actions returns the record so far.
func (o *Operator) Actions() Actions {
	o.mu.Lock()
	defer o.mu.Unlock()
	return Actions{slices.Clone(o.actions.RefusedScaleDowns), slices.Clone(o.actions.DeniedEvictions), slices.Clone(o.actions.AnnotatedPods)}
}

func recordOnce[T comparable](o *Operator, list *[]T, item T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

// Run works until ctx ends. It reconciles when the Kafka or a pool changes, and on a timer: never for a pod or a claim.
func (o *Operator) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	changed := make(chan struct{}, 1)
	for _, k := range []crd.Kind{kafkaKind, PoolKind} {
		tasks.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) { o.watch(ctx, k, changed) }, pollInterval)
		})
	}
	tasks.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { o.logFailure(ctx, "pod sets", o.syncPodSets(ctx)) }, pollInterval)
	})
	timer := time.NewTicker(reconcileInterval)
	defer timer.Stop()
	for {
		select {
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		o.logFailure(ctx, "reconciliation", o.reconcile(ctx))
	}
}

func (o *Operator) watch(ctx context.Context, k crd.Kind, changed chan<- struct{}) {
	watcher, err := o.resource(k).Watch(ctx, metav1.ListOptions{})
	if o.logFailure(ctx, "watch", err); err != nil {
		return
	}
	defer watcher.Stop()
	for range watcher.ResultChan() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}

func (o *Operator) logFailure(ctx context.Context, what string, err error) {
	if err != nil && ctx.Err() == nil {
		o.Log.Warn("Strimzi's "+what+" failed", "error", err)
	}
}
