package upgrade

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/strictyaml"
)

// Request says which nodes to upgrade and how. It never carries a credential, a URL or a command.
type Request struct {
	// Nodes names the nodes. Give this or Selector.
	Nodes []string `json:"nodes,omitempty"`
	// Selector is a label selector, resolved once when the upgrade starts.
	Selector string `json:"selector,omitempty"`
	// Disk says what happens to the data on a broker's local disk.
	Disk Disk `json:"disk,omitempty"`
	// Dead is a person's word that the machines of these nodes are off for good. Rebuild needs it for a node that is down, unless the provider says so.
	Dead []string `json:"dead,omitempty"`
	// DiskSurvives says that whoever upgrades the machine leaves its disks intact. Keep needs it with the provider external.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// Provider names who upgrades the machine: external, or one from the worker's configuration.
	Provider string `json:"provider,omitempty"`
	// Strategy says whether a replacing provider adds the new machine first or last.
	Strategy Strategy `json:"strategy,omitempty"`
	// MaxUnavailable bounds the nodes that are out of service at a time: a count, a percentage or "rack".
	MaxUnavailable Choice `json:"maxUnavailable,omitempty"`
	// EarlyCordon is true, false or auto: whether all the nodes are cordoned before the first is drained.
	EarlyCordon Choice `json:"earlyCordon,omitempty"`
	// Surge is auto, never or a count of temporary brokers.
	Surge Choice `json:"surge,omitempty"`
	// Retire is true, false or auto: whether the brokers give way for good to those of a second StatefulSet.
	Retire Choice `json:"retire,omitempty"`
	// Expect skips the nodes that match it, and is checked of each result.
	Expect *Expect `json:"expect,omitempty"`
	// Throttle limits replica copying, per broker. Zero leaves the cluster's own limit.
	Throttle Rate `json:"throttle,omitempty"`
	// Settle is how long the cluster must stay healthy after each broker.
	Settle *Duration `json:"settle,omitempty"`
	// Canary is the number of nodes after which the upgrade waits for approval. Zero never waits.
	Canary int `json:"canary,omitempty"`
	// Windows are the times at which a disruptive step may start, such as "Mon-Fri 22:00-06:00". None means any time.
	Windows []string `json:"windows,omitempty"`
	// TimeZone is that of the windows, such as Europe/Berlin.
	TimeZone string `json:"timeZone,omitempty"`
	// Gates name checks in the worker's configuration that must be clear before each disruptive step.
	Gates []string `json:"gates,omitempty"`
	// AllowOutage names the topics that may be offline, or refuse writes, while a broker restarts. "*" means all.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// AllowBarePods lets the drain evict pods that no controller would recreate.
	AllowBarePods bool `json:"allowBarePods,omitempty"`
	// AllowEmptyDirLoss accepts the loss of the data in any emptyDir but a broker's or a voter's. Scratch space needs no allowance.
	AllowEmptyDirLoss bool `json:"allowEmptyDirLoss,omitempty"`
	// AllowLocalDataLoss accepts the loss of any data on the nodes but a broker's or a voter's. Decant deletes such a PVC once its machine is gone.
	AllowLocalDataLoss bool `json:"allowLocalDataLoss,omitempty"`
	// AllowDataLossOf is AllowLocalDataLoss for only these workloads, each as namespace/name or namespace/*.
	AllowDataLossOf []string `json:"allowDataLossOf,omitempty"`
	// ReplicasOwnerPaused says that the operator or GitOps tool which owns the
	// StatefulSet has been paused, so that it will not undo a surge.
	ReplicasOwnerPaused bool `json:"replicasOwnerPaused,omitempty"`
	// BalancerPaused says that Cruise Control's self-healing is off, where Decant cannot see that.
	BalancerPaused bool `json:"balancerPaused,omitempty"`
	// Trigger says that somebody else has begun to take the one node out of service. The guard and the providers' hooks set it.
	Trigger Trigger `json:"trigger,omitempty"`
	// PlanFingerprint, if set, is that of a Plan that somebody has read. The upgrade
	// is refused if the worker finds other nodes, as it would in another Kubernetes cluster.
	PlanFingerprint string `json:"planFingerprint,omitempty"`
	// DryRun returns the plan and changes nothing.
	DryRun bool `json:"dryRun,omitempty"`
}

