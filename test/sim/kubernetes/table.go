package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// Object is anything that the API server stores.
type Object interface {
	metav1.Object
	runtime.Object
}

type objectPointer[T any] interface {
	*T
	Object
}

// table stores the objects of one kind, sorted by namespace and name. Each write replaces rows with a new slice, so it
// is safe to write to the table while looping over rows.
type table[T any, P objectPointer[T]] struct {
	cluster  *Cluster
	resource schema.GroupResource
	rows     []P
}

func (t *table[T, P]) init(cluster *Cluster, group, resource string) {
	t.cluster, t.resource = cluster, schema.GroupResource{Group: group, Resource: resource}
}

func (t *table[T, P]) search(namespace, name string) (int, bool) {
	return slices.BinarySearchFunc(t.rows, name, func(row P, name string) int {
		return cmp.Or(strings.Compare(row.GetNamespace(), namespace), strings.Compare(row.GetName(), name))
	})
}

func (t *table[T, P]) get(namespace, name string) P {
	if at, found := t.search(namespace, name); found {
		return t.rows[at]
	}
	return nil
}

// require returns an object, or the API server's error if the object is missing or fails the preconditions.
func (t *table[T, P]) require(namespace, name string, wanted *metav1.Preconditions) (P, error) {
	row := t.get(namespace, name)
	switch {
	case row == nil:
		return nil, apierrors.NewNotFound(t.resource, name)
	case wanted != nil && wanted.UID != nil && *wanted.UID != row.GetUID():
		return nil, apierrors.NewConflict(t.resource, name,
			fmt.Errorf("the UID in the precondition (%s) does not match the UID in record (%s)", *wanted.UID, row.GetUID()))
	case wanted != nil && wanted.ResourceVersion != nil && *wanted.ResourceVersion != row.GetResourceVersion():
		return nil, t.conflictError(name)
	}
	return row, nil
}

func (t *table[T, P]) conflictError(name string) error {
	return apierrors.NewConflict(t.resource, name, errors.New("the object has been modified; please apply your changes to the latest version and try again"))
}

// put stores an object, which the caller must not alter afterwards.
func (t *table[T, P]) put(row P) P {
	at, found := t.search(row.GetNamespace(), row.GetName())
	if !found {
		row.SetUID(types.UID(t.cluster.uniqueName("uid")))
		row.SetCreationTimestamp(now())
		t.rows = slices.Concat(t.rows[:at], []P{row}, t.rows[at:])
		t.record(watch.Added, nil, row)
		return row
	}
	before := t.rows[at]
	t.rows = slices.Clone(t.rows)
	t.rows[at] = row
	t.record(watch.Modified, before, row)
	return row
}

// edit replaces an object with a changed copy.
func (t *table[T, P]) edit(row P, change func(P)) P {
	row = row.DeepCopyObject().(P)
	change(row)
	return t.put(row)
}

func (t *table[T, P]) remove(row P) {
	at, _ := t.search(row.GetNamespace(), row.GetName())
	t.rows = slices.Concat(t.rows[:at], t.rows[at+1:])
	last := *row
	t.record(watch.Deleted, row, &last)
}

func (t *table[T, P]) record(kind watch.EventType, before Object, after P) {
	c := t.cluster
	c.version++
	c.changed = true
	after.SetResourceVersion(strconv.Itoa(c.version))
	c.recordEvent(t.resource.Resource, kind, before, after)
}
