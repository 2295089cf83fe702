// Package preflight is the rehearsal of an upgrade. Before Decant decommissions a member, stops it or deletes its disk,
// the rehearsal finds whatever would keep the member from coming back, or its node from being drained. The checks only
// read and make dry runs.
//
// Planning runs the checks for all the nodes, and an upgrade repeats them for one node just before each of those steps.
// To add a check, add an entry to the table `checks` in preflight.go.
package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// checks are the rehearsal's checks, in the order in which they run. The admission check comes first, because the
// others need the new pods as admission has changed them.
var checks = []struct {
	name string
	run  func(*rehearsal, context.Context) error
}{
	{"admission", (*rehearsal).dryRunCreations},
	{"quota", (*rehearsal).checkQuota},
	{"references", (*rehearsal).checkReferences},
	{"scheduling", (*rehearsal).checkScheduling},
	{"PVC deletion", (*rehearsal).checkPVCDeletion},
	{"eviction", (*rehearsal).checkEviction},
	{"drain", (*rehearsal).checkDrain},
	{"replicas", (*rehearsal).checkReplicaCounts},
}

// API is the part of the Kubernetes API that the checks use. kube.Client implements it. The Try methods make dry runs.
type API interface {
	DryRunCreatePod(context.Context, *corev1.Pod) (*corev1.Pod, error)
	DryRunCreatePVC(context.Context, *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error)
	DryRunDeletePVC(context.Context, *corev1.PersistentVolumeClaim) error
	DryRunEvict(context.Context, *corev1.Pod) (*kube.Refusal, error)
	DependsOnCaller(ctx context.Context, denial string) (bool, error)
	Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error)
	Secret(ctx context.Context, namespace, name string) (map[string][]byte, error)
	ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error)
}

// Work is the part of an upgrade to rehearse.
type Work struct {
	Request upgrade.Request      `json:"request"`
	Nodes   []model.NodeDecision `json:"nodes"`
	// Surges are the surge brokers that have yet to be added.
	Surges []model.Surge `json:"surges,omitempty"`
	// MachinesAdded is true once the upgrade has added everything that it adds in advance: the surge brokers, the
	// successors and, under the eager strategy, the new machines.
	MachinesAdded bool `json:"machinesAdded,omitempty"`
}

// Environment has what the checks need besides the Work.
type Environment struct {
	API      API
	Snapshot observed.Snapshot
	Now      time.Time
	// AsWorker is true if the dry runs use the worker's credentials, as the real requests will. It is false if they use
	// a person's credentials.
	AsWorker bool
	// Finalizers are listed in the worker's configuration as harmless, because their controllers remove them without
	// help. They are accepted in addition to wellKnownFinalizers.
	Finalizers []string
}

// Findings are what the checks have found. The work may begin if there is no blocker.
type Findings struct {
	Blockers []upgrade.Blocker
	Notes    []string
}

// rehearsal is the state of one call of Run.
type rehearsal struct {
	Work
	Environment
	// currentCheck names the check that is running.
	currentCheck string
	// newPods are the pods that the upgrade needs Kubernetes to create.
	newPods []*newPod
	// podsToEvict has, for each entry of Nodes, the pods of other workloads that the node's drain evicts.
	podsToEvict [][]*corev1.Pod

	// mutex guards Findings.
	mutex sync.Mutex
	Findings
}

// Run runs every check. It returns an error only if Kubernetes does not answer.
func Run(ctx context.Context, work Work, environment Environment) (Findings, error) {
	environment.Snapshot.Objects = environment.Snapshot.Indexed()
	r := &rehearsal{Work: work, Environment: environment}
	r.Nodes = lists.Filter(r.Nodes, func(node model.NodeDecision) bool { return node.Skip == "" })
	r.newPods = r.listNewPods()
	r.podsToEvict = lists.Map(r.Nodes, r.podsToEvictFrom)
	for _, check := range checks {
		r.currentCheck = check.name
		if err := check.run(r, ctx); err != nil {
			return Findings{}, fmt.Errorf("rehearsing, at the %s check: %w", check.name, err)
		}
	}
	return r.finalFindings(), nil
}

