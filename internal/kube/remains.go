package kube

import (
	"cmp"
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Remains are the marks of one run, read from the objects that bear them.
type Remains struct {
	upgrade.Leftovers
	Locks []plan.ClusterRef `json:"locks,omitempty"`
	// InWork are the nodes whose turn had come. GivenUp names those whose machines may yet be removed or rebooted.
	InWork  []plan.Machine `json:"inWork,omitempty"`
	GivenUp []string       `json:"givenUp,omitempty"`
	// Stopping names those whose members were being stopped, and Anchors are the pods that have their disks on any in work.
	Stopping []string      `json:"stopping,omitempty"`
	Anchors  []plan.Anchor `json:"anchors,omitempty"`
	Added    []string      `json:"added,omitempty"`
}

// Remains lists the marks of every run that has any.
func (c *Client) Remains(ctx context.Context) ([]*Remains, error) {
	all := metav1.ListOptions{}
	nodes, err := c.api.CoreV1().Nodes().List(ctx, all)
	if err != nil {
		return nil, err
	}
	sets, err := c.api.AppsV1().StatefulSets("").List(ctx, all)
	if err != nil {
		return nil, err
	}
	var runs []*Remains
	of := func(object metav1.Object) (*Remains, Owner) {
		owner, held := ownerOf(object)
		at := slices.IndexFunc(runs, func(r *Remains) bool { return Owner(r.Run) == owner })
		if at >= 0 {
			return runs[at], owner
		}
		remains := &Remains{Leftovers: upgrade.Leftovers{Run: upgrade.Run(owner)}}
		if held {
			runs = append(runs, remains)
		}
		return remains, owner
	}

	for _, node := range nodes.Items {
		remains, owner := of(&node)
		remains.Nodes = append(remains.Nodes, node.Name)
		if metav1.HasAnnotation(node.ObjectMeta, markCordoned) {
			remains.Cordoned = append(remains.Cordoned, node.Name)
		}
		stage := owner.StageOf(&node)
		switch {
		case stage == StageStopping:
			remains.Stopping = append(remains.Stopping, node.Name)
		case stage == StageAdded:
			remains.Added = append(remains.Added, node.Name)
		case stage == StageGivenUp && node.Annotations[markBoot] == node.Status.NodeInfo.BootID:
			remains.GivenUp = append(remains.GivenUp, node.Name)
		}
		if stage.InWork() {
			remains.InWork = append(remains.InWork, plan.MachineOf(&node))
		}
	}
	namespaces, pools, err := c.allNodePools(ctx)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		remains, owner := of(&pool)
		mark, _ := PoolMarkOf(owner, &pool)
		for _, id := range mark.Surplus() {
			remains.SurgeBrokers = append(remains.SurgeBrokers, pool.Namespace+"/"+pool.PodName(id))
		}
	}
	for _, set := range sets.Items {
		namespaces = append(namespaces, set.Namespace)
		remains, owner := of(&set)
		mark, _ := SurgeOf(owner, &set)
		for position := mark.Before; position < mark.Set; position++ {
			remains.SurgeBrokers = append(remains.SurgeBrokers, set.Namespace+"/"+plan.PodName(&set, position))
		}
	}
	locks, err := c.locksIn(ctx, slices.Compact(slices.Sorted(slices.Values(namespaces))))
	for _, lock := range locks {
		remains, _ := of(&lock)
		ref := plan.ClusterRef{
			Namespace: lock.Namespace, Name: strings.TrimPrefix(lock.Annotations[markCluster], lock.Namespace+"/"),
			System: lock.Annotations[markSystem], ID: lock.Annotations[markClusterID],
		}
		remains.Locks, remains.Clusters = append(remains.Locks, ref), append(remains.Clusters, ref.String())
	}
	slices.SortFunc(runs, func(a, b *Remains) int { return cmp.Compare(a.Upgrade, b.Upgrade) })
	return runs, err
}
