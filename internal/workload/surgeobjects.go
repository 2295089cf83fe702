package workload

import (
	"context"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

const (
	surgeObjectPrefix = "decant/surge-object-" // on a lock: starts the key of each annotation that stores a SurgeObject
	addedByAnnotation = "decant/added-by"      // on an object that was created for a surge broker: the upgrade's id
)

// SurgeObject is an object, such as a Service or a Secret, that Decant creates or adds entries to for surge brokers.
// Decant records the object in the cluster's lock before writing it, and undoes the write before releasing the lock.
type SurgeObject struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// StatefulSet and Position identify the pod that needs the object. Position is the pod's ordinal minus the
	// StatefulSet's ordinals.start. Both fields are unset if the object is a temporary pool of brokers, such as a
	// KafkaNodePool.
	StatefulSet string `json:"statefulSet,omitempty"`
	Position    int32  `json:"position,omitempty"`
}

// RecordAndWriteSurgeObject records an object in the cluster's lock, and then calls write to create or change the
// object.
func RecordAndWriteSurgeObject(ctx context.Context, a Access, cluster model.ClusterRef, object SurgeObject, write func() error) error {
	if err := a.Kube.RecordInLock(ctx, a.Owner, cluster, surgeObjectPrefix+kube.Digest(object.Kind+"/"+object.Name), object); err != nil {
		return err
	}
	return write()
}

// RemoveSurgeObjects undoes what this upgrade has added for a cluster's surge brokers. It keeps the objects that a
// remaining broker still needs, and returns their names.
func RemoveSurgeObjects(ctx context.Context, a Access, cluster model.ClusterRef) (kept []string, _ error) {
	objects, err := kube.RecordsInLock[SurgeObject](ctx, a.Kube, a.Owner, cluster, surgeObjectPrefix)
	for _, object := range objects {
		name := model.WorkloadName{Kind: object.Kind}
		if object.StatefulSet != "" {
			name.Kind = model.StatefulSetKind
		}
		stays, err := KindOf[Scaler](a.Kube.Kinds(), name).RemoveSurgeObject(ctx, a, cluster.Namespace, object)
		if err != nil {
			return nil, err
		}
		if stays {
			kept = append(kept, object.Kind+" "+object.Name)
		}
	}
	return kept, err
}

// Creator is the part of a client that CreateSurgeObject needs.
type Creator[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
}

// CreateSurgeObject creates an object for a surge broker. It does nothing if Decant has already created the object.
// It returns an InterferenceError if somebody else's object has the name.
func CreateSurgeObject[T metav1.Object](ctx context.Context, objects Creator[T], owner kube.Owner, object T) error {
	existing, err := objects.Get(ctx, object.GetName(), metav1.GetOptions{})
	switch {
	case err == nil && existing.GetAnnotations()[addedByAnnotation] == "":
		return &kube.InterferenceError{Subject: inventory.NameOf(object),
			Change: "Decant needs this name for a surge broker, but an object that Decant did not create already has it",
			Fix:    "Delete or rename that object, or abort."}
	case !apierrors.IsNotFound(err):
		return err
	}
	annotations := map[string]string{addedByAnnotation: owner.Upgrade}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
	_, err = objects.Create(ctx, object, metav1.CreateOptions{FieldManager: kube.FieldManager})
	return err
}

// DeleteSurgeObject deletes an object if Decant created it. The deletion fails if the object has changed since it was
// read.
func DeleteSurgeObject(ctx context.Context, remove func(context.Context, string, metav1.DeleteOptions) error, object metav1.Object) error {
	if object.GetAnnotations()[addedByAnnotation] == "" {
		return nil
	}
	unchanged := &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	return kube.IgnoreNotFound(remove(ctx, object.GetName(), metav1.DeleteOptions{Preconditions: unchanged}))
}
