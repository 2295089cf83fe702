package conflicts

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const (
	pausedAnnotation     = "decant/paused"      // on an operator's resource: who has paused its operator, and its annotations before
	leftPausedAnnotation = "decant/left-paused" // on an operator's resource: why it was not safe to end the pause
	pausesAnnotation     = "decant/pauses"      // on a lock: the operators' resources to restore
)

func newPause(cluster model.ClusterRef, owner *metav1.OwnerReference) model.OperatorPause {
	return model.OperatorPause{Cluster: cluster, APIVersion: owner.APIVersion, Kind: strings.TrimPrefix(owner.Kind, model.DefaultPauseKind), Name: owner.Name, Replicas: map[string]int32{}}
}

// annotations words those that the pause sets.
func annotations(p model.OperatorPause) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(operatorOf(p).Annotations)) {
		pairs = append(pairs, key+"="+operatorOf(p).Annotations[key])
	}
	return strings.Join(pairs, " and ")
}

func operatorOf(pause model.OperatorPause) controller.Operator {
	return controller.OperatorOf(operators, pause)
}

// pausedByDecant reports whether an upgrade pauses a StatefulSet's owner by itself.
func pausedByDecant(owner *metav1.OwnerReference) bool {
	return operatorOf(model.OperatorPause{APIVersion: owner.APIVersion, Kind: owner.Kind}).Kind != ""
}

// checkReconcilers pauses even where nothing is scaled. A reconciler also restarts pods of an old
// revision, sets throttles back, and ends the maintenance of a broker that has been down for a while.
func checkReconcilers(r *controller.Review) {
	for _, set := range observed.StatefulSetsOf(r.Snapshot.Objects, r.Cluster) {
		owner := metav1.GetControllerOf(set)
		if owner == nil || !pausedByDecant(owner) {
			continue
		}
		if r.PauseOf(owner.Name) == nil {
			r.Pauses = append(r.Pauses, newPause(r.Cluster.Ref, owner))
		}
		r.PauseOf(owner.Name).Replicas[set.Name] = *set.Spec.Replicas
	}
	for _, pause := range r.Pauses {
		r.Report(operatorOf(pause).ReportedAs, pause.String(), upgrade.RivalHeldOff, "it is annotated "+annotations(pause)+" while the cluster is locked")
		if r.Scaled {
			r.Notes = append(r.Notes, fmt.Sprintf("If a StatefulSet of %s retires or keeps a surge broker, the operator would undo that, so Decant then leaves it paused. Declare the new replicas, and then remove the annotations that the status names.", pause))
		}
	}
}

// ReasonsToStayPaused says, for each annotation that is not safe to restore, what the operator would then do, and what to fix first.
func ReasonsToStayPaused(o inventory.Objects, pause model.OperatorPause) map[string]string {
	operator, reasons := operatorOf(pause), map[string]string{}
	for i := range o.StatefulSets {
		set := &o.StatefulSets[i]
		if before, owned := pause.Replicas[set.Name]; owned && set.Namespace == pause.Cluster.Namespace && *set.Spec.Replicas != before {
			for key := range operator.Annotations {
				reasons[key] = fmt.Sprintf("StatefulSet %s has %d replicas where it had %d, and the operator would undo that: declare the new count first", set.Name, *set.Spec.Replicas, before)
			}
		}
	}
	if operator.AdjustReasons != nil {
		operator.AdjustReasons(o, pause, reasons)
	}
	return reasons
}

// PauseNeeds are the permissions that pausing takes.
func PauseNeeds(pauses []model.OperatorPause) (needs []kube.Permission) {
	for _, pause := range pauses {
		for _, need := range resourceOf(pause).Permissions(pause.Cluster.Namespace, "get", "patch") {
			need.Name = pause.Name
			needs = append(needs, need)
		}
	}
	return needs
}

