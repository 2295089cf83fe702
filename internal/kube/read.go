package kube

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
)

// Scope limits what Read lists. With the zero value, Read lists the objects of every namespace and node, but not the
// extra kinds of object that only a plan needs.
type Scope struct {
	// Namespace limits the pods, PVCs and StatefulSets.
	Namespace string
	// Node limits the pods and nodes. PVCs, StorageClasses and StatefulSets are then listed only if a pod on the node
	// uses storage, or is a broker or a voter of an operator such as Strimzi (see CustomKind).
	Node string
	// ForPlanning adds the PodDisruptionBudgets. If Node is empty, it also adds the capacity of local CSI drivers, the
	// HorizontalPodAutoscalers, and the pod specs that operators store in custom resources.
	ForPlanning bool
}

func (s Scope) nodeFilter(field string) metav1.ListOptions {
	if s.Node == "" {
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, s.Node).String()}
}

// Read lists the objects that decisions need, from the API server and never from a cache.
func (c *Client) Read(ctx context.Context, scope Scope) (inventory.Objects, error) {
	objects := inventory.Objects{Kinds: c.kinds}
	var group errgroup.Group
	core, storage, all := c.api.CoreV1(), c.api.StorageV1(), metav1.ListOptions{}
	readInto(ctx, &group, &objects.Nodes, core.Nodes().List, scope.nodeFilter("metadata.name"))
	readInto(ctx, &group, &objects.Pods, core.Pods(scope.Namespace).List, scope.nodeFilter("spec.nodeName"))
	readInto(ctx, &group, &objects.Volumes, core.PersistentVolumes().List, all)
	if scope.ForPlanning {
		readInto(ctx, &group, &objects.PDBs, c.api.PolicyV1().PodDisruptionBudgets(scope.Namespace).List, all)
	}
	if scope.Node != "" {
		if err := group.Wait(); err != nil {
			return objects, err
		}
		if !objects.UsesStorage(scope.Node) && len(c.customKindsInUse(objects)) == 0 {
			return objects, nil
		}
	}
	c.readStorage(ctx, &group, scope.Namespace, &objects)
	if err := group.Wait(); err != nil {
		return objects, err
	}
	if scope.ForPlanning && scope.Node == "" {
		if objects.HasLocalCSIVolumes() {
			readInto(ctx, &group, &objects.CSINodes, storage.CSINodes().List, all)
			readInto(ctx, &group, &objects.Capacities, storage.CSIStorageCapacities("").List, all)
		}
		group.Go(func() error { return c.readAutoscalersAndDeclaredPods(ctx, scope.Namespace, &objects) })
		if err := group.Wait(); err != nil {
			return objects, err
		}
	}
	err := c.readCustom(ctx, scope, &objects)
	return objects, err
}

// ReadForNode reads the objects that a decision about one node needs. It lists all the pods of these namespaces:
//
//   - extraNamespaces
//   - each namespace that has a PVC on the node
//   - each namespace that has a pod on the node for which hasState is true
//
// From other namespaces it lists only the node's pods. Those come from the API server's cache, which is indexed by
// node, because a consistent list may have to scan every pod in etcd.
func (c *Client) ReadForNode(ctx context.Context, node *corev1.Node, hasState func(*corev1.Pod) bool,
	extraNamespaces ...string) (inventory.Objects, error) {
	objects, scope, all := inventory.Objects{Kinds: c.kinds, Nodes: []corev1.Node{*node}}, Scope{Node: node.Name}, metav1.ListOptions{}
	var group errgroup.Group
	readInto(ctx, &group, &objects.Pods, c.api.CoreV1().Pods("").List, fromServerCache(scope.nodeFilter("spec.nodeName")))
	readInto(ctx, &group, &objects.Volumes, c.api.CoreV1().PersistentVolumes().List, all)
	c.readStorage(ctx, &group, "", &objects)
	if err := group.Wait(); err != nil {
		return objects, err
	}
	namespaces := sets.New(extraNamespaces...)
	for _, pvc := range objects.PVCsOn(node) {
		namespaces.Insert(pvc.Namespace)
	}
	for _, pod := range objects.PodsOn(node.Name) {
		if hasState(pod) {
			namespaces.Insert(pod.Namespace)
		}
	}
	objects.Pods = slices.DeleteFunc(objects.Pods, func(pod corev1.Pod) bool { return namespaces.Has(pod.Namespace) })
	for _, namespace := range sets.List(namespaces) {
		pods, err := c.Pods(ctx, namespace)
		if err != nil {
			return objects, err
		}
		objects.Pods = append(objects.Pods, pods...)
	}
	err := c.readCustom(ctx, scope, &objects)
	return objects, err
}