// Disk is what happens to the data on a broker's local disk.
type Disk string

// The modes.
const (
	DiskMove Disk = "move" // every replica moves off the broker before its disk is deleted
	DiskKeep Disk = "keep" // the broker stops, and comes back on the same disk
	// DiskRebuild drops the disk with its replicas, and has a blank one refilled from their other copies.
	DiskRebuild Disk = "rebuild"
)

// Rebuild is the argument of SignalRebuild.
type Rebuild struct {
	Node string `json:"node"`
	// Dead is the sender's word that the node's machine is off for good.
	Dead bool `json:"dead,omitempty"`
}

// Trigger is what somebody else has begun with a node. Such an upgrade queues behind another, where any other fails.
type Trigger string

// The triggers.
const (
	// TriggerDrain is a drain. Decant sees only to the brokers and voters, and an uncordon calls it off or counts as node-done.
	TriggerDrain Trigger = "drain"
	// TriggerHold is a removal that the provider holds for Decant, which keeps the hold until the node is empty and orders no replacement.
	TriggerHold Trigger = "hold"
)

// Strategy orders the adding and the removing of machines.
type Strategy string

// The strategies.
const (
	StrategyEager Strategy = "eager" // the new machine joins before the old one is touched
	StrategyLazy  Strategy = "lazy"  // the old machine is removed first
)

// Words that a Choice may hold.
const (
	Auto  Choice = "auto"
	Never Choice = "never"
	True  Choice = "true"
	False Choice = "false"
	Rack  Choice = "rack"
)

// ProviderExternal leaves the drained machine to somebody else.
const ProviderExternal = "external"

// DefaultSettle is the value of Settle where a request leaves it out.
const DefaultSettle = Duration(30 * time.Second)

// InputError is a fault in what a person supplied. Nothing has been changed when it is returned.
type InputError struct{ Reason string }

func (e *InputError) Error() string { return e.Reason }

// BadInput returns an InputError.
func BadInput(format string, args ...any) error {
	return &InputError{Reason: strictyaml.Shorten(fmt.Sprintf(format, args...))}
}

// DecodeRequest reads a request from YAML or JSON without judging its values,
// so that a caller can add to it before Validate.
func DecodeRequest(data []byte) (Request, error) {
	var request Request
	if err := strictyaml.Unmarshal(data, &request); err != nil {
		return Request{}, BadInput("bad request: %v", err)
	}
	return request, nil
}

// ParseRequest reads and validates a request in YAML or JSON, and fills in the defaults.
func ParseRequest(data []byte) (Request, error) {
	request, err := DecodeRequest(data)
	if err != nil {
		return Request{}, err
	}
	return request.WithDefaults(), request.Validate()
}

// WithDefaults returns the request with every omitted setting filled in.
func (r Request) WithDefaults() Request {
	r.Disk = cmp.Or(r.Disk, DiskMove)
	r.Provider = cmp.Or(r.Provider, ProviderExternal)
	r.Strategy = cmp.Or(r.Strategy, StrategyEager)
	r.MaxUnavailable = cmp.Or(r.MaxUnavailable, "1")
	r.EarlyCordon = cmp.Or(r.EarlyCordon, Auto)
	r.Surge = cmp.Or(r.Surge, Auto)
	r.Retire = cmp.Or(r.Retire, Auto)
	r.Settle = cmp.Or(r.Settle, new(DefaultSettle))
	return r
}

// Targets says in a few words which nodes are meant.
func (r Request) Targets() string {
	const shown = 3
	switch {
	case r.Selector != "":
		return r.Selector
	case len(r.Nodes) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(r.Nodes[:shown], ", "), len(r.Nodes)-shown)
	default:
		return strings.Join(r.Nodes, ", ")
	}
}
