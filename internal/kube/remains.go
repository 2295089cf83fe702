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

// Leftovers are the marks of one run, read from the objects that bear them.
type Leftovers struct {
	upgrade.Leftovers
	Locks []model.ClusterRef `json:"locks,omitempty"`
	// InProgress are the nodes whose turn had come. RemovalRequested names those whose machines may yet be removed or rebooted.
	InProgress       []model.Machine `json:"inWork,omitempty"`
	RemovalRequested []string        `json:"givenUp,omitempty"`
	// Stopping names those whose members were being stopped, and Anchors are the pods that have their disks on any in work.
	Stopping      []string             `json:"stopping,omitempty"`
	NodeLocalPods []model.NodeLocalPod `json:"anchors,omitempty"`
	Added         []string             `json:"added,omitempty"`
	// Separations are those whose taints may still be on nodes.
	Separations []model.Separation `json:"separations,omitempty"`
}

// Leftovers lists the marks of every run that has any.
func (c *Client) Leftovers(ctx context.Context) ([]*Leftovers, error) {
	all := metav1.ListOptions{}
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	sets, err := listAll[appsv1.StatefulSet](ctx, c.api.AppsV1().StatefulSets("").List, all)
	if err != nil {
		return nil, err
	}
	operated, customKinds := inventory.Objects{}, inventory.OfType[CustomKind](c.kinds)
	for _, kind := range customKinds {
		pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods("").List, metav1.ListOptions{LabelSelector: kind.PodSelector()})
		if err != nil {
			return nil, err
		}
		operated.Pods = append(operated.Pods, pods...)
	}
	if err := c.readCustom(ctx, Scope{}, &operated); err != nil {
		return nil, err
	}
	var namespaces []string
	for _, in := range c.installationsIn(operated) {
		namespaces = append(namespaces, in.namespace)
	}
	var runs markedRuns
	for _, node := range nodes {
		runs.of(&node).addNode(&node)
	}
	for _, object := range operated.Custom {
		run := runs.of(object)
		for _, kind := range customKinds {
			for _, pod := range kind.SurgePods(Owner(run.Run), object) {
				run.SurgeBrokers = append(run.SurgeBrokers, object.GetNamespace()+"/"+pod)
			}
		}
	}
	for _, set := range sets {
		namespaces = append(namespaces, set.Namespace)
		runs.of(&set).addStatefulSet(&set)
	}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		locks, err := c.locksIn(ctx, namespace)
		if err != nil && !apierrors.IsForbidden(err) { // Decant can have made no lock where it may not read
			return nil, err
		}
		for _, lock := range locks {
			runs.of(&lock).addLock(lock.ObjectMeta)
		}
	}
	slices.SortFunc(runs, func(a, b *Leftovers) int { return cmp.Compare(a.Upgrade, b.Upgrade) })
	return runs, nil
}

type markedRuns []*Leftovers

// of returns the remains of the run that holds an object. Those of an object that none holds are not kept.
func (runs *markedRuns) of(object metav1.Object) *Leftovers {
	owner, held := ownerOf(object)
	if at := slices.IndexFunc(*runs, func(r *Leftovers) bool { return Owner(r.Run) == owner }); at >= 0 {
		return (*runs)[at]
	}
	remains := &Leftovers{Leftovers: upgrade.Leftovers{Run: upgrade.Run(owner)}}
	if held {
		*runs = append(*runs, remains)
	}
	return remains
}

func (r *Leftovers) addNode(node *corev1.Node) {
	r.Nodes = append(r.Nodes, node.Name)
	if metav1.HasAnnotation(node.ObjectMeta, markCordoned) {
		r.Cordoned = append(r.Cordoned, node.Name)
	}
	stage := Owner(r.Run).StageOf(node)
	switch {
	case stage == StageStopping:
		r.Stopping = append(r.Stopping, node.Name)
	case stage == StageAdded:
		r.Added = append(r.Added, node.Name)
	case stage == StageRemovalRequested && node.Annotations[markBoot] == node.Status.NodeInfo.BootID:
		r.RemovalRequested = append(r.RemovalRequested, node.Name)
	}
	if stage.InProgress() {
		r.InProgress = append(r.InProgress, model.MachineOf(node))
	}
}

func (r *Leftovers) addStatefulSet(set *appsv1.StatefulSet) {
	mark, _ := SurgeRecordOf(Owner(r.Run), set)
	for position := mark.Before; position < mark.Current; position++ {
		r.SurgeBrokers = append(r.SurgeBrokers, set.Namespace+"/"+inventory.PodName(set, position))
	}
}

func (r *Leftovers) addLock(lock metav1.ObjectMeta) {
	ref := model.ClusterRef{
		Namespace: lock.Namespace, Name: strings.TrimPrefix(lock.Annotations[markCluster], lock.Namespace+"/"),
		System: lock.Annotations[markSystem], ID: lock.Annotations[markClusterID],
	}
	r.Separations = append(r.Separations, separationsIn(lock)...)
	r.Locks, r.Clusters = append(r.Locks, ref), append(r.Clusters, ref.String())
}
