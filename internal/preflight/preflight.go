// Package preflight finds, before a member is decommissioned, stopped or wiped, whatever would keep it from
// coming back or its node from being emptied. Its checks read and make dry runs, and change nothing.
//
// The plan runs them for all its nodes, and a run repeats them for one node just before each of those steps. A new check is one entry in checks.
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
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// checks run in this order, since the first finds out what admission makes of the new pods.
var checks = []struct {
	name string
	run  func(*rehearsal, context.Context) error
}{
	{"admission", (*rehearsal).checkAdmission},
	{"quota", (*rehearsal).checkQuota},
	{"references", (*rehearsal).checkReferences},
	{"scheduling", (*rehearsal).checkScheduling},
	{"PVC deletion", (*rehearsal).checkPVCDeletion},
	{"eviction", (*rehearsal).checkEviction},
	{"drain", (*rehearsal).checkDrain},
	{"replicas", (*rehearsal).checkReplicas},
}

// API is what the checks ask of Kubernetes. kube.Client supplies it.
type API interface {
	TryCreatePod(context.Context, *corev1.Pod) (*corev1.Pod, error)
	TryCreatePVC(context.Context, *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error)
	TryDeletePVC(context.Context, *corev1.PersistentVolumeClaim) error
	TryEvict(context.Context, *corev1.Pod) (*kube.Refusal, error)
	DependsOnCaller(ctx context.Context, denial string) (bool, error)
	Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error)
	Secret(ctx context.Context, namespace, name string) (map[string][]byte, error)
	ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error)
}

// Work is what is about to be done.
type Work struct {
	Request upgrade.Request      `json:"request"`
	Nodes   []model.NodeDecision `json:"nodes"`
	// Surges are the brokers that have yet to be added. MachinesAdded is true once those, the successors and an eager provider's machines are there.
	Surges        []model.Surge `json:"surges,omitempty"`
	MachinesAdded bool          `json:"machinesAdded,omitempty"`
}

// Environment is where the checks run.
type Environment struct {
	API      API
	Snapshot observed.Snapshot
	Now      time.Time
	// AsWorker is false if a person's credentials make the dry runs, and the worker's would make the real requests.
	AsWorker bool
	// Finalizers are those, beside the well-known ones, that their controllers remove by themselves.
	Finalizers []string
}

// Findings are what the checks have found. The work may begin if there is no blocker.
type Findings struct {
	Blockers []upgrade.Blocker
	Notes    []string
}

type rehearsal struct {
	Work
	Environment
	// check names the one that is running.
	check   string
	newPods []*newPod
	// evicted are the pods of other workloads that each node's drain evicts.
	evicted [][]*corev1.Pod

	mutex sync.Mutex
	Findings
}

// Run runs every check. It fails only if Kubernetes gives no answer.
func Run(ctx context.Context, work Work, setting Environment) (Findings, error) {
	setting.Snapshot.Objects = setting.Snapshot.Indexed()
	r := &rehearsal{Work: work, Environment: setting}
	r.Nodes = slices.DeleteFunc(slices.Clone(r.Nodes), func(node model.NodeDecision) bool { return node.Skip != "" })
	r.newPods = r.listNewPods()
	for _, node := range r.Nodes {
		r.evicted = append(r.evicted, r.evictedFrom(node))
	}
	for _, check := range checks {
		r.check = check.name
		if err := check.run(r, ctx); err != nil {
			return Findings{}, fmt.Errorf("rehearsing, at the %s check: %w", check.name, err)
		}
	}
	return r.conclude(), nil
}

// conclude sorts what ran side by side. A machine that somebody else is already taking away loses its data unless it is emptied, so nothing blocks that.
func (r *rehearsal) conclude() Findings {
	slices.SortFunc(r.Blockers, func(a, b upgrade.Blocker) int { return cmp.Compare(a.String(), b.String()) })
	r.Blockers = slices.Compact(r.Blockers)
	if r.Request.Trigger != "" && r.Request.Disk != upgrade.DiskKeep {
		for _, blocker := range r.Blockers {
			r.note("The node is emptied in any case, and the upgrade may then wait for this: %s. %s", blocker, blocker.Fix)
		}
		r.Blockers = nil
	}
	const maxNotes = 20
	if r.Notes = slices.Compact(slices.Sorted(slices.Values(r.Notes))); len(r.Notes) > maxNotes {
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

func (r *rehearsal) lacks(permission string) {
	r.note("The rehearsal's %s check is incomplete, because Decant may not %s.", r.check, permission)
}

// inParallel tries some items side by side, since a pool can need thousands of dry runs.
func inParallel[T any](ctx context.Context, items []T, try func(context.Context, T) error) error {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error { return try(ctx, item) })
	}
	return group.Wait()
}
