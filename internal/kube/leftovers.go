package kube

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Leftovers is what one run has left in Kubernetes, as read from the annotations on nodes, StatefulSets, custom objects
// and locks. Some JSON tags differ from their fields' names, because stored workflow histories use those tags.
type Leftovers struct {
	upgrade.Leftovers
	Locks []model.ClusterRef `json:"locks,omitempty"`
	// InProgress are the nodes whose upgrade had begun. RemovalRequested names the nodes whose machines may still be
	// removed or rebooted.
	InProgress       []model.Machine `json:"inWork,omitempty"`
	RemovalRequested []string        `json:"givenUp,omitempty"`
	// Stopping names the nodes whose members were being stopped. NodeLocalPods are the pods that have their disks on a
	// node in InProgress, and are filled in by the caller. Added names the nodes that a provider added.
	Stopping      []string             `json:"stopping,omitempty"`
	NodeLocalPods []model.NodeLocalPod `json:"anchors,omitempty"`
	Added         []string             `json:"added,omitempty"`
	// Separations are the separations whose taints may still be on nodes.
	Separations []model.Separation `json:"separations,omitempty"`
	// Chains are the clusters whose locks record a model.Chain.
	Chains []model.ClusterRef `json:"chains,omitempty"`
}

// Leftovers lists the leftovers of every run that has any, sorted by upgrade id.
func (c *Client) Leftovers(ctx context.Context) ([]*Leftovers, error) {
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	sets, err := listAll[appsv1.StatefulSet](ctx, c.api.AppsV1().StatefulSets("").List, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	operatorObjects, customKinds := inventory.Objects{}, inventory.OfType[CustomKind](c.kinds)
	for _, kind := range customKinds {
		pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods("").List, metav1.ListOptions{LabelSelector: kind.PodSelector()})
		if err != nil {
			return nil, err
		}
		operatorObjects.Pods = append(operatorObjects.Pods, pods...)
	}
	if err := c.readCustom(ctx, Scope{}, &operatorObjects); err != nil {
		return nil, err
	}
	var namespaces []string
	for _, kind := range c.customKindsInUse(operatorObjects) {
		namespaces = append(namespaces, kind.namespace)
	}
	var runs leftoversByRun
	for _, node := range nodes {
		runs.forOwnerOf(&node).addNode(&node)
	}
	for _, object := range operatorObjects.Custom {
		run := runs.forOwnerOf(object)
		for _, kind := range customKinds {
			for _, pod := range kind.SurgePods(Owner(run.Run), object) {
				run.SurgeBrokers = append(run.SurgeBrokers, object.GetNamespace()+"/"+pod)
			}
		}
	}
	for _, set := range sets {
		namespaces = append(namespaces, set.Namespace)
		runs.forOwnerOf(&set).addStatefulSet(&set)
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		locks, err := c.locksIn(ctx, namespace)
		if err != nil && !apierrors.IsForbidden(err) { // a namespace that Decant may not read has no locks
			return nil, err
		}
		for _, lock := range locks {
			runs.forOwnerOf(&lock).addLock(lock.ObjectMeta)
		}
	}
	slices.SortFunc(runs, func(a, b *Leftovers) int { return cmp.Compare(a.Upgrade, b.Upgrade) })
	return runs, nil
}

type leftoversByRun []*Leftovers

// forOwnerOf returns the entry of the run that has locked an object, and adds the entry if it is new. For an object
// that is not locked, it returns a throwaway entry, so that callers need not check for nil.
func (runs *leftoversByRun) forOwnerOf(object metav1.Object) *Leftovers {
	owner, locked := ownerOf(object)
	if at := slices.IndexFunc(*runs, func(r *Leftovers) bool { return Owner(r.Run) == owner }); at >= 0 {
		return (*runs)[at]
	}
	leftovers := &Leftovers{Leftovers: upgrade.Leftovers{Run: upgrade.Run(owner)}}
	if locked {
		*runs = append(*runs, leftovers)
	}
	return leftovers
}

func (r *Leftovers) addNode(node *corev1.Node) {
	r.Nodes = append(r.Nodes, node.Name)
	if metav1.HasAnnotation(node.ObjectMeta, cordonedAnnotation) {
		r.Cordoned = append(r.Cordoned, node.Name)
	}
	stage := Owner(r.Run).StageOf(node)
	switch {
	case stage == StageStopping:
		r.Stopping = append(r.Stopping, node.Name)
	case stage == StageAdded:
		r.Added = append(r.Added, node.Name)
	case stage == StageRemovalRequested && node.Annotations[bootIDAnnotation] == node.Status.NodeInfo.BootID:
		r.RemovalRequested = append(r.RemovalRequested, node.Name)
	}
	if stage.InProgress() {
		r.InProgress = append(r.InProgress, model.MachineOf(node))
	}
}

func (r *Leftovers) addStatefulSet(set *appsv1.StatefulSet) {
	record, _ := SurgeRecordOf(Owner(r.Run), set)
	for position := record.Before; position < record.Current; position++ {
		r.SurgeBrokers = append(r.SurgeBrokers, set.Namespace+"/"+inventory.PodName(set, position))
	}
}

func (r *Leftovers) addLock(lock metav1.ObjectMeta) {
	ref := model.ClusterRef{
		Namespace: lock.Namespace, Name: strings.TrimPrefix(lock.Annotations[clusterAnnotation], lock.Namespace+"/"),
		System: lock.Annotations[systemAnnotation], ID: lock.Annotations[clusterIDAnnotation],
	}
	if metav1.HasAnnotation(lock, chainAnnotation) {
		r.Chains = append(r.Chains, ref)
	}
	r.Separations = append(r.Separations, separationsIn(lock)...)
	r.Locks, r.Clusters = append(r.Locks, ref), append(r.Clusters, ref.String())
}
