// Package activities holds the effects of an upgrade, one each. Every activity may run
// twice or late: it reads the live state, acts only on what is still to do, and touches
// a node or a cluster only while its upgrade holds it.
package activities

import (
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

// Activities is what the activities depend on. Its exported methods are the activities, and names.go lists them.
type Activities struct {
	Kube      *kube.Client
	Catalog   *system.Catalog
	Providers map[string]provider.Provider
	// ProviderNeeds are the permissions that each provider takes in Kubernetes.
	ProviderNeeds map[string][]kube.Permission
	Gates         map[string]gate.Gate
	Receivers     map[string]notify.Receiver
	DNS           workload.Resolver
	Clock         clock.Clock

	// PollInterval is the time between two looks at something that has been awaited for a while.
	PollInterval time.Duration
	// StallAfter is how long a wait may stand still before it counts as blocked.
	StallAfter time.Duration
	// LateWriteLimit is how long a write that got no answer may still take effect.
	LateWriteLimit time.Duration
	MinFreePercent int
	ClassKinds     map[string]inventory.VolumeKind
	Estimates      observed.Estimates
	// DrainLimit, unless zero, stands in for the drain limits that Decant knows of the clouds.
	DrainLimit time.Duration
	// Finalizers are those that the configuration says go by themselves.
	Finalizers []string

	runningWorkflows runningCache
}

// Owner is the upgrade on whose behalf an activity acts.
type Owner = kube.Owner

// Call is what a workflow passes to every activity beside its input.
type Call struct {
	Owner Owner `json:"owner"`
	// KeepScheduled are the pods on cordoned nodes that must keep running meanwhile.
	KeepScheduled []model.NodeLocalPod `json:"tend,omitempty"`
	// WaveMembers are the members of the wave in work.
	WaveMembers []model.WaveMember `json:"mates,omitempty"`
	// Rebuilds are the nodes that may be rebuilt, and so have pods forced off them if they are dead.
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// NamesLosses is false only in a run that has plan.Snapshot.EarlierDefaults.
	NamesLosses bool `json:"namesLosses,omitempty"`
	// SurplusAllowances is the data that may go with a machine that Decant added.
	SurplusAllowances model.Allowances `json:"onSpares,omitzero"`
	// Lineage is the calling workflow, last, and those above it.
	Lineage []Execution `json:"lineage,omitempty"`
	// Rehearsal, unless nil, must find no blocker before a member is decommissioned, stopped or wiped.
	Rehearsal *preflight.Work `json:"rehearsal,omitempty"`
	// Gate must be open before the activity disrupts anything.
	Gate Gate `json:"gate,omitzero"`
	// LastReport is what the step last reported, and Round is how often it has.
	LastReport  upgrade.Wait `json:"seen,omitzero"`
	ReportCount int          `json:"round,omitempty"`
}

// Outcome is how an activity returns. A workflow cannot see heartbeats, so an activity
// also returns unfinished when it has news, and is then scheduled again.
type Outcome[T any] struct {
	Done  bool         `json:"done"`
	Value T            `json:"value,omitzero"`
	Wait  upgrade.Wait `json:"wait,omitzero"`
	// UnansweredAt is when a write was last left without an answer. A cancelled activity has its Outcome in the error's details.
	UnansweredAt time.Time `json:"doubtedAt,omitzero"`
}

// Nothing is the value of an activity that has none.
type Nothing struct{}

// ancestors lists the workflows above the calling one, from the top.
func (c Call) ancestors() []Execution { return c.Lineage[:max(0, len(c.Lineage)-1)] }