// readStorage starts goroutines in group that list the PVCs, StorageClasses and StatefulSets. The caller must wait for
// group.
func (c *Client) readStorage(ctx context.Context, group *errgroup.Group, namespace string, objects *inventory.Objects) {
	all := metav1.ListOptions{}
	readInto(ctx, group, &objects.PVCs, c.api.CoreV1().PersistentVolumeClaims(namespace).List, all)
	readInto(ctx, group, &objects.StorageClasses, c.api.StorageV1().StorageClasses().List, all)
	readInto(ctx, group, &objects.StatefulSets, c.api.AppsV1().StatefulSets(namespace).List, all)
}

func readInto[T any, L runtime.Object](ctx context.Context, group *errgroup.Group, into *[]T, list listFunc[L], options metav1.ListOptions) {
	group.Go(func() (err error) {
		*into, err = listAll[T](ctx, list, options)
		return err
	})
}

// readAutoscalersAndDeclaredPods lists the HorizontalPodAutoscalers, and the pod specs that operators store in custom
// resources. A missing permission is not an error, and is added to objects.MissingPermissions.
func (c *Client) readAutoscalersAndDeclaredPods(ctx context.Context, namespace string, objects *inventory.Objects) (err error) {
	unlessForbidden := func(permission string, err error) error {
		if apierrors.IsForbidden(err) {
			objects.MissingPermissions = append(objects.MissingPermissions, permission)
			return nil
		}
		return err
	}
	autoscalers := c.api.AutoscalingV2().HorizontalPodAutoscalers(namespace)
	objects.Autoscalers, err = listAll[autoscalingv2.HorizontalPodAutoscaler](ctx, autoscalers.List, metav1.ListOptions{})
	err = unlessForbidden("list horizontalpodautoscalers", err)
	for _, kind := range c.customKindsInUse(*objects) {
		pods, resource, podsErr := kind.DeclaredPods(ctx, c.custom, kind.namespace)
		objects.DeclaredPods = append(objects.DeclaredPods, pods...)
		err = cmp.Or(err, unlessForbidden("list "+resource+" in "+kind.namespace, IgnoreNotFound(podsErr)))
	}
	return err
}

// PDBs lists a namespace's PodDisruptionBudgets.
func (c *Client) PDBs(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	return listAll[policyv1.PodDisruptionBudget](ctx, c.api.PolicyV1().PodDisruptionBudgets(namespace).List, metav1.ListOptions{})
}

