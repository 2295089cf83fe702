// Package activities contains everything that an upgrade reads from or writes to the outside world. An activity reads
// the live state, asks a pure package such as safety or plan what to do, and does it.
//
// Any activity may run twice, or late. It therefore does only what is still to be done, and changes a node or a cluster
// only while its upgrade has the lock. names.go lists the activities, and poll.go has the loop that they all run in.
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
	// ProviderNeeds are the Kubernetes permissions that each provider needs.
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     map[string]notify.Receiver
	DNS           workload.Resolver
	Clock         clock.Clock

	// PollInterval is the longest pause between two polls, unless the polls themselves are slow.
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
	// Finalizers are finalizers that, according to the configuration, their controllers remove by themselves.
	Finalizers []string

	runningWorkflows runningCache
}

// Owner is the upgrade on whose behalf an activity acts.
type Owner = kube.Owner

// Call is what a workflow passes to every activity, in addition to the activity's own input.
type Call struct {
	Owner Owner `json:"owner"`
	// KeepScheduled are the pods that must be let back onto their cordoned nodes if they are recreated meanwhile.
	KeepScheduled []model.NodeLocalPod `json:"tend,omitempty"` // stored histories use this JSON name
	// WaveMembers are the members of the wave in progress.
	WaveMembers []model.WaveMember `json:"mates,omitempty"` // stored histories use this JSON name
	// Rebuilds are the nodes that may be rebuilt. Only such a node, once proven dead, has its pods force-deleted.
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// NamesLosses is false in a run that began before plans named other workloads' data: see Snapshot.Format1Defaults.
	NamesLosses bool `json:"namesLosses,omitempty"`
	// SurplusAllowances is the data that may be lost when a surplus machine is removed.
	SurplusAllowances model.Allowances `json:"onSpares,omitzero"` // stored histories use this JSON name
	// Lineage lists the workflows from the root down to the calling workflow.
	Lineage []Execution `json:"lineage,omitempty"`
	// Rehearsal, unless nil, must find no blocker before a member is decommissioned, stopped or wiped.
	Rehearsal *preflight.Work `json:"rehearsal,omitempty"`
	// Gate must be open before the activity disrupts anything.
	Gate Gate `json:"gate,omitzero"`
	// LastReport is the wait that this step last reported to the workflow. ReportCount is how many it has reported.
	LastReport  upgrade.Wait `json:"seen,omitzero"`   // stored histories use this JSON name
	ReportCount int          `json:"round,omitempty"` // stored histories use this JSON name
}

// Outcome is the result of an activity. A workflow cannot see heartbeats, so an activity that has news returns before
// it is done, and the workflow then schedules it again.
type Outcome[T any] struct {
	Done  bool         `json:"done"`
	Value T            `json:"value,omitzero"`
	Wait  upgrade.Wait `json:"wait,omitzero"`
	// UnansweredAt is when a write last got no answer. A cancelled activity puts its Outcome in the error's details.
	UnansweredAt time.Time `json:"doubtedAt,omitzero"` // stored histories use this JSON name
}

// Nothing is the input or the value of an activity that has none.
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
