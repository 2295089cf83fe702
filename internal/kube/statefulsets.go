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

// SurgeRecord is a StatefulSet's replica count before an upgrade scaled it up or down, and the count that the upgrade
// last set. It is stored in an annotation of the StatefulSet, whose format needs the JSON key "set" for Current.
type SurgeRecord struct {
	Before  int32 `json:"before"`
	Current int32 `json:"set"`
	// Highest is the highest count that the upgrade has scaled up to. Format 1 did not record it.
	Highest int32 `json:"highest,omitempty"`
}

// SurgeRecordOf reads a StatefulSet's SurgeRecord, and reports whether the given upgrade, owner, has written one.
func SurgeRecordOf(owner Owner, set *appsv1.StatefulSet) (SurgeRecord, bool) {
	var record SurgeRecord
	ours := owner.HasLocked(set) && json.Unmarshal([]byte(set.Annotations[surgeAnnotation]), &record) == nil
	return record, ours
}

// Scale changes a StatefulSet's replicas from one exact count to another, and updates the SurgeRecord in the same
// write. If somebody else has changed the count, Scale changes nothing and returns an InterferenceError.
func (c *Client) Scale(ctx context.Context, owner Owner, namespace, name string, from, to int32) error {
	return Edit(ctx, c.api.AppsV1().StatefulSets(namespace), name, func(set *appsv1.StatefulSet) error {
		record, recorded := SurgeRecordOf(owner, set)
		replicas := *set.Spec.Replicas
		switch {
		case recorded && replicas == to && record.Current == to:
			return nil
		case replicas != from:
			return &InterferenceError{inventory.NameOf(set),
				fmt.Sprintf("somebody set this StatefulSet's replicas to %d where Decant expected %d", replicas, from),
				fmt.Sprintf("Scale it back to %d with `kubectl -n %s scale statefulset %s --replicas=%[1]d`. "+
					"If that removes brokers, first make sure that they have no data.", from, namespace, name)}
		case !recorded:
			record.Before = from
		}
		record.Current = to
		if highest := max(from, to); highest > record.Before {
			record.Highest = max(record.Highest, highest)
		}
		encoded, err := json.Marshal(record)
		owner.Annotate(&set.ObjectMeta)
		set.Annotations[surgeAnnotation], set.Spec.Replicas = string(encoded), &to
		return err
	})
}

// UndoScaleDown scales a StatefulSet back up, just far enough for the pod at position to exist. The first pod has
// position 0.
func (c *Client) UndoScaleDown(ctx context.Context, owner Owner, namespace, name string, position int32) error {
	set, err := c.StatefulSet(ctx, namespace, name)
	if err != nil || *set.Spec.Replicas > position {
		return err
	}
	record, _ := SurgeRecordOf(owner, set)
	return c.Scale(ctx, owner, namespace, name, record.Current, position+1)
}

// RemoveSurgeRecords removes the owner's SurgeRecord and lock annotations from the named StatefulSets. With no names,
// it does so for every StatefulSet in the namespace.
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
				delete(set.Annotations, surgeAnnotation)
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

// FenceScaling makes any Scale request that is still in flight fail. It changes the StatefulSet's resource version, by
// setting an annotation and removing it again.
func (c *Client) FenceScaling(ctx context.Context, namespace, name string) error {
	for _, annotate := range []bool{true, false} {
		err := Edit(ctx, c.api.AppsV1().StatefulSets(namespace), name, func(set *appsv1.StatefulSet) error {
			delete(set.Annotations, versionBumpAnnotation)
			if annotate {
				metav1.SetMetaDataAnnotation(&set.ObjectMeta, versionBumpAnnotation, "true")
			}
			return nil
		})
		if err != nil {
			return IgnoreNotFound(err)
		}
	}
	return nil
}
