// Package confluent fakes the Confluent for Kubernetes operator and its images. The operator is closed source, so the
// fake is based on Confluent's documentation and examples.
package confluent

import (
	"context"
	"errors"
	"log/slog"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/decant/decant/test/lab/crd"
)

// BlockReconcileAnnotation, set to "true" on a resource, stops the operator from reconciling that resource.
const BlockReconcileAnnotation = "platform.confluent.io/block-reconcile"

const reconcileInterval = 300 * time.Millisecond

// The kinds of resource that the operator manages.
var (
	KafkaKind      = crd.Kind{Group: "platform.confluent.io", Version: "v1beta1", Name: "Kafka", Plural: "kafkas", Scalable: true}
	controllerKind = crd.Kind{Group: "platform.confluent.io", Version: "v1beta1", Name: "KRaftController", Plural: "kraftcontrollers", Scalable: true}
)

// Operator maintains one StatefulSet, with its Services and configuration, for each resource.
type Operator struct {
	Platform
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// CreateMissing creates the objects that do not exist yet.
	CreateMissing func(context.Context, []runtime.Object) error
	Log           *slog.Logger

	syncedReplicas map[string]int // by resource name: the replica count at the last syncObjects
}

// Install creates the CRDs, the custom resources and the credentials Secret.
func (o *Operator) Install(ctx context.Context) error {
	o.syncedReplicas = map[string]int{}
	if err := errors.Join(crd.Install(ctx, o.Dynamic, KafkaKind, controllerKind), o.CreateMissing(ctx, o.credentialObjects())); err != nil {
		return err
	}
	_, controllerErr := controllerKind.Client(o.Dynamic, namespace).Create(ctx, o.controllerResource(), metav1.CreateOptions{})
	_, kafkaErr := KafkaKind.Client(o.Dynamic, namespace).Create(ctx, o.kafkaResource(), metav1.CreateOptions{})
	return errors.Join(controllerErr, kafkaErr)
}

// Run reconciles until ctx ends.
func (o *Operator) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, kind := range []crd.Kind{controllerKind, KafkaKind} {
			resources, err := crd.List[component](ctx, kind.Client(o.Dynamic, namespace))
			for _, resource := range resources {
				resource.kind = kind
				if resource.Annotations[BlockReconcileAnnotation] != "true" {
					err = errors.Join(err, o.reconcile(ctx, resource))
				}
			}
			if err != nil && ctx.Err() == nil {
				o.Log.Warn("Confluent's reconciliation failed", "error", err)
			}
		}
	}, reconcileInterval)
}

// reconcile makes one change towards a resource's spec. To scale down, it only lowers the StatefulSet's replica count,
// like Confluent's operator when automatic scale-down is off. It does not check the brokers' data, and deletes no PVC.
func (o *Operator) reconcile(ctx context.Context, c component) error {
	sets := o.Client.AppsV1().StatefulSets(namespace)
	set, err := sets.Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && o.syncedReplicas[c.Name] != c.Spec.Replicas {
		return o.syncObjects(ctx, c)
	}
	if err != nil {
		return err
	}
	if int(*set.Spec.Replicas) != c.Spec.Replicas {
		set.Spec.Replicas = new(int32(c.Spec.Replicas))
		_, err := sets.Update(ctx, set, metav1.UpdateOptions{})
		return err
	}
	if status := statusOf(c, set); status != c.Status {
		return crd.Patch(ctx, c.kind.Client(o.Dynamic, namespace), c.Name, crd.Fields{"status": status}, "status")
	}
	return nil
}

// syncObjects creates the resource's missing objects, and deletes the Services of the pods that a scale-down removes.
func (o *Operator) syncObjects(ctx context.Context, c component) error {
	if err := o.CreateMissing(ctx, o.objects(c)); err != nil {
		return err
	}
	for ordinal := c.Spec.Replicas; ordinal < o.syncedReplicas[c.Name]; ordinal++ {
		err := o.Client.CoreV1().Services(namespace).Delete(ctx, c.podService(ordinal).Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	o.syncedReplicas[c.Name] = c.Spec.Replicas
	return nil
}

func statusOf(c component, set *appsv1.StatefulSet) status {
	current := status{
		Phase:              "PROVISIONING",
		ObservedGeneration: c.Generation,
		Replicas:           c.Spec.Replicas,
		CurrentReplicas:    set.Status.Replicas,
		ReadyReplicas:      set.Status.ReadyReplicas,
	}
	if int(current.ReadyReplicas) == current.Replicas && current.CurrentReplicas == current.ReadyReplicas {
		current.Phase = "RUNNING"
	}
	return current
}