// finalFindings sorts and deduplicates the findings, which parallel checks added in any order.
//
// If somebody else's drain or a lifecycle hook triggered the upgrade, the blockers become notes, unless the disk mode
// is keep. The machine is then removed in any case, and blocking would only keep Decant from saving its data.
func (r *rehearsal) finalFindings() Findings {
	slices.SortFunc(r.Blockers, func(a, b upgrade.Blocker) int { return cmp.Compare(a.String(), b.String()) })
	r.Blockers = slices.Compact(r.Blockers)
	if r.Request.Trigger != "" && r.Request.Disk != upgrade.DiskKeep {
		for _, blocker := range r.Blockers {
			r.note("The node is emptied in any case, but this problem may then block the upgrade: %s. %s", blocker, blocker.Fix)
		}
		r.Blockers = nil
	}
	const maxNotes = 20
	r.Notes = slices.Compact(slices.Sorted(slices.Values(r.Notes)))
	if len(r.Notes) > maxNotes {
		r.Notes = append(r.Notes[:maxNotes], fmt.Sprintf("The rehearsal has %d more notes, which are not shown.", len(r.Notes)-maxNotes))
	}
	return r.Findings
}

func (r *rehearsal) block(reason upgrade.Reason, subject, message, fix string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.Blockers = append(r.Blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
}

func (r *rehearsal) note(format string, args ...any) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *rehearsal) noteMissingPermission(permission string) {
	r.note("The rehearsal's %s check is incomplete, because Decant lacks permission to %s.", r.currentCheck, permission)
}

// inParallel calls try for several items at a time, because a pool can need thousands of dry runs.
func inParallel[T any](ctx context.Context, items []T, try func(context.Context, T) error) error {
	const maxParallel = 8
	var group errgroup.Group
	group.SetLimit(maxParallel)
	for _, item := range items {
		group.Go(func() error { return try(ctx, item) })
	}
	return group.Wait()
}

// newPod is a pod that the upgrade needs Kubernetes to create: a member's next pod, a successor or a surge broker.
type newPod struct {
	// NextPod includes the changes that admission makes, once dryRunCreations has run.
	scheduling.NextPod
	// subject is the namespace/name that the pod's blockers show, and description is how their messages refer to the
	// pod.
	subject, description string
	// member is the member whose next pod this is. For a successor or a surge broker, it is the member whose pod is
	// copied.
	member model.Member
	// addedCount is zero for a member's next pod. For a successor or a surge broker, it is how many such pods are added
	// while the member's pod still runs.
	addedCount int
	// nodeDecision is the plan's decision for the member's node. getsNewMachine is true if a provider has yet to add a
	// machine for the pod.
	nodeDecision   model.NodeDecision
	getsNewMachine bool
}

func (r *rehearsal) listNewPods() (pods []*newPod) {
	for _, node := range r.Nodes {
		getsNewMachine := node.GetsNewMachine && (r.Request.Strategy == upgrade.StrategyLazy || !r.MachinesAdded)
		for _, member := range lists.Map(node.Members, node.ForNextPod) {
			pod := &newPod{
				subject: member.String(), description: "the next pod of this member",
				member: member, nodeDecision: node, getsNewMachine: getsNewMachine,
			}
			var known bool
			switch {
			case !member.WillBeScaledDown():
				pod.NextPod, known = scheduling.ReplacementPod(r.Snapshot.Objects, member)
			case member.DiskAction == upgrade.FateReplace && !r.MachinesAdded:
				pod.description, pod.addedCount = "the successor of this broker", 1
				pod.NextPod, known = scheduling.AdditionalPod(r.Snapshot.Objects, member.Cluster.Namespace, member.Pod)
			}
			if known {
				pods = append(pods, pod)
			}
		}
	}
	for _, surge := range r.Surges {
		next, known := scheduling.AdditionalPod(r.Snapshot.Objects, surge.Cluster.Namespace, surge.ModelPod)
		node, found := lists.Find(r.Nodes, func(node model.NodeDecision) bool { return node.Machine.Node == surge.ModelNode })
		if known && found {
			pods = append(pods, &newPod{
				NextPod: next, subject: surge.Cluster.Namespace + "/" + surge.Pods[0], description: "this surge broker", addedCount: surge.Brokers,
				member: model.Member{Cluster: surge.Cluster, Pod: surge.ModelPod}, nodeDecision: node, getsNewMachine: surge.MachinesToAdd > 0,
			})
		}
	}
	return pods
}
