package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
)

// Strimzi's resources are asked for only in a namespace that has its pods or claims.

const (
	strimziGroup = "kafka.strimzi.io"
	kafkas       = "kafkas"
	nodePools    = "kafkanodepools"
	kafkaUsers   = "kafkausers"
	podSets      = "strimzipodsets"
)

// inServedVersion makes a request in v1, which came with Strimzi 0.49, or else in v1beta2, which went with 1.0.
func inServedVersion[T any](c *Client, namespace, resource string, request func(dynamic.ResourceInterface) (T, error)) (answer T, err error) {
	if c.custom == nil {
		return answer, errNoCustom
	}
	group := strimziGroup
	if resource == podSets {
		group = "core.strimzi.io"
	}
	for _, version := range []string{"v1", "v1beta2"} {
		answer, err = request(c.custom.Resource(schema.GroupVersionResource{Group: group, Version: version, Resource: resource}).Namespace(namespace))
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	return answer, err
}

func decodeAs[T any](object map[string]any) (decoded T, err error) {
	if err = runtime.DefaultUnstructuredConverter.FromUnstructured(object, &decoded); err != nil {
		err = fmt.Errorf("reading a %v: %w", object["kind"], err)
	}
	return decoded, err
}

// listStrimzi finds nothing where the resource is not served, as node pools are not by old releases.
func listStrimzi[T any](ctx context.Context, c *Client, namespace, resource string) ([]T, error) {
	all, err := inServedVersion(c, namespace, resource, func(client dynamic.ResourceInterface) ([]T, error) {
		list, err := client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		all := make([]T, len(list.Items))
		for i, item := range list.Items {
			if all[i], err = decodeAs[T](item.Object); err != nil {
				return nil, err
			}
		}
		return all, nil
	})
	return all, IgnoreNotFound(err)
}

func getStrimzi[T any](ctx context.Context, client dynamic.ResourceInterface, name string) (none T, err error) {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return none, err
	}
	return decodeAs[T](object.Object)
}

// Kafkas lists a namespace's Strimzi clusters.
func (c *Client) Kafkas(ctx context.Context, namespace string) ([]inventory.Kafka, error) {
	return listStrimzi[inventory.Kafka](ctx, c, namespace, kafkas)
}

// declaredPods lists the pods that the StrimziPodSets of a namespace would create.
func (c *Client) declaredPods(ctx context.Context, namespace string) (pods []corev1.Pod, _ error) {
	type podSet struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Pods []corev1.Pod `json:"pods"`
		} `json:"spec"`
	}
	sets, err := listStrimzi[podSet](ctx, c, namespace, podSets)
	for _, set := range sets {
		for _, pod := range set.Spec.Pods {
			pod.Namespace, pod.OwnerReferences = namespace, []metav1.OwnerReference{*metav1.NewControllerRef(&set, set.GroupVersionKind())}
			pods = append(pods, pod)
		}
	}
	return pods, err
}

// KafkaUser reads one of Strimzi's users.
func (c *Client) KafkaUser(ctx context.Context, namespace, name string) (inventory.KafkaUser, error) {
	return inServedVersion(c, namespace, kafkaUsers, func(client dynamic.ResourceInterface) (inventory.KafkaUser, error) {
		return getStrimzi[inventory.KafkaUser](ctx, client, name)
	})
}

// readStrimzi passes over a namespace that Decant may not read, unless it is the one asked for,
// so that a cluster which is none of its business does not keep it from the other nodes.
func (c *Client) readStrimzi(ctx context.Context, scope Scope, objects *inventory.Objects) error {
	for _, namespace := range objects.StrimziNamespaces() {
		clusters, clustersErr := c.Kafkas(ctx, namespace)
		pools, poolsErr := listStrimzi[inventory.NodePool](ctx, c, namespace, nodePools)
		for _, err := range []error{clustersErr, poolsErr} {
			if err != nil && (!apierrors.IsForbidden(err) || scope.Namespace != "") {
				return err
			}
		}
		objects.Kafkas, objects.NodePools = append(objects.Kafkas, clusters...), append(objects.NodePools, pools...)
	}
	return nil
}

// allNodePools finds the namespaces in which Strimzi runs Kafka, and their pools.
func (c *Client) allNodePools(ctx context.Context) (namespaces []string, pools []inventory.NodePool, err error) {
	pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods("").List, metav1.ListOptions{LabelSelector: inventory.StrimziKindLabel + "=Kafka"})
	if err != nil {
		return nil, nil, err
	}
	objects := inventory.Objects{Pods: pods}
	err = c.readStrimzi(ctx, Scope{}, &objects)
	return objects.StrimziNamespaces(), objects.NodePools, err
}
