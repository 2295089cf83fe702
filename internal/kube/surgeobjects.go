package kube

import (
	"cmp"
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload/configurator"
)

// The objects that Decant creates or extends for surge brokers. Each is listed in the
// cluster's lock before it is written, and undone when the lock is released.

// NeededBy is the pod for whose sake an object exists. The object stays for as long as the StatefulSet wants that pod.
type NeededBy struct {
	StatefulSet string `json:"statefulSet,omitempty"`
	Position    int32  `json:"position,omitempty"`
}

// surgeObject is one entry of the list in a lock.
type surgeObject struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	NeededBy
}

const (
	kindService     = "Service"
	kindConfigMap   = "ConfigMap"
	kindStatefulSet = "StatefulSet"
	kindSecret      = "Secret"
	kindNodePool    = "KafkaNodePool"
)

// SurgeNeeds are the permissions that it takes to prepare some surges, and to undo that.
func SurgeNeeds(surges []model.Surge) []Permission {
	var needs []Permission
	for _, surge := range surges {
		namespace := surge.Cluster.Namespace
		if len(surge.Services) > 0 {
			needs = append(needs, Permissions(namespace, "", "services", "get", "create", "delete")...)
		}
		if surge.ScriptSecret != "" {
			needs = append(needs, Permission{Namespace: namespace, Resource: "secrets", Name: surge.ScriptSecret, Verb: "patch"})
		}
		if surge.CopyOf != "" && surge.Pool != "" {
			needs = append(needs, Permissions(namespace, strimziGroup, nodePools, "create", "delete")...)
		} else if surge.CopyOf != "" {
			needs = append(needs, Permissions(namespace, "apps", "statefulsets", "create", "delete")...)
		}
	}
	return needs
}

// AddService creates a Service for a surge broker.
func (c *Client) AddService(ctx context.Context, owner Owner, cluster model.ClusterRef, needed NeededBy, service *corev1.Service) error {
	return c.addSurgeObject(ctx, owner, cluster, surgeObject{kindService, service.Name, needed}, func() error {
		return create(ctx, c.api.CoreV1().Services(cluster.Namespace), owner, service)
	})
}

// AddConfigMap creates a ConfigMap for a temporary StatefulSet.
func (c *Client) AddConfigMap(ctx context.Context, owner Owner, cluster model.ClusterRef, needed NeededBy, configMap *corev1.ConfigMap) error {
	return c.addSurgeObject(ctx, owner, cluster, surgeObject{kindConfigMap, configMap.Name, needed}, func() error {
		return create(ctx, c.api.CoreV1().ConfigMaps(cluster.Namespace), owner, configMap)
	})
}

// AddStatefulSet creates a temporary StatefulSet. It must have no replicas, so that a request which arrives late starts no broker.
func (c *Client) AddStatefulSet(ctx context.Context, owner Owner, cluster model.ClusterRef, set *appsv1.StatefulSet) error {
	return c.addSurgeObject(ctx, owner, cluster, surgeObject{kindStatefulSet, set.Name, NeededBy{StatefulSet: set.Name}}, func() error {
		return create(ctx, c.api.AppsV1().StatefulSets(cluster.Namespace), owner, set)
	})
}

// ExtendScript gives the Redpanda chart's start-up script an address for each ordinal below pods.
func (c *Client) ExtendScript(ctx context.Context, owner Owner, cluster model.ClusterRef, needed NeededBy, name string, pods int) error {
	return c.addSurgeObject(ctx, owner, cluster, surgeObject{kindSecret, name, needed}, func() error {
		return c.editScript(ctx, cluster.Namespace, name, func(script string) (string, error) {
			extended, err := configurator.Extend(script, pods)
			if err != nil {
				return "", &InterferenceError{cluster.Namespace + "/" + name, "the start-up script in this Secret has changed, and Decant cannot extend it: " + err.Error(), "Undo the change, or abort."}
			}
			return extended, nil
		})
	})
}

