package conflicts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// The annotations on a Redpanda resource that pause its operator.
const (
	Managed       = "cluster.redpanda.com/managed"
	PauseUnbinder = "operator.redpanda.com/pause-pvc-unbinder"
)

// Operator says how to pause the operator of one kind of resource, which would otherwise undo a change of its StatefulSets.
type Operator struct {
	Rival upgrade.RivalKind
	// Resource is the kind's plural name in the API.
	Resource    string
	Annotations map[string]string
	// Finalizer, if set, is dropped by the operator once it has seen the pause, and put back before it does anything again.
	Finalizer string
}

var pausable = map[schema.GroupKind]Operator{
	{Group: "cluster.redpanda.com", Kind: "Redpanda"}: {
		Rival: upgrade.RivalRedpandaOperator, Resource: "redpandas", Finalizer: "operator.redpanda.com/finalizer",
		Annotations: map[string]string{Managed: "false", PauseUnbinder: "true"},
	},
	// Some of the operator's controllers read this resource's pause under one key, and some under the other.
	{Group: "redpanda.vectorized.io", Kind: "Cluster"}: {
		Rival: upgrade.RivalRedpandaOperator, Resource: "clusters",
		Annotations: map[string]string{Managed: "false", "redpanda.vectorized.io/managed": "false", PauseUnbinder: "true"},
	},
	{Group: "platform.confluent.io", Kind: "Kafka"}: {
		Rival: upgrade.RivalConfluentOperator, Resource: "kafkas", Annotations: map[string]string{"platform.confluent.io/block-reconcile": "true"},
	},
}

func newPause(cluster model.ClusterRef, owner *metav1.OwnerReference) model.OperatorPause {
	return model.OperatorPause{Cluster: cluster, APIVersion: owner.APIVersion, Kind: strings.TrimPrefix(owner.Kind, model.DefaultPauseKind), Name: owner.Name, Replicas: map[string]int32{}}
}

// OperatorOf is the one that the pause is for.
func OperatorOf(p model.OperatorPause) Operator {
	return pausable[schema.FromAPIVersionAndKind(p.APIVersion, cmp.Or(p.Kind, model.DefaultPauseKind)).GroupKind()]
}

// annotations words those that the pause sets.
func annotations(p model.OperatorPause) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(OperatorOf(p).Annotations)) {
		pairs = append(pairs, key+"="+OperatorOf(p).Annotations[key])
	}
	return strings.Join(pairs, " and ")
}

// pausedByDecant reports whether an upgrade pauses a StatefulSet's owner by itself.
func pausedByDecant(owner *metav1.OwnerReference) bool {
	_, known := pausable[schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()]
	return known
}

// ReasonsToStayPaused says, for each annotation that is not safe to restore, what the operator would then do, and what to fix first.
func ReasonsToStayPaused(o inventory.Objects, pause model.OperatorPause) map[string]string {
	reasons := map[string]string{}
	for i := range o.StatefulSets {
		set := &o.StatefulSets[i]
		if before, owned := pause.Replicas[set.Name]; owned && set.Namespace == pause.Cluster.Namespace && *set.Spec.Replicas != before {
			for key := range OperatorOf(pause).Annotations {
				reasons[key] = fmt.Sprintf("StatefulSet %s has %d replicas where it had %d, and the operator would undo that: declare the new count first", set.Name, *set.Spec.Replicas, before)
			}
		}
	}
	delete(reasons, PauseUnbinder) // the unbinder reacts to a pod, and not to the replicas
	for i := range o.Pods {
		pod := &o.Pods[i]
		set := o.StatefulSetOf(pod)
		if set == nil || pod.Namespace != pause.Cluster.Namespace || pod.Spec.NodeName != "" {
			continue
		}
		if _, owned := pause.Replicas[set.Name]; owned && len(o.VolumeUIDs(pod)) > 0 {
			reasons[PauseUnbinder] = fmt.Sprintf("pod %s cannot get to its disk, and the unbinder would delete its claims: get it running first", pod.Name)
		}
	}
	return reasons
}
