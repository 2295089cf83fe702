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
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const (
	pausedAnnotation     = "decant/paused"      // on an operator's resource: what to restore when the pause ends (see kube.Override)
	leftPausedAnnotation = "decant/left-paused" // on an operator's resource: why it was not safe to end the pause
	pausesAnnotation     = "decant/pauses"      // on a cluster's lock: the pauses that must be ended
)

func operatorOf(pause model.OperatorPause) controller.Operator {
	return controller.OperatorOf(operators, pause)
}

// canPause reports whether Decant knows how to pause the operator that owns a StatefulSet.
func canPause(owner *metav1.OwnerReference) bool {
	return operatorOf(model.OperatorPause{APIVersion: owner.APIVersion, Kind: owner.Kind}).Kind != ""
}

// planPauses plans a pause of each known operator that owns one of the cluster's StatefulSets. An operator would undo
// Decant's scaling, but the pause is needed even if nothing is scaled. An operator also restarts pods of an old
// revision, resets throttles, and ends the maintenance mode of a broker that has been down for a while.
func planPauses(r *controller.Review) {
	for _, set := range observed.StatefulSetsOf(r.Snapshot.Objects, r.Cluster) {
		owner := metav1.GetControllerOf(set)
		if owner == nil || !canPause(owner) {
			continue
		}
		if r.PauseOf(owner.Name) == nil {
			r.Pauses = append(r.Pauses, model.OperatorPause{
				Cluster: r.Cluster.Ref, APIVersion: owner.APIVersion, Name: owner.Name, Replicas: map[string]int32{},
				Kind: strings.TrimPrefix(owner.Kind, model.DefaultPauseKind), // a pause stores the default kind as ""
			})
		}
		r.PauseOf(owner.Name).Replicas[set.Name] = *set.Spec.Replicas
	}
	for _, pause := range r.Pauses {
		operator := operatorOf(pause)
		pairs := lists.Map(slices.Sorted(maps.Keys(operator.Annotations)), func(key string) string { return key + "=" + operator.Annotations[key] })
		r.Report(operator.ReportedAs, pause.String(), upgrade.RivalHeldOff,
			"it is annotated "+strings.Join(pairs, " and ")+" while the cluster is locked")
		if r.WillBeScaled {
			r.Notes = append(r.Notes, fmt.Sprintf("If a StatefulSet of %s ends with a different number of replicas, because it retires or "+
				"keeps a surge broker, the operator would undo that, so Decant leaves it paused. In that case, declare the new replica count, "+
				"and then remove the annotations that the upgrade's status names.", pause))
		}
	}
}

// ReasonsToStayPaused finds the annotations that must keep the operator paused after the upgrade. It maps each such
// annotation to a reason, which says what the operator would do if it were resumed, and what a person must fix first.
func ReasonsToStayPaused(o inventory.Objects, pause model.OperatorPause) map[string]string {
	operator, reasons := operatorOf(pause), map[string]string{}
	for i := range o.StatefulSets {
		set := &o.StatefulSets[i]
		if before, owned := pause.Replicas[set.Name]; owned && set.Namespace == pause.Cluster.Namespace && *set.Spec.Replicas != before {
			for key := range operator.Annotations {
				reasons[key] = fmt.Sprintf("StatefulSet %s has %d replicas where it had %d, and the operator would undo that. "+
					"First set the new count in the operator's resource", set.Name, *set.Spec.Replicas, before)
			}
		}
	}
	if operator.AdjustReasonsToStayPaused != nil {
		operator.AdjustReasonsToStayPaused(o, pause, reasons)
	}
	return reasons
}

// PermissionsToPause returns the permissions that Decant needs to pause the operators.
func PermissionsToPause(pauses []model.OperatorPause) (needs []kube.Permission) {
	for _, pause := range pauses {
		for _, need := range resourceOf(pause).Permissions(pause.Cluster.Namespace, "get", "patch") {
			need.Name = pause.Name
			needs = append(needs, need)
		}
	}
	return needs
}

