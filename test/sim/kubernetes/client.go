package kubernetes

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clientset "k8s.io/client-go/kubernetes"
	typedapps "k8s.io/client-go/kubernetes/typed/apps/v1"
	typedauthorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	typedpolicy "k8s.io/client-go/kubernetes/typed/policy/v1"
	typedstorage "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Client returns a clientset for Decant that sends every request through the transport. The clientset and its parts
// embed nil interfaces, so calling a method that the simulation does not implement panics.
//
// For speed, the items of a list are shallow copies, which share their maps and slices with the stored objects.
func (c *Cluster) Client(transport wire.Transport) clientset.Interface {
	return client{caller: caller{cluster: c, transport: transport}}
}

type client struct {
	clientset.Interface
	caller
}

// IsWatchListSemanticsUnSupported makes an informer list first, and then watch.
func (client) IsWatchListSemanticsUnSupported() bool { return true }

func (c client) CoreV1() typedcore.CoreV1Interface          { return core{caller: c.caller} }
func (c client) AppsV1() typedapps.AppsV1Interface          { return apps{caller: c.caller} }
func (c client) PolicyV1() typedpolicy.PolicyV1Interface    { return policy{caller: c.caller} }
func (c client) StorageV1() typedstorage.StorageV1Interface { return storage{caller: c.caller} }
func (c client) AuthorizationV1() typedauthorization.AuthorizationV1Interface {
	return authorization{caller: c.caller}
}

type core struct {
	typedcore.CoreV1Interface
	caller
}

func (c core) Nodes() typedcore.NodeInterface { return nodes{caller: c.forResource("node", "")} }
func (c core) Pods(namespace string) typedcore.PodInterface {
	return pods{caller: c.forResource("pod", namespace)}
}
func (c core) PersistentVolumeClaims(namespace string) typedcore.PersistentVolumeClaimInterface {
	return pvcs{caller: c.forResource("claim", namespace)}
}
func (c core) PersistentVolumes() typedcore.PersistentVolumeInterface {
	return volumes{caller: c.forResource("volume", "")}
}
func (c core) ConfigMaps(namespace string) typedcore.ConfigMapInterface {
	return configMaps{caller: c.forResource("configmap", namespace)}
}

func (c core) Services(namespace string) typedcore.ServiceInterface {
	return services{caller: c.forResource("service", namespace)}
}

// services lists no Service, because the simulation has no clients outside Kubernetes.
type services struct {
	typedcore.ServiceInterface
	caller
}

func (c services) List(ctx context.Context, _ metav1.ListOptions) (*corev1.ServiceList, error) {
	return &corev1.ServiceList{}, c.constantRead(ctx, "list", "")
}

type apps struct {
	typedapps.AppsV1Interface
	caller
}

func (c apps) StatefulSets(namespace string) typedapps.StatefulSetInterface {
	return sets{caller: c.forResource("statefulset", namespace)}
}

type policy struct {
	typedpolicy.PolicyV1Interface
	caller
}

func (c policy) PodDisruptionBudgets(namespace string) typedpolicy.PodDisruptionBudgetInterface {
	return pdbs{caller: c.forResource("budget", namespace)}
}
func (c policy) Evictions(namespace string) typedpolicy.EvictionInterface {
	return evictions{caller: c.forResource("pod", namespace)}
}

type storage struct {
	typedstorage.StorageV1Interface
	caller
}

func (c storage) StorageClasses() typedstorage.StorageClassInterface {
	return classes{caller: c.forResource("storageclass", "")}
}

type authorization struct {
	typedauthorization.AuthorizationV1Interface
	caller
}

func (c authorization) SelfSubjectAccessReviews() typedauthorization.SelfSubjectAccessReviewInterface {
	return reviews{caller: c.caller}
}

type nodes struct {
	typedcore.NodeInterface
	caller
}

func (c nodes) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Node, error) {
	return get(ctx, c.caller, &c.cluster.nodes, name)
}

func (c nodes) List(ctx context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	found, err := list(ctx, c.caller, &c.cluster.nodes, options)
	return &corev1.NodeList{ListMeta: found.meta, Items: found.items}, err
}

func (c nodes) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return startWatch(ctx, c.caller, &c.cluster.nodes, options)
}

func (c nodes) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Node, error) {
	return patch(ctx, c.caller, &c.cluster.nodes, NodeChanged, name, kind, data)
}

func (c nodes) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.delete(ctx, name, options, c.cluster.deleteNode)
}

type pods struct {
	typedcore.PodInterface
	caller
}

func (c pods) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Pod, error) {
	return get(ctx, c.caller, &c.cluster.pods, name)
}

func (c pods) List(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	found, err := list(ctx, c.caller, &c.cluster.pods, options)
	return &corev1.PodList{ListMeta: found.meta, Items: found.items}, err
}

func (c pods) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return startWatch(ctx, c.caller, &c.cluster.pods, options)
}

func (c pods) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*corev1.Pod, error) {
	return patch(ctx, c.caller, &c.cluster.pods, PodChanged, name, kind, data)
}

func (c pods) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.delete(ctx, name, options, c.cluster.deletePod)
}

