package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/test/sim/wire"
)

// caller sends requests about one kind of object. The transport may serve a request late or twice, so caller copies
// what it sends, and builds a new reply each time the request is served.
type caller struct {
	cluster   *Cluster
	transport wire.Transport
	// noun names the kind in each request's subject. The subject seeds a random stream, so rewording a noun, such as
	// "claim" for a PVC or "budget" for a PDB, changes what each seed does.
	noun, namespace string
}

func (c caller) forResource(noun, namespace string) caller {
	c.noun, c.namespace = noun, namespace
	return c
}

func (c caller) request(verb, name string, writes bool) wire.Request {
	subject := c.noun
	name = path.Join(c.namespace, name)
	if name != "" {
		subject += " " + name
	}
	return wire.Request{To: wire.Kubernetes, Verb: verb, Subject: subject, IsWrite: writes}
}

// do sends one request. It ignores the transport's lag, because the API server's reads are never stale. It passes each
// write through Decant's fence itself, because this client does not use HTTP and so bypasses fence.Transport.
func (c caller) do(ctx context.Context, verb, name string, writes bool, serve func() error) error {
	if writes {
		if err := fence.Check(ctx); err != nil {
			return err
		}
	}
	err := c.transport(ctx, c.request(verb, name, writes), func(time.Duration) (err error) {
		c.cluster.As(Decant, func() { err = serve() })
		return err
	})
	if writes && err != nil && (errors.Is(err, wire.ErrUnanswered) || ctx.Err() != nil || apierrors.IsInternalError(err)) {
		fence.RecordUnanswered(ctx)
	}
	return err
}

// objectRequest sends a request whose reply is a stored object, and returns a copy that the caller may modify.
func objectRequest[T any, P objectPointer[T]](ctx context.Context, c caller, verb, name string, serve func() (P, error)) (P, error) {
	var reply atomic.Pointer[P]
	if err := c.do(ctx, verb, name, verb != "get", keepFirstReply(&reply, serve)); err != nil {
		return nil, err
	}
	return (*reply.Load()).DeepCopyObject().(P), nil
}

// keepFirstReply wraps serve so that its first successful reply is stored in kept. If the transport serves the request
// again later, the stored reply does not change.
func keepFirstReply[R any](kept *atomic.Pointer[R], serve func() (R, error)) func() error {
	return func() error {
		reply, err := serve()
		if err == nil {
			kept.CompareAndSwap(nil, &reply)
		}
		return err
	}
}

func get[T any, P objectPointer[T]](ctx context.Context, c caller, t *table[T, P], name string) (P, error) {
	if name == "" {
		return nil, errors.New("resource name may not be empty") // as client-go says
	}
	return objectRequest(ctx, c, "get", name, func() (P, error) { return t.require(c.namespace, name, nil) })
}

type listing[T any] struct {
	meta  metav1.ListMeta
	items []T
}

// list sends a list request. It ignores options.Limit, as a real server may.
func list[T any, P objectPointer[T]](ctx context.Context, c caller, t *table[T, P], options metav1.ListOptions) (listing[T], error) {
	matches, err := c.selector(options)
	if err != nil {
		return listing[T]{}, err
	}
	type snapshot struct {
		rows    []P
		version int
	}
	var reply atomic.Pointer[snapshot]
	if err := c.do(ctx, "list", selectorText(options), false, keepFirstReply(&reply, func() (snapshot, error) { return snapshot{t.rows, c.cluster.version}, nil })); err != nil {
		return listing[T]{}, err
	}
	seen := reply.Load()
	rows := slices.DeleteFunc(slices.Clone(seen.rows), func(row P) bool { return !matches(row) })
	items := make([]T, len(rows))
	for i, row := range rows {
		items[i] = *row
	}
	return listing[T]{metav1.ListMeta{ResourceVersion: strconv.Itoa(seen.version)}, items}, nil
}

func selectorText(options metav1.ListOptions) string {
	return path.Join(options.FieldSelector, options.LabelSelector)
}