// Pause pauses the operators of a locked cluster by annotating their resources. It first records the pauses in the
// lock, where a cleanup can find them.
func Pause(ctx context.Context, client *kube.Client, owner kube.Owner, cluster model.ClusterRef, pauses []model.OperatorPause) error {
	if len(pauses) == 0 {
		return nil
	}
	if err := client.RecordInLock(ctx, owner, cluster, pausesAnnotation, pauses); err != nil {
		return err
	}
	for _, pause := range pauses {
		if err := editPauseAnnotations(ctx, client, pause, func(override kube.Override, meta *metav1.ObjectMeta) { override.Set(meta, owner) }); err != nil {
			return err
		}
	}
	return nil
}

// RecordedPauses lists the pauses that the owner has recorded in a cluster's lock.
func RecordedPauses(ctx context.Context, client *kube.Client, owner kube.Owner, cluster model.ClusterRef) ([]model.OperatorPause, error) {
	records, err := kube.RecordsInLock[[]model.OperatorPause](ctx, client, owner, cluster, pausesAnnotation)
	return slices.Concat(records...), err
}

// CheckPaused returns a blocker until the operator has confirmed the pause by removing its finalizer from the resource.
// An operator that uses no finalizer counts as paused at once. CheckPaused returns an InterferenceError if somebody has
// ended the pause.
func CheckPaused(ctx context.Context, client *kube.Client, pause model.OperatorPause) (*upgrade.Blocker, error) {
	resource, err := resourceOf(pause).Get(ctx, client.Custom(), pause.Cluster.Namespace, pause.Name)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", pause, err)
	}
	operator := operatorOf(pause)
	for _, key := range slices.Sorted(maps.Keys(operator.Annotations)) {
		if wanted := operator.Annotations[key]; resource.Annotations[key] != wanted {
			return nil, &kube.InterferenceError{Subject: pause.String(), Change: "somebody changed the annotation " + key + ", which pauses the operator",
				Fix: fmt.Sprintf("Suspend any GitOps tool that reverts the annotation, and run `kubectl -n %s annotate --overwrite %s.%s %s %s=%s`. Or abort.",
					pause.Cluster.Namespace, operator.Resource, operator.Group, pause.Name, key, wanted)}
		}
	}
	if !slices.Contains(resource.Finalizers, operator.Finalizer) {
		return nil, nil
	}
	return &upgrade.Blocker{
		Reason: upgrade.ReasonRival, Subject: pause.String(),
		Message: "the operator has not confirmed that it is paused, which it does by removing the finalizer " + operator.Finalizer,
		Fix:     "Check that the operator is running. If it is turned off on purpose, remove that finalizer yourself.",
	}, nil
}

// Resume ends a pause by restoring the resource's original annotations. It leaves in place any annotation that is a key
// of reasons, and a person must remove that annotation later. Resume then explains why in leftPausedAnnotation, and
// also returns the explanation.
func Resume(ctx context.Context, client *kube.Client, owner kube.Owner, pause model.OperatorPause,
	reasons map[string]string,
) (explanation string, err error) {
	err = editPauseAnnotations(ctx, client, pause, func(override kube.Override, meta *metav1.ObjectMeta) {
		var sentences []string
		for _, key := range override.Release(meta, owner, slices.Collect(maps.Keys(reasons))...) {
			sentences = append(sentences, fmt.Sprintf("Upgrade %s left %s set: %s, then remove that annotation and this one.", owner.Upgrade, key, reasons[key]))
		}
		explanation = strings.Join(sentences, " ")
		if explanation != "" {
			metav1.SetMetaDataAnnotation(meta, leftPausedAnnotation, explanation)
		}
	})
	return explanation, kube.IgnoreNotFound(err)
}

func resourceOf(pause model.OperatorPause) kube.CustomResource[metav1.PartialObjectMetadata] {
	api := schema.FromAPIVersionAndKind(pause.APIVersion, "")
	return kube.CustomResource[metav1.PartialObjectMetadata]{Group: api.Group, Name: operatorOf(pause).Resource, Versions: []string{api.Version}}
}

func editPauseAnnotations(ctx context.Context, client *kube.Client, pause model.OperatorPause, change func(kube.Override, *metav1.ObjectMeta)) error {
	return resourceOf(pause).Edit(ctx, client.Custom(), pause.Cluster.Namespace, pause.Name, func(resource *metav1.PartialObjectMetadata) (map[string]any, error) {
		change(kube.Override{Annotation: pausedAnnotation, Values: operatorOf(pause).Annotations}, &resource.ObjectMeta)
		return nil, nil
	})
}
