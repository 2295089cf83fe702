package upgrade

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/strictyaml"
)

// Request says which nodes to upgrade and how. It never contains a credential, a URL or a command.
type Request struct {
	// Nodes names the nodes to upgrade. Set either Nodes or Selector.
	Nodes []string `json:"nodes,omitempty"`
	// Selector is a label selector, resolved once when the upgrade starts.
	Selector string `json:"selector,omitempty"`
	// Disk says what happens to the data on a broker's local disk.
	Disk Disk `json:"disk,omitempty"`
	// Dead lists the nodes whose machines the requester knows to be permanently off. Decant rebuilds the brokers of a
	// node that is down only if the node is listed here, or if Decant has other proof that the machine is off.
	Dead []string `json:"dead,omitempty"`
	// DiskSurvives states that whoever upgrades the machine leaves its disks intact. DiskKeep requires it if the
	// provider is ProviderExternal.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// Provider names who upgrades the machines: ProviderExternal, or a provider in the worker's configuration.
	Provider string `json:"provider,omitempty"`
	// Strategy says whether a provider adds the new machine before or after it removes the old machine.
	Strategy Strategy `json:"strategy,omitempty"`
	// MaxUnavailable limits how many nodes are out of service at the same time: a count, a percentage or "rack".
	MaxUnavailable Choice `json:"maxUnavailable,omitempty"`
	// EarlyCordon says whether all the nodes are cordoned before the first node is drained: true, false or auto.
	EarlyCordon Choice `json:"earlyCordon,omitempty"`
	// Surge is the number of temporary brokers to add: auto, never or a count.
	Surge Choice `json:"surge,omitempty"`
	// Retire says whether the brokers on the nodes are removed permanently, after their replicas have moved to the
	// brokers of a second StatefulSet: true, false or auto.
	Retire Choice `json:"retire,omitempty"`
	// Expect describes an upgraded node. Decant skips the nodes that already match, and checks that each node matches
	// after its upgrade.
	Expect *Expect `json:"expect,omitempty"`
	// Throttle limits the rate of replica copying, per broker. It is a rate, ThrottleAuto or ThrottleCluster. Zero means
	// ThrottleAuto.
	Throttle Rate `json:"throttle,omitempty"`
	// Settle is how long the cluster must stay healthy after each broker's upgrade, before Decant continues.
	Settle *Duration `json:"settle,omitempty"`
	// Canary is the number of nodes after which the upgrade waits for approval. Zero means that it never waits.
	Canary int `json:"canary,omitempty"`
	// Windows are the maintenance windows in which a disruptive step may start, such as "Mon-Fri 22:00-06:00". Without
	// windows, a step may start at any time.
	Windows []string `json:"windows,omitempty"`
	// TimeZone is the time zone of the windows, such as Europe/Berlin.
	TimeZone string `json:"timeZone,omitempty"`
	// Gates names checks in the worker's configuration that must pass before each disruptive step.
	Gates []string `json:"gates,omitempty"`
	// AllowOutage names the topics that may be offline, or refuse writes, while a broker restarts. "*" means all
	// topics.
	AllowOutage []string `json:"allowOutage,omitempty"`
	// AllowBarePods lets the drain evict pods that no controller would recreate.
	AllowBarePods bool `json:"allowBarePods,omitempty"`
	// AllowEmptyDirLoss accepts the loss of the data in other workloads' emptyDir volumes. It does not apply to brokers
	// and voters. It is not needed for an emptyDir that is only scratch space.
	AllowEmptyDirLoss bool `json:"allowEmptyDirLoss,omitempty"`
	// AllowLocalDataLoss accepts the loss of all data on the nodes, except the data of brokers and voters. Decant
	// deletes the affected PVCs once their machine is gone.
	AllowLocalDataLoss bool `json:"allowLocalDataLoss,omitempty"`
	// AllowDataLossOf is like AllowLocalDataLoss, but only for the listed workloads: namespace/name or namespace/*.
	AllowDataLossOf []string `json:"allowDataLossOf,omitempty"`
	// ReplicasOwnerPaused states that the operator or GitOps tool that sets the StatefulSet's spec.replicas is paused.
	// It would otherwise scale the StatefulSet back down, and so remove a surge broker.
	ReplicasOwnerPaused bool `json:"replicasOwnerPaused,omitempty"`
	// BalancerPaused states that Cruise Control's self-healing is off. It is needed if Decant cannot read that setting.
	BalancerPaused bool `json:"balancerPaused,omitempty"`
	// Trigger is set if a drain or a provider has already begun to take a node out of service. The request must then
	// name only that node. Decant sets the field when an eviction or a lifecycle hook starts an upgrade.
	Trigger Trigger `json:"trigger,omitempty"`
	// PlanFingerprint is the Fingerprint of a Plan that somebody has reviewed. If it is set, the upgrade is refused
	// unless the worker finds the same nodes as that plan. This catches a worker that is connected to another
	// Kubernetes cluster.
	PlanFingerprint string `json:"planFingerprint,omitempty"`
	// DryRun returns the plan and changes nothing.
	DryRun bool `json:"dryRun,omitempty"`
}

