package kube

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// Permission is one verb on one kind of object.
type Permission = authorizationv1.ResourceAttributes

// Permissions returns one permission for each verb on a resource. resource may name a subresource, as in
// "pods/eviction".
func Permissions(namespace, group, resource string, verbs ...string) []Permission {
	resource, subresource, _ := strings.Cut(resource, "/")
	list := make([]Permission, len(verbs))
	for i, verb := range verbs {
		list[i] = Permission{Namespace: namespace, Group: group, Resource: resource, Subresource: subresource, Verb: verb}
	}
	return list
}

// Needs describes what an upgrade will do, which determines the permissions that it needs.
type Needs struct {
	DeletesNodes bool
	// ForceDeletesPods is true for a rebuild, which may have to force-delete any pod on a dead node.
	ForceDeletesPods bool
	// BrokerNamespaces are the namespaces of the upgrade's broker clusters.
	BrokerNamespaces   []string
	DeletesBrokerDisks bool
	// NodeLocalPodNamespaces are the namespaces of the pods that have local disks on the upgrade's nodes. Decant may
	// give such a pod a toleration for the cordon, so that the pod can return to its disk.
	NodeLocalPodNamespaces []string
	// Objects are searched for clusters that an operator runs, which need permissions on the operator's resources.
	Objects inventory.Objects
	// LocalCSI is true if a CSI driver keeps volumes on the nodes.
	LocalCSI bool
	// Extra are further permissions, such as those that the provider needs.
	Extra []Permission
}

func (c *Client) permissionsFor(needs Needs) []Permission {
	list := slices.Concat(needs.Extra,
		Permissions("", "", "nodes", "get", "list", "watch", "patch"),
		Permissions("", "", "pods", "list", "watch"),
		Permissions("", "", "pods/eviction", "create"),
		Permissions("", "", "persistentvolumes", "list"),
		Permissions("", "", "persistentvolumeclaims", "list"),
		Permissions("", "storage.k8s.io", "storageclasses", "list"),
		Permissions("", "apps", "statefulsets", "list"),
		Permissions("", "policy", "poddisruptionbudgets", "list", "watch"),
	)
	if needs.LocalCSI {
		list = slices.Concat(list, Permissions("", "storage.k8s.io", "csinodes", "list"),
			Permissions("", "storage.k8s.io", "csistoragecapacities", "list"))
	}
	if needs.DeletesNodes {
		list = append(list, Permissions("", "", "nodes", "delete")...)
	}
	if needs.ForceDeletesPods {
		list = append(list, Permissions("", "", "pods", "delete")...)
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(needs.BrokerNamespaces))) {
		list = slices.Concat(list,
			Permissions(namespace, "", "configmaps", "get", "list", "create", "update", "delete"),
			Permissions(namespace, "", "pods", "delete"),
			Permissions(namespace, "", "services", "list"),
		)
		if needs.DeletesBrokerDisks {
			list = slices.Concat(list, Permissions(namespace, "", "persistentvolumeclaims", "delete"),
				Permissions(namespace, "apps", "statefulsets", "get", "patch"))
		}
		for _, kind := range c.customKindsInUse(needs.Objects) {
			if kind.namespace == namespace {
				list = append(list, kind.PermissionsNeeded(namespace, needs.DeletesBrokerDisks)...)
			}
		}
		if c.reach != ReachDirect {
			list = append(list, Permissions(namespace, "", "pods/portforward", "create")...)
		}
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(needs.BrokerNamespaces, needs.NodeLocalPodNamespaces)))) {
		list = slices.Concat(list, Permissions(namespace, "", "pods", "get", "patch"),
			Permissions(namespace, "", "persistentvolumeclaims", "get", "patch"))
	}
	return list
}

// PVCDeletionPermissions returns the permissions to delete the PVCs of workloads other than brokers, and to delete the
// Pending pods that use those PVCs.
func PVCDeletionPermissions(namespaces []string) (list []Permission) {
	for _, namespace := range namespaces {
		list = slices.Concat(list, Permissions(namespace, "", "persistentvolumeclaims", "delete"), Permissions(namespace, "", "pods", "delete"))
	}
	return list
}

// MissingPermissions asks the API server about each needed permission, and describes those that Decant lacks.
func (c *Client) MissingPermissions(ctx context.Context, needs Needs) ([]string, error) {
	return c.MissingPermissionsAmong(ctx, c.permissionsFor(needs))
}

// MissingPermissionsAmong is like MissingPermissions, but for an explicit list.
func (c *Client) MissingPermissionsAmong(ctx context.Context, needed []Permission) ([]string, error) {
	denied := make([]string, len(needed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelRequests)
	for i, permission := range needed {
		group.Go(func() error {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &permission}}
			review, err := c.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			if err == nil && !review.Status.Allowed {
				denied[i] = describePermission(permission)
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(denied, func(text string) bool { return text == "" }), err
}

func describePermission(p Permission) string {
	text := strings.TrimSuffix(p.Verb+" "+p.Resource+"/"+p.Subresource, "/")
	if p.Resource == "secrets" && p.Name != "" {
		text += " named " + p.Name
	}
	if p.Namespace != "" {
		text += " in " + p.Namespace
	}
	return text
}