// VolumeAttachments lists the VolumeAttachments. It returns none if Decant lacks the permission, which leaves the
// caller with only the attachments in the node's status.
func (c *Client) VolumeAttachments(ctx context.Context) ([]storagev1.VolumeAttachment, error) {
	attachments, err := listAll[storagev1.VolumeAttachment](ctx, c.api.StorageV1().VolumeAttachments().List, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	return attachments, err
}

// pageSize limits the memory that one list response takes, in the API server and in the worker.
const pageSize = 500

// listFunc is the List method of a client whose lists have type L.
type listFunc[L any] func(context.Context, metav1.ListOptions) (L, error)

// listAll reads every page of a list. All pages have the same resource version, so the result is consistent.
func listAll[T any, L runtime.Object](ctx context.Context, list listFunc[L], options metav1.ListOptions) ([]T, error) {
	var pages [][]T
	for options.Limit = pageSize; ; {
		page, err := list(ctx, options)
		if err != nil {
			return nil, err
		}
		items, itemsErr := meta.GetItemsPtr(page)
		listMeta, metaErr := meta.ListAccessor(page)
		if err := cmp.Or(itemsErr, metaErr); err != nil {
			return nil, err
		}
		pages = append(pages, *items.(*[]T))
		if pods, arePods := items.(*[]corev1.Pod); arePods {
			shrinkPods(*pods, listMeta.GetContinue() != "")
		}
		options.Continue = listMeta.GetContinue()
		if options.Continue == "" {
			break
		}
	}
	if len(pages) == 1 {
		return pages[0], nil // Concat would copy the page
	}
	return slices.Concat(pages...), nil
}

// shrinkPods reduces the memory that a page of pods takes, because planning keeps every pod of the Kubernetes cluster
// in memory. If more pages follow, each pod also shares its equal fields with the previous pod, which is usually a
// replica of the same workload. Callers must therefore copy a listed pod before they change it.
func shrinkPods(pods []corev1.Pod, morePages bool) {
	for i := range pods {
		trimPod(&pods[i])
		if i > 0 && morePages {
			shareEqualParts(&pods[i], &pods[i-1])
		}
	}
}

func shareEqualParts(pod, previous *corev1.Pod) {
	shareIfEqual(&pod.Labels, previous.Labels)
	shareIfEqual(&pod.Annotations, previous.Annotations)
	shareIfEqual(&pod.Spec.Affinity, previous.Spec.Affinity)
	shareIfEqual(&pod.Spec.Tolerations, previous.Spec.Tolerations)
	for i := range min(len(pod.Spec.Volumes), len(previous.Spec.Volumes)) {
		shareIfEqual(&pod.Spec.Volumes[i].Projected, previous.Spec.Volumes[i].Projected)
	}
	shareContainers(pod.Spec.InitContainers, previous.Spec.InitContainers)
	shareContainers(pod.Spec.Containers, previous.Spec.Containers)
}

// shareContainers shares the containers' equal fields one by one. Whole containers are never equal, because each pod
// mounts its ServiceAccount token under a different name.
func shareContainers(containers, previous []corev1.Container) {
	for i := range min(len(containers), len(previous)) {
		shareIfEqual(&containers[i].Command, previous[i].Command)
		shareIfEqual(&containers[i].Args, previous[i].Args)
		shareIfEqual(&containers[i].Env, previous[i].Env)
		shareIfEqual(&containers[i].Resources, previous[i].Resources)
	}
}

func shareIfEqual[T any](own *T, other T) {
	if reflect.DeepEqual(*own, other) {
		*own = other
	}
}

// Decant reads a pod's managed fields only to learn whether the pod's creator set spec.nodeName. onlyNodeName is the
// smallest value that says so.
var onlyNodeName = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}

// trimPod drops the parts of a listed pod that take the most memory, and that Decant never reads.
func trimPod(pod *corev1.Pod) {
	if slices.ContainsFunc(pod.ManagedFields, inventory.SetsNodeName) {
		pod.ManagedFields = onlyNodeName
	} else {
		pod.ManagedFields = nil
	}
	for _, statuses := range []*[]corev1.ContainerStatus{&pod.Status.InitContainerStatuses, &pod.Status.ContainerStatuses} {
		if slices.ContainsFunc(*statuses, func(status corev1.ContainerStatus) bool { return status.ImageID != "" }) {
			trimmed := make([]corev1.ContainerStatus, len(*statuses))
			for i, status := range *statuses {
				trimmed[i] = corev1.ContainerStatus{Name: status.Name, State: status.State,
					Ready: status.Ready, RestartCount: status.RestartCount, Started: status.Started}
			}
			*statuses = trimmed
		}
	}
}