// Disk is what happens to the data on a broker's local disk.
type Disk string

// The values of Disk.
const (
	DiskMove Disk = "move" // every replica moves off the broker before its disk is deleted
	DiskKeep Disk = "keep" // the broker stops, and starts again on the same disk
	// DiskRebuild deletes the disk with the replicas still on it. The broker re-replicates them from the other copies.
	DiskRebuild Disk = "rebuild"
)

// Rebuild is the argument of SignalRebuild.
type Rebuild struct {
	Node string `json:"node"`
	// Dead is the sender's statement that the node's machine is permanently off.
	Dead bool `json:"dead,omitempty"`
}

// Trigger is the outside event that started an upgrade. If another upgrade has a lock that it needs, an upgrade with a
// Trigger waits for the lock, and an upgrade without a Trigger fails.
type Trigger string

// The triggers.
const (
	// TriggerDrain means that somebody is draining the node. Decant handles the brokers and voters, and leaves the
	// other pods to the drain. Uncordoning the node acts as SignalNodeDone if the upgrade waits for that signal, and
	// otherwise aborts the upgrade.
	TriggerDrain Trigger = "drain"
	// TriggerHold means that the provider is removing the machine, and that a lifecycle hook delays the removal. Decant
	// renews the hook until the node is empty, and does not request a new machine.
	TriggerHold Trigger = "hold"
)

// Strategy says in which order a provider adds the new machine and removes the old machine.
type Strategy string

// The strategies.
const (
	StrategyEager Strategy = "eager" // the new machine joins before the old one is touched
	StrategyLazy  Strategy = "lazy"  // the old machine is removed first
)

// The keywords that a Choice can have.
const (
	Auto  Choice = "auto"
	Never Choice = "never"
	True  Choice = "true"
	False Choice = "false"
	Rack  Choice = "rack"
)

// ProviderExternal makes Decant drain a node, and then wait for somebody else to upgrade its machine.
const ProviderExternal = "external"

// DefaultSettle is the default of Request.Settle.
const DefaultSettle = Duration(30 * time.Second)

// InputError is an error in the input that a person supplied. When it is returned, nothing has been changed.
type InputError struct{ Reason string }

func (e *InputError) Error() string { return e.Reason }

// BadInput formats an InputError. It shortens a very long message.
func BadInput(format string, args ...any) error {
	return &InputError{Reason: strictyaml.Shorten(fmt.Sprintf(format, args...))}
}

// DecodeRequest reads a request from YAML or JSON without validating its values, so that the caller can add to the
// request before calling Validate.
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

// WithDefaults returns the request with every omitted setting filled in, except the throttle.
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

// Targets describes the request's nodes in a few words: the selector, or the first few names.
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

// Expect describes a node that has been upgraded. A node matches if every field that is set matches.
type Expect struct {
	// KubeletVersion matches by whole components: v1.35 matches v1.35.2-gke.1, and v1.3 does not.
	KubeletVersion string `json:"kubeletVersion,omitempty"`
	// OSImage matches in the same way: Ubuntu 24.04 matches Ubuntu 24.04.1 LTS.
	OSImage string            `json:"osImage,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
}

// TriggeredID returns the id of the upgrade that a trigger starts for a node. The id depends on nothing else, so
// Temporal starts only one upgrade even if several workers or evictions try at once.
func TriggeredID(trigger Trigger, node string) string { return string(trigger) + "-" + node }
