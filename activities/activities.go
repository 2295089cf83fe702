// Package activities contains everything that an upgrade reads from or writes to the outside world. An activity reads
// the live state, asks a package without I/O, such as safety or plan, what to do, and does it.
//
// Any activity may run twice, or keep running after a retry has replaced it. It therefore does only what is still to be
// done, and changes a node or a cluster only while its upgrade has the lock. An activity may also return unfinished and
// be scheduled again. All those executions together are one step.
//
// names.go lists the activities, and poll.go has the loop that they all run in.
package activities

import (
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/notify"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// Activities has the dependencies and settings of the activities. Its exported methods are the activities.
type Activities struct {
	Kube      *kube.Client
	Catalog   *system.Catalog
	Providers map[string]provider.Provider
	// ProviderNeeds are the Kubernetes permissions that each provider needs, by the provider's name.
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     map[string]notify.Receiver
	DNS           workload.Resolver
	Clock         clock.Clock

	// PollInterval is the longest pause between two polls. Only a poll that is itself slow is followed by a longer
	// pause.
	PollInterval time.Duration
	// StallAfter is how long a wait may make no progress before it is reported as a blocker.
	StallAfter time.Duration
	// LateWriteLimit is how long a write that got no answer may still take effect.
	LateWriteLimit time.Duration
	// MinFreePercent is the share of a broker's disk that a move must leave free.
	MinFreePercent int
	ClassKinds     map[string]inventory.VolumeKind
	Estimates      observed.Estimates
	// DrainLimit, unless zero, overrides the built-in limits on how long each cloud waits for a drain.
	DrainLimit time.Duration
	// Finalizers are the finalizers that the configuration declares harmless, because their controllers remove them
	// without help.
	Finalizers []string

	runningWorkflows runningCache
	throttlers       throttlerCache
}

// Owner is the upgrade on whose behalf an activity acts.
type Owner = kube.Owner

// Call is what a workflow passes to every activity, in addition to the activity's own input.
type Call struct {
	Owner Owner `json:"owner"`
	// KeepScheduled are pods whose disks are on cordoned nodes. If such a pod is recreated while the activity runs, the
	// activity makes the new pod tolerate the cordon.
	KeepScheduled []model.NodeLocalPod `json:"tend,omitempty"` // stored histories use this JSON name
	// WaveMembers are the members of the wave in progress.
	WaveMembers []model.WaveMember `json:"mates,omitempty"` // stored histories use this JSON name
	// Rebuilds says which nodes may be rebuilt. Pods are force-deleted only from such a node, and only once its machine
	// is proven dead.
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// TracksDataLoss is false only in a run that an older worker began, whose plan does not list the data that other
	// workloads would lose. See observed.Snapshot.Format1Defaults.
	TracksDataLoss bool `json:"namesLosses,omitempty"`
	// SurplusAllowances is the data that may be lost when Decant removes a machine that it added and no longer needs.
	SurplusAllowances model.Allowances `json:"onSpares,omitzero"` // stored histories use this JSON name
	// Lineage lists the upgrade's root workflow, then each child workflow down to the one that calls the activity.
	Lineage []Execution `json:"lineage,omitempty"`
	// Rehearsal is what to rehearse before a member is decommissioned, is stopped or loses its disk. The activity does
	// none of that while the rehearsal finds a blocker. If Rehearsal is nil, nothing is rehearsed.
	Rehearsal *preflight.Work `json:"rehearsal,omitempty"`
	// Gate must be open before the activity disrupts anything.
	Gate Gate `json:"gate,omitzero"`
	// LastReport is what this step was waiting for when it last returned unfinished to the workflow. ReportCount is how
	// many times the step has returned unfinished.
	LastReport  upgrade.Wait `json:"seen,omitzero"`   // stored histories use this JSON name
	ReportCount int          `json:"round,omitempty"` // stored histories use this JSON name
}

// Outcome is the result of an activity. A workflow cannot see heartbeats, so an activity reports a new blocker or new
// progress by returning with Done false and Wait set. The workflow then schedules the activity again.
type Outcome[T any] struct {
	Done  bool         `json:"done"`
	Value T            `json:"value,omitzero"`
	Wait  upgrade.Wait `json:"wait,omitzero"`
	// UnansweredAt is when a write last got no answer. A cancelled activity cannot return an Outcome, so it passes this
	// time in its error's details.
	UnansweredAt time.Time `json:"doubtedAt,omitzero"` // stored histories use this JSON name
	// Throttle is set by an activity that waited for a throttled move.
	Throttle model.ThrottleTrace `json:"throttleTrace,omitzero"`
}

// Nothing is the input type of an activity that takes no input, and the value type of one that has no result.
type Nothing struct{}

// ancestors lists the workflows above the calling workflow, starting with the root.
func (c Call) ancestors() []Execution { return c.Lineage[:max(0, len(c.Lineage)-1)] }

// provider returns the named provider, or a blockerError if the worker has no provider of that name.
func (a *Activities) provider(name string) (provider.Provider, error) {
	if configured, ok := a.Providers[name]; ok {
		return configured, nil
	}
	return nil, providerError(name, errors.New("this provider is not in this worker's configuration"))
}

func (a *Activities) workloadAccess(owner Owner) workload.Access {
	return workload.Access{Kube: a.Kube, Owner: owner, DNS: a.DNS, IsBroker: a.Catalog.IsBroker}
}

// scalerOf returns the adapter that scales the named workload.
func (a *Activities) scalerOf(name model.WorkloadName) workload.Scaler {
	return workload.KindOf[workload.Scaler](a.Kube.Kinds(), name)
}