type pvcs struct {
	typedcore.PersistentVolumeClaimInterface
	caller
}

func (c pvcs) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.PersistentVolumeClaim, error) {
	return get(ctx, c.caller, &c.cluster.pvcs, name)
}

func (c pvcs) List(ctx context.Context, options metav1.ListOptions) (*corev1.PersistentVolumeClaimList, error) {
	found, err := list(ctx, c.caller, &c.cluster.pvcs, options)
	return &corev1.PersistentVolumeClaimList{ListMeta: found.meta, Items: found.items}, err
}

func (c pvcs) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*corev1.PersistentVolumeClaim, error) {
	return patch(ctx, c.caller, &c.cluster.pvcs, PVCChanged, name, kind, data)
}

func (c pvcs) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.delete(ctx, name, options, c.cluster.deletePVC)
}

type volumes struct {
	typedcore.PersistentVolumeInterface
	caller
}

func (c volumes) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.PersistentVolume, error) {
	return get(ctx, c.caller, &c.cluster.volumes, name)
}

func (c volumes) List(ctx context.Context, options metav1.ListOptions) (*corev1.PersistentVolumeList, error) {
	found, err := list(ctx, c.caller, &c.cluster.volumes, options)
	return &corev1.PersistentVolumeList{ListMeta: found.meta, Items: found.items}, err
}

type classes struct {
	typedstorage.StorageClassInterface
	caller
}

func (c classes) List(ctx context.Context, options metav1.ListOptions) (*storagev1.StorageClassList, error) {
	found, err := list(ctx, c.caller, &c.cluster.classes, options)
	return &storagev1.StorageClassList{ListMeta: found.meta, Items: found.items}, err
}

type sets struct {
	typedapps.StatefulSetInterface
	caller
}

func (c sets) Get(ctx context.Context, name string, _ metav1.GetOptions) (*appsv1.StatefulSet, error) {
	return get(ctx, c.caller, &c.cluster.sets, name)
}

func (c sets) List(ctx context.Context, options metav1.ListOptions) (*appsv1.StatefulSetList, error) {
	found, err := list(ctx, c.caller, &c.cluster.sets, options)
	return &appsv1.StatefulSetList{ListMeta: found.meta, Items: found.items}, err
}

func (c sets) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*appsv1.StatefulSet, error) {
	return patch(ctx, c.caller, &c.cluster.sets, StatefulSetChanged, name, kind, data)
}

type pdbs struct {
	typedpolicy.PodDisruptionBudgetInterface
	caller
}

func (c pdbs) List(ctx context.Context, options metav1.ListOptions) (*policyv1.PodDisruptionBudgetList, error) {
	found, err := list(ctx, c.caller, &c.cluster.pdbs, options)
	return &policyv1.PodDisruptionBudgetList{ListMeta: found.meta, Items: found.items}, err
}

func (c pdbs) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return startWatch(ctx, c.caller, &c.cluster.pdbs, options)
}

type configMaps struct {
	typedcore.ConfigMapInterface
	caller
}

func (c configMaps) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	return get(ctx, c.caller, &c.cluster.configMaps, name)
}

func (c configMaps) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	found, err := list(ctx, c.caller, &c.cluster.configMaps, options)
	return &corev1.ConfigMapList{ListMeta: found.meta, Items: found.items}, err
}

func (c configMaps) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return c.delete(ctx, name, options, c.cluster.deleteConfigMap)
}

func (c configMaps) Create(ctx context.Context, sent *corev1.ConfigMap, _ metav1.CreateOptions) (*corev1.ConfigMap, error) {
	return c.writeConfigMap(ctx, "create", sent, c.cluster.createConfigMap)
}

func (c configMaps) Update(ctx context.Context, sent *corev1.ConfigMap, _ metav1.UpdateOptions) (*corev1.ConfigMap, error) {
	return c.writeConfigMap(ctx, "update", sent, c.cluster.updateConfigMap)
}

type evictions struct {
	typedpolicy.EvictionInterface
	caller
}

func (c evictions) Evict(ctx context.Context, eviction *policyv1.Eviction) error {
	name, options, verb := eviction.Name, metav1.DeleteOptions{}, "evict"
	if eviction.DeleteOptions != nil {
		options = *eviction.DeleteOptions.DeepCopy()
	}
	if isDryRun(options) {
		verb = "try to evict"
	}
	return c.do(ctx, verb, name, !isDryRun(options), func() error { return c.cluster.evict(c.namespace, name, options) })
}

type reviews struct {
	typedauthorization.SelfSubjectAccessReviewInterface
	caller
}

func (c reviews) Create(ctx context.Context, review *authorizationv1.SelfSubjectAccessReview, _ metav1.CreateOptions) (*authorizationv1.SelfSubjectAccessReview, error) {
	asked := review.Spec.ResourceAttributes
	if err := c.forResource("permission", asked.Namespace).do(ctx, "review", asked.Resource+":"+asked.Verb, false, func() error { return nil }); err != nil {
		return nil, err
	}
	return &authorizationv1.SelfSubjectAccessReview{Spec: review.Spec, Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
}
