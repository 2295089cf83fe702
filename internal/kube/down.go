package kube

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// nodeCache is a watched copy of the nodes. The budget is counted before every node,
// and listing them each time would make a pool cost the square of its size.
type nodeCache struct {
	start    sync.Once
	informer cache.SharedIndexInformer
}

func (c *Client) cacheNodes() {
	c.nodes.informer = NewInformer(c, &corev1.Node{}, c.api.CoreV1().Nodes(), slim)
	go c.nodes.informer.RunWithContext(c.lifetime)
}

// Down lists the owner's nodes that are not Ready, by name. The watch behind it lasts until Close.
func (c *Client) Down(ctx context.Context, owner Owner) ([]model.PoolNode, error) {
	c.nodes.start.Do(c.cacheNodes)
	if !c.nodes.informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), c.nodes.informer.HasSynced) {
		return nil, ctx.Err()
	}
	var down []model.PoolNode
	for _, name := range c.nodes.unready() {
		// The copy may not show yet that the node is the owner's, or that it is back.
		node, err := c.Node(ctx, name)
		if err != nil {
			return nil, err
		}
		if stage := owner.StageOf(node); stage != "" && stage != StageJoining && !inventory.NodeReady(node) {
			down = append(down, model.PoolNode{Name: node.Name, Rack: model.MachineOf(node).Zone})
		}
	}
	return down, nil
}

func (n *nodeCache) unready() []string {
	var names []string
	for _, item := range n.informer.GetStore().List() {
		if node := item.(*corev1.Node); !inventory.NodeReady(node) {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

// slim keeps of a node only what tells whether it is Ready.
func slim(item any) (any, error) {
	if node, ok := item.(*corev1.Node); ok {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion},
			Status:     corev1.NodeStatus{Conditions: node.Status.Conditions},
		}, nil
	}
	return item, nil
}
