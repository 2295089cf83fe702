package kube

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
)

// Scope limits what Read lists. The zero value lists everything except what ForPlanning adds.
type Scope struct {
	// Namespace limits the pods, PVCs and StatefulSets.
	Namespace string
	// Node limits the pods and nodes. PVCs, StorageClasses and StatefulSets are then listed only if the node needs
	// them.
	Node string
	// ForPlanning adds the PodDisruptionBudgets. Without Node, it also adds the capacity of local CSI drivers, the
	// HorizontalPodAutoscalers, and the pods that operators have declared.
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
		if !objects.UsesStorage(scope.Node) && len(c.installationsIn(objects)) == 0 {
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

// ReadAround is like Read, but for one node. It lists every pod in extraNamespaces, and in each namespace that has a
// PVC on the node or a pod there for which hasState is true. The node's remaining pods come from the API server's
// cache, which is indexed by node, because a consistent list may have to scan every pod in etcd.
func (c *Client) ReadAround(ctx context.Context, node *corev1.Node, hasState func(*corev1.Pod) bool,
	extraNamespaces ...string) (inventory.Objects, error) {
	objects, scope, all := inventory.Objects{Kinds: c.kinds, Nodes: []corev1.Node{*node}}, Scope{Node: node.Name}, metav1.ListOptions{}
	var group errgroup.Group
	readInto(ctx, &group, &objects.Pods, c.api.CoreV1().Pods("").List, fromCache(scope.nodeFilter("spec.nodeName")))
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

// readStorage starts, in group, the reads of the PVCs, their classes, and the StatefulSets that create them.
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

// readAutoscalersAndDeclaredPods records a missing permission in objects, and does not treat it as an error.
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
	for _, installed := range c.installationsIn(*objects) {
		pods, resource, podsErr := installed.DeclaredPods(ctx, c.custom, installed.namespace)
		objects.DeclaredPods = append(objects.DeclaredPods, pods...)
		err = cmp.Or(err, unlessForbidden("list "+resource+" in "+installed.namespace, IgnoreNotFound(podsErr)))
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

// CustomKind is a kind of workload that has custom resources. The client reads them only in the namespaces that have a
// pod or a PVC with the kind's member labels.
type CustomKind interface {
	inventory.WorkloadKind
	// Resources returns the resources to list into Objects.Custom. A resource that is not served counts as empty.
	Resources() []Listable
	// DeclaredPods lists the pods whose full spec the operator has stored in a custom resource, and names the resource.
	DeclaredPods(ctx context.Context, api dynamic.Interface, namespace string) (_ []corev1.Pod, resource string, _ error)
	// Needs returns the permissions that an upgrade needs on the resources.
	Needs(namespace string, movesData bool) []Permission
	// PodSelector returns a label selector that matches at least the kind's members. Leftovers finds their namespaces
	// by it.
	PodSelector() string
	// SurgePods names the pods that the owner has added by editing a custom object, and has yet to remove.
	SurgePods(owner Owner, object metav1.Object) []string
}

// installation is a CustomKind together with one namespace that has members of that kind.
type installation struct {
	CustomKind
	namespace string
}

func (c *Client) installationsIn(objects inventory.Objects) (found []installation) {
	for _, kind := range inventory.OfType[CustomKind](c.kinds) {
		seen := sets.New[string]()
		add := func(object metav1.Object) {
			if namespace := object.GetNamespace(); kind.LabelsOf(object).IsMember && !seen.Has(namespace) {
				seen.Insert(namespace)
				found = append(found, installation{kind, namespace})
			}
		}
		for i := range objects.Pods {
			add(&objects.Pods[i])
		}
		for i := range objects.PVCs {
			add(&objects.PVCs[i])
		}
	}
	return found
}

// readCustom lists the custom resources of each installation. Unless the scope names a namespace, it skips the
// namespaces that Decant may not read, so that an unrelated cluster does not stop the upgrade of other nodes.
func (c *Client) readCustom(ctx context.Context, scope Scope, objects *inventory.Objects) error {
	for _, installed := range c.installationsIn(*objects) {
		for _, resource := range installed.Resources() {
			listed, err := resource.listObjects(ctx, c.custom, installed.namespace)
			if IgnoreNotFound(err) != nil && (!apierrors.IsForbidden(err) || scope.Namespace != "") {
				return err
			}
			objects.Custom = append(objects.Custom, listed...)
		}
	}
	return nil
}