func (c *Client) editScript(ctx context.Context, namespace, name string, change func(string) (string, error)) error {
	return Edit(ctx, c.api.CoreV1().Secrets(namespace), name, func(secret *corev1.Secret) error {
		script := string(secret.Data[configurator.Key])
		changed, err := change(script)
		if err == nil && changed != script {
			secret.Data[configurator.Key] = []byte(changed)
		}
		return err
	})
}

func (c *Client) addSurgeObject(ctx context.Context, owner Owner, cluster model.ClusterRef, entry surgeObject, write func() error) error {
	if err := c.RecordInLock(ctx, owner, cluster, markAdded+digest(entry.Kind+"/"+entry.Name), entry); err != nil {
		return err
	}
	return write()
}

// RemoveSurgeObjects undoes what the owner has added for a cluster's surge brokers. It names what a broker that stays still needs.
func (c *Client) RemoveSurgeObjects(ctx context.Context, owner Owner, cluster model.ClusterRef) (kept []string, _ error) {
	entries, err := RecordsInLock[surgeObject](ctx, c, owner, cluster, markAdded)
	for _, entry := range entries {
		stays, err := c.removeSurgeObject(ctx, cluster.Namespace, entry)
		if err != nil {
			return nil, err
		}
		if stays {
			kept = append(kept, entry.Kind+" "+entry.Name)
		}
	}
	return kept, err
}

func (c *Client) removeSurgeObject(ctx context.Context, namespace string, entry surgeObject) (stays bool, err error) {
	if entry.Kind == kindNodePool {
		return c.removeBrokerPool(ctx, namespace, entry.Name)
	}
	set, err := orNil(c.StatefulSet(ctx, namespace, entry.StatefulSet))
	if err != nil {
		return false, err
	}
	set = cmp.Or(set, &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(0))}})
	switch {
	case entry.Kind == kindSecret:
		pods := int(inventory.OrdinalOf(inventory.PodName(set, *set.Spec.Replicas)))
		err = c.editScript(ctx, namespace, entry.Name, func(script string) (string, error) {
			stays = configurator.Restore(script, pods) != configurator.Restore(script, 0)
			return configurator.Restore(script, pods), nil
		})
		return stays, IgnoreNotFound(err)
	case *set.Spec.Replicas > entry.Position:
		return true, nil
	case entry.Kind == kindService:
		return false, deleteAdded(ctx, c.api.CoreV1().Services(namespace), entry.Name)
	case entry.Kind == kindConfigMap:
		return false, deleteAdded(ctx, c.api.CoreV1().ConfigMaps(namespace), entry.Name)
	case set.Name == "":
		return false, nil
	}
	return false, deleteAsRead(ctx, c.api.AppsV1().StatefulSets(namespace).Delete, set)
}

type creatable[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// create accepts an object of that name only if Decant has made it.
func create[T metav1.Object](ctx context.Context, objects creatable[T], owner Owner, object T) error {
	existing, err := objects.Get(ctx, object.GetName(), metav1.GetOptions{})
	switch {
	case err == nil && existing.GetAnnotations()[markAddedBy] == "":
		return &InterferenceError{inventory.NameOf(object), "Decant needs this name for a surge broker, and did not create the object that has it", "Delete or rename that object, or abort."}
	case !apierrors.IsNotFound(err):
		return err
	}
	annotations := map[string]string{markAddedBy: owner.Upgrade}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
	_, err = objects.Create(ctx, object, metav1.CreateOptions{FieldManager: asDecant.FieldManager})
	return err
}

func deleteAdded[T metav1.Object](ctx context.Context, objects creatable[T], name string) error {
	object, err := objects.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return IgnoreNotFound(err)
	}
	return deleteAsRead(ctx, objects.Delete, object)
}

// deleteAsRead deletes an object that Decant has made, unless it has changed since it was read.
func deleteAsRead(ctx context.Context, remove func(context.Context, string, metav1.DeleteOptions) error, object metav1.Object) error {
	if object.GetAnnotations()[markAddedBy] == "" {
		return nil
	}
	unchanged := &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	return IgnoreNotFound(remove(ctx, object.GetName(), metav1.DeleteOptions{Preconditions: unchanged}))
}
