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

// Permissions returns the permissions for some verbs on a resource, which may be resource/subresource.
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
	RemovesNodes bool
	// ForceDeletesPods is true for a rebuild, which may have to force-delete any pod on a dead node.
	ForceDeletesPods bool
	// Namespaces are the namespaces of the upgrade's broker clusters.
	Namespaces []string
	MovesData  bool
	// KeptScheduled are the namespaces of the pods that may get a toleration for the cordon, to return to their disks.
	KeptScheduled []string
	// Objects are used to find the namespaces in which an operator runs a cluster.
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
	if needs.RemovesNodes {
		list = append(list, Permissions("", "", "nodes", "delete")...)
	}
	if needs.ForceDeletesPods {
		list = append(list, Permissions("", "", "pods", "delete")...)
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(needs.Namespaces))) {
		list = slices.Concat(list,
			Permissions(namespace, "", "configmaps", "get", "list", "create", "update", "delete"),
			Permissions(namespace, "", "pods", "delete"),
			Permissions(namespace, "", "services", "list"),
		)
		if needs.MovesData {
			list = slices.Concat(list, Permissions(namespace, "", "persistentvolumeclaims", "delete"),
				Permissions(namespace, "apps", "statefulsets", "get", "patch"))
		}
		for _, installed := range c.installationsIn(needs.Objects) {
			if installed.namespace == namespace {
				list = append(list, installed.Needs(namespace, needs.MovesData)...)
			}
		}
		if c.reach != ReachDirect {
			list = append(list, Permissions(namespace, "", "pods/portforward", "create")...)
		}
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(needs.Namespaces, needs.KeptScheduled)))) {
		list = slices.Concat(list, Permissions(namespace, "", "pods", "get", "patch"),
			Permissions(namespace, "", "persistentvolumeclaims", "get", "patch"))
	}
	return list
}

// PVCDeletionNeeds returns the permissions to delete other workloads' PVCs, and the Pending pods that use them.
func PVCDeletionNeeds(namespaces []string) (list []Permission) {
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
