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
	// reconcileInterval is Strimzi's default. operationTimeout is much shorter than Strimzi's five minutes, which no
	// test could wait for.
	reconcileInterval = 2 * time.Minute
	operationTimeout  = 15 * time.Second
	rollingCheckTime  = 5 * time.Second
	pollInterval      = 200 * time.Millisecond
)

// Operator fakes the Cluster Operator, including its StrimziPodSet controller, and Drain Cleaner.
type Operator struct {
	Installation
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// CreateMissing creates the objects that do not exist yet.
	CreateMissing      func(context.Context, []runtime.Object) error
	Pods               corelisters.PodLister
	KafkaClientOptions []kgo.Opt
	NodeSelector       map[string]string
	Log                *slog.Logger

	mu      sync.Mutex
	actions Actions
}

// Actions lists what the operator and Drain Cleaner have done, for tests to check.
type Actions struct {
	// RefusedScaleDowns lists the ids of the brokers whose replicas made the operator refuse a scale-down.
	RefusedScaleDowns []int
	// DeniedEvictions lists the pods whose evictions Drain Cleaner denied, including dry runs. AnnotatedPods lists the
	// pods that it annotated for a restart.
	DeniedEvictions, AnnotatedPods []string
}

// Actions returns a copy of the actions so far.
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

// Run runs the operator until ctx ends. It reconciles on a timer, and when the Kafka resource or a KafkaNodePool
// changes. Like the real operator, it does not reconcile when a pod or a PVC changes.
func (o *Operator) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	changed := make(chan struct{}, 1)
	for _, k := range []crd.Kind{kafkaKind, PoolKind} {
		tasks.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) { o.notifyOnChange(ctx, k, changed) }, pollInterval)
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

func (o *Operator) notifyOnChange(ctx context.Context, k crd.Kind, changed chan<- struct{}) {
	watcher, err := o.clientFor(k).Watch(ctx, metav1.ListOptions{})
	if err != nil {
		o.logFailure(ctx, "watch", err)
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
