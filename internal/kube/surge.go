package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// SurgeRecord is a StatefulSet's replicas before Decant changed them, and as Decant last set them.
type SurgeRecord struct {
	Before  int32 `json:"before"`
	Current int32 `json:"set"`
}

// SurgeRecordOf reads the owner's surge from a StatefulSet.
func SurgeRecordOf(owner Owner, set *appsv1.StatefulSet) (SurgeRecord, bool) {
	var mark SurgeRecord
	ours := owner.HasLocked(set) && json.Unmarshal([]byte(set.Annotations[markSurge]), &mark) == nil
	return mark, ours
}

// Scale changes a StatefulSet's replicas from one exact count to another, and marks the
// change in the same write. A count that is neither was set by somebody else, and stays.
func (c *Client) Scale(ctx context.Context, owner Owner, namespace, name string, from, to int32) error {
	return Edit(ctx, c.api.AppsV1().StatefulSets(namespace), name, func(set *appsv1.StatefulSet) error {
		mark, marked := SurgeRecordOf(owner, set)
		replicas := *set.Spec.Replicas
		switch {
		case marked && replicas == to && mark.Current == to:
			return nil
		case replicas != from:
			return &InterferenceError{inventory.NameOf(set), fmt.Sprintf("somebody set its replicas to %d where Decant expected %d", replicas, from),
				fmt.Sprintf("Scale it back to %d once no broker that this would remove holds data.", from)}
		case !marked:
			mark.Before = from
		}
		mark.Current = to
		encoded, err := json.Marshal(mark)
		owner.Annotate(&set.ObjectMeta)
		set.Annotations[markSurge], set.Spec.Replicas = string(encoded), &to
		return err
	})
}

// ScaleBack undoes the owner's scaling down as far as it takes for the pod at a position to exist.
func (c *Client) ScaleBack(ctx context.Context, owner Owner, namespace, name string, position int32) error {
	set, err := c.StatefulSet(ctx, namespace, name)
	if err != nil || *set.Spec.Replicas > position {
		return err
	}
	mark, _ := SurgeRecordOf(owner, set)
	return c.Scale(ctx, owner, namespace, name, mark.Current, position+1)
}

// RemoveSurgeRecords removes the owner's marks from the StatefulSets of a namespace: those named, or all.
func (c *Client) RemoveSurgeRecords(ctx context.Context, owner Owner, namespace string, names ...string) error {
	sets := c.api.AppsV1().StatefulSets(namespace)
	list, err := sets.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, listed := range list.Items {
		if !owner.HasLocked(&listed) || len(names) > 0 && !slices.Contains(names, listed.Name) {
			continue
		}
		err := Edit(ctx, sets, listed.Name, func(set *appsv1.StatefulSet) error {
			if owner.HasLocked(set) {
				delete(set.Annotations, markSurge)
				RemoveOwnerAnnotations(&set.ObjectMeta)
			}
			return nil
		})
		if IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// StatefulSet reads one StatefulSet.
func (c *Client) StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error) {
	return c.api.AppsV1().StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
}

// FenceScaling changes the version of a StatefulSet, so that a Scale which is still on its way has either arrived or never will.
func (c *Client) FenceScaling(ctx context.Context, namespace, name string) error {
	for _, marked := range []bool{true, false} {
		err := Edit(ctx, c.api.AppsV1().StatefulSets(namespace), name, func(set *appsv1.StatefulSet) error {
			delete(set.Annotations, markSpared)
			if marked {
				metav1.SetMetaDataAnnotation(&set.ObjectMeta, markSpared, "true")
			}
			return nil
		})
		if err != nil {
			return IgnoreNotFound(err)
		}
	}
	return nil
}