// Pause annotates the operator resources of a locked cluster. It first lists them in the lock, where a cleanup finds them.
func Pause(ctx context.Context, client *kube.Client, owner kube.Owner, cluster model.ClusterRef, pauses []model.OperatorPause) error {
	if len(pauses) == 0 {
		return nil
	}
	if err := client.RecordInLock(ctx, owner, cluster, pausesAnnotation, pauses); err != nil {
		return err
	}
	for _, pause := range pauses {
		if err := editPaused(ctx, client, pause, func(paused kube.Override, meta *metav1.ObjectMeta) { paused.Set(meta, owner) }); err != nil {
			return err
		}
	}
	return nil
}

// Pauses lists what the owner has paused for a cluster, while it has the cluster's lock.
func Pauses(ctx context.Context, client *kube.Client, owner kube.Owner, cluster model.ClusterRef) ([]model.OperatorPause, error) {
	records, err := kube.RecordsInLock[[]model.OperatorPause](ctx, client, owner, cluster, pausesAnnotation)
	return slices.Concat(records...), err
}

// CheckPaused returns a blocker until the operator has shown that it has stopped, if it is one that shows that.
// It returns an InterferenceError if somebody has ended the pause.
func CheckPaused(ctx context.Context, client *kube.Client, pause model.OperatorPause) (*upgrade.Blocker, error) {
	resource, err := resourceOf(pause).Get(ctx, client.Custom(), pause.Cluster.Namespace, pause.Name)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", pause, err)
	}
	operator := operatorOf(pause)
	for _, key := range slices.Sorted(maps.Keys(operator.Annotations)) {
		if wanted := operator.Annotations[key]; resource.Annotations[key] != wanted {
			return nil, &kube.InterferenceError{Subject: pause.String(), Change: "somebody changed the annotation " + key + ", which pauses the operator",
				Fix: fmt.Sprintf("Set it to %q again, and suspend any GitOps tool that reverts it. Or abort.", wanted)}
		}
	}
	if !slices.Contains(resource.Finalizers, operator.Finalizer) {
		return nil, nil
	}
	return &upgrade.Blocker{
		Reason: upgrade.ReasonRival, Subject: pause.String(),
		Message: "its operator has not shown that it is paused, which it does by dropping the finalizer " + operator.Finalizer,
		Fix:     "Check that the operator runs. If it is switched off, remove that finalizer yourself.",
	}, nil
}

// Resume restores an operator's resource, except for the annotations that have a reason to stay.
// A person must restore those. Resume says so in an annotation on the resource, and returns that text.
func Resume(ctx context.Context, client *kube.Client, owner kube.Owner, pause model.OperatorPause, reasons map[string]string) (left string, err error) {
	err = editPaused(ctx, client, pause, func(paused kube.Override, meta *metav1.ObjectMeta) {
		var sentences []string
		for _, key := range paused.Release(meta, owner, slices.Collect(maps.Keys(reasons))...) {
			sentences = append(sentences, fmt.Sprintf("Upgrade %s left %s set: %s, then remove that annotation and this one.", owner.Upgrade, key, reasons[key]))
		}
		if left = strings.Join(sentences, " "); left != "" {
			metav1.SetMetaDataAnnotation(meta, leftPausedAnnotation, left)
		}
	})
	return left, kube.IgnoreNotFound(err)
}

func resourceOf(pause model.OperatorPause) kube.CustomResource[metav1.PartialObjectMetadata] {
	api := schema.FromAPIVersionAndKind(pause.APIVersion, "")
	return kube.CustomResource[metav1.PartialObjectMetadata]{Group: api.Group, Name: operatorOf(pause).Resource, Versions: []string{api.Version}}
}

func editPaused(ctx context.Context, client *kube.Client, pause model.OperatorPause, change func(kube.Override, *metav1.ObjectMeta)) error {
	return resourceOf(pause).Edit(ctx, client.Custom(), pause.Cluster.Namespace, pause.Name, func(resource *metav1.PartialObjectMetadata) (map[string]any, error) {
		change(kube.Override{Annotation: pausedAnnotation, Values: operatorOf(pause).Annotations}, &resource.ObjectMeta)
		return nil, nil
	})
}