func (c caller) selector(options metav1.ListOptions) (func(Object) bool, error) {
	inNamespace := func(object Object) bool { return c.namespace == "" || object.GetNamespace() == c.namespace }
	if options.LabelSelector == "" && options.FieldSelector == "" {
		return inNamespace, nil
	}
	byLabel, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	byField, err := fields.ParseSelector(options.FieldSelector)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, term := range byField.Requirements() {
		if term.Field != nameField && (term.Field != nodeField || c.noun != "pod") {
			return nil, apierrors.NewBadRequest("field label not supported: " + term.Field)
		}
	}
	return func(object Object) bool {
		return inNamespace(object) && byLabel.Matches(labels.Set(object.GetLabels())) && byField.Matches(fieldsOf{object})
	}, nil
}

const nameField, nodeField = "metadata.name", "spec.nodeName"

type fieldsOf struct{ Object }

func (fieldsOf) Has(string) bool { return true }

func (f fieldsOf) Get(field string) string {
	if field == nodeField {
		return f.Object.(*corev1.Pod).Spec.NodeName
	}
	return f.GetName()
}

func patch[T any, P objectPointer[T]](ctx context.Context, c caller, t *table[T, P], changeKind ChangeKind, name string, kind types.PatchType, data []byte) (P, error) {
	if kind != types.StrategicMergePatchType {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the simulation knows no patch of type %s", kind))
	}
	data = slices.Clone(data)
	return objectRequest(ctx, c, "patch", name, func() (P, error) {
		before, err := t.require(c.namespace, name, nil)
		if err != nil {
			return nil, err
		}
		after := P(new(T))
		if err := merge(before, data, after); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return t.update(changeKind, before, after)
	})
}

func merge(before Object, data []byte, after Object) error {
	var changes map[string]any
	if err := json.Unmarshal(data, &changes); err != nil {
		return err
	}
	delete(changes, "status") // only the status subresource can write the status
	merged, err := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	if err != nil {
		return err
	}
	if merged, err = strategicpatch.StrategicMergeMapPatch(merged, changes, before); err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(merged, after)
}

// update stores a client's write. A write that changes nothing keeps the resource version.
func (t *table[T, P]) update(kind ChangeKind, before, after P) (P, error) {
	if version := after.GetResourceVersion(); version != "" && version != before.GetResourceVersion() {
		return nil, t.conflictError(before.GetName())
	}
	after.SetResourceVersion(before.GetResourceVersion())
	after.SetUID(before.GetUID())
	after.SetCreationTimestamp(before.GetCreationTimestamp())
	if equality.Semantic.DeepEqual(before, after) {
		return before, nil
	}
	if set, isSet := Object(after).(*appsv1.StatefulSet); isSet && *set.Spec.Replicas != *Object(before).(*appsv1.StatefulSet).Spec.Replicas {
		set.Generation++
	}
	t.cluster.announce(Change{Kind: kind, Before: before, After: after})
	return t.put(after), nil
}

func (c caller) delete(ctx context.Context, name string, options metav1.DeleteOptions, serve func(namespace, name string, options metav1.DeleteOptions) error) error {
	options = *options.DeepCopy()
	verb := "delete"
	if isDryRun(options) {
		verb = "try to delete"
	}
	return c.do(ctx, verb, name, !isDryRun(options), func() error { return serve(c.namespace, name, options) })
}

func (c caller) writeConfigMap(ctx context.Context, verb string, sent *corev1.ConfigMap, serve func(*corev1.ConfigMap) (*corev1.ConfigMap, error)) (*corev1.ConfigMap, error) {
	sent = sent.DeepCopy()
	sent.Namespace = c.namespace
	return objectRequest(ctx, c, verb, sent.Name, func() (*corev1.ConfigMap, error) { return serve(sent.DeepCopy()) })
}

func (c *Cluster) createConfigMap(sent *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if c.configMaps.get(sent.Namespace, sent.Name) != nil {
		return nil, apierrors.NewAlreadyExists(c.configMaps.resource, sent.Name)
	}
	c.announce(Change{Kind: LockCreated, After: sent})
	return c.configMaps.put(sent), nil
}

func (c *Cluster) updateConfigMap(sent *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	var sameUID *metav1.Preconditions
	if sent.UID != "" {
		sameUID = &metav1.Preconditions{UID: &sent.UID}
	}
	before, err := c.configMaps.require(sent.Namespace, sent.Name, sameUID)
	if err != nil {
		return nil, err
	}
	return c.configMaps.update(LockChanged, before, sent)
}
