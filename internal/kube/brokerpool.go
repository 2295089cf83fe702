package kube

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// The temporary KafkaNodePool in which surge brokers run beside a pool whose nodes are controllers too.

// AddBrokerPool creates a pool like the model, with only the broker role and no replicas.
func (c *Client) AddBrokerPool(ctx context.Context, owner Owner, cluster model.ClusterRef, name, original string) error {
	return c.addSurgeObject(ctx, owner, cluster, surgeObject{Kind: kindNodePool, Name: name}, func() error {
		_, err := inServedVersion(c, cluster.Namespace, nodePools, func(pools dynamic.ResourceInterface) (any, error) {
			original, err := pools.Get(ctx, original, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return nil, create(ctx, customObjects{pools}, owner, brokerPoolLike(original, name))
		})
		return err
	})
}

// brokerPoolLike copies the whole spec, so that it keeps the fields that Decant does not know.
func brokerPoolLike(original *unstructured.Unstructured, name string) *unstructured.Unstructured {
	spec, _, _ := unstructured.NestedMap(original.Object, "spec") // the API server has validated it
	spec["roles"], spec["replicas"] = []any{"broker"}, int64(0)
	// The operator must leave the PVCs for Decant to delete, on proof.
	storage, _ := spec["storage"].(map[string]any)
	volumes, _ := storage["volumes"].([]any)
	for _, volume := range append(volumes, storage) {
		if volume, _ := volume.(map[string]any); volume != nil {
			delete(volume, "deleteClaim")
		}
	}
	pool := &unstructured.Unstructured{Object: map[string]any{"apiVersion": original.GetAPIVersion(), "kind": original.GetKind(), "spec": spec}}
	pool.SetNamespace(original.GetNamespace())
	pool.SetName(name)
	pool.SetLabels(map[string]string{inventory.StrimziClusterLabel: original.GetLabels()[inventory.StrimziClusterLabel], model.CopyOfLabel: original.GetName()})
	return pool
}

// AddSurgeToPool asks the temporary pool for the surge's node ids. One that was added before is not added again, even if it has since been removed.
func (c *Client) AddSurgeToPool(ctx context.Context, owner Owner, surge model.Surge) (pending string, err error) {
	err = c.editPool(ctx, surge.Cluster.Namespace, surge.Pool, func(pool *inventory.NodePool) (err error) {
		mark, _ := PoolChangeOf(owner, pool)
		added := slices.DeleteFunc(slices.Clone(surge.IDs), func(id int32) bool { return slices.Contains(mark.Surge, id) })
		mark.Cluster, mark.Surge = surge.Cluster.String(), append(mark.Surge, added...)
		pending, err = resize(owner, pool, mark, inventory.NextNodeIDs, added)
		return err
	})
	return pending, err
}

// removeBrokerPool deletes the pool only once the operator shows it empty. Strimzi stops the brokers of a deleted pool without any check.
func (c *Client) removeBrokerPool(ctx context.Context, namespace, name string) (stays bool, err error) {
	stays, err = inServedVersion(c, namespace, nodePools, func(pools dynamic.ResourceInterface) (bool, error) {
		pool, err := getStrimzi[inventory.NodePool](ctx, pools, name)
		if err != nil || pool.Spec.Replicas+len(pool.Status.NodeIDs) > 0 {
			return err == nil, err
		}
		return false, deleteAsRead(ctx, customObjects{pools}.Delete, &pool)
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return stays, err
}

// customObjects gives a dynamic client the methods of a typed one.
type customObjects struct{ client dynamic.ResourceInterface }

func (o customObjects) Get(ctx context.Context, name string, options metav1.GetOptions) (*unstructured.Unstructured, error) {
	return o.client.Get(ctx, name, options)
}

func (o customObjects) Create(ctx context.Context, object *unstructured.Unstructured, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return o.client.Create(ctx, object, options)
}

func (o customObjects) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return o.client.Delete(ctx, name, options)
}
