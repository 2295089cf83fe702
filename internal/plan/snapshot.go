package plan

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// Snapshot is everything that a decision reads.
type Snapshot struct {
	Objects
	Clusters []*Found
	// Locks maps a node's name, or a cluster's namespace/name, to the other upgrade that holds it.
	Locks map[string]string
	// Surged maps a StatefulSet's namespace/name to the brokers that this upgrade has added to it.
	Surged map[string]int
	// PoolMarks maps a KafkaNodePool's namespace/name to what this upgrade has asked of it.
	PoolMarks map[string]PoolMark
	// Waiting are the nodes that this upgrade has yet to finish.
	Waiting map[string]bool
	// Stopped are the nodes on which this upgrade has come as far as stopping the members.
	Stopped map[string]bool
	// Retiring are the StatefulSets, as namespace/name, whose brokers give way to those of another.
	Retiring []string
	// Rebuilds are what people have asked for, and Testimony is, by node, the word on the machines of those that are down.
	Rebuilds  Rebuilds
	Testimony map[string]Testimony
	// Lost names the nodes that are only stand-ins.
	Lost []string
	// Interrupted is set while a node is decided out of turn.
	Interrupted    *Interruption
	Rivals         Rivals
	Pace           Pace
	MachineAction  MachineAction
	MinFreePercent int
}

// MachineAction is what a provider does to a drained machine.
type MachineAction string

// The actions.
const (
	MachineExternal MachineAction = "external"
	MachineReplace  MachineAction = "replace"
	MachineReboot   MachineAction = "reboot"
)

// Found is a broker cluster or a ZooKeeper ensemble: its pods, and its own account of itself if it was asked.
type Found struct {
	Ref  ClusterRef
	Pods []string
	// State is valid only if Err is nil.
	State Cluster
	Err   error
	// Answers holds what the pods that were asked said of themselves.
	Answers map[string]Answer
	// Excused are the members whose absence does not count against the cluster's health.
	Excused []Mate
}

func (f *Found) has(pod *corev1.Pod) bool {
	labelled := strimziController(pod) && f.Ref.System == "kafka" && StrimziCluster(pod) == f.Ref.Name
	return pod.Namespace == f.Ref.Namespace && (labelled || slices.Contains(f.Pods, pod.Name) || f.State.VoterIn(pod.Name) != nil)
}

// Answer is a pod's identity, or why it gave none.
type Answer struct {
	Identity Identity
	Err      error
}

func (f *Found) identify(pod string) (Identity, error) {
	answer, asked := f.Answers[pod]
	switch {
	case !asked:
		return Identity{}, errors.New("it is not running")
	case answer.Err != nil:
		return Identity{}, answer.Err
	}
	return answer.Identity, f.State.Confirm(pod, answer.Identity)
}

// mostNodes is the most that Kubernetes supports in one cluster.
const mostNodes = 5000

// Resolve returns the nodes that a request means, or an InputError.
func (o Objects) Resolve(request upgrade.Request) ([]string, error) {
	names, err := o.match(request)
	if len(names) > mostNodes {
		return nil, upgrade.BadInput("the request covers %d nodes, and one upgrade takes at most %d", len(names), mostNodes)
	}
	return names, err
}

func (o Objects) match(request upgrade.Request) ([]string, error) {
	if len(request.Nodes) > 0 {
		unknown := slices.DeleteFunc(slices.Clone(request.Nodes), func(name string) bool { return o.Node(name) != nil })
		if len(unknown) > 0 {
			return nil, upgrade.BadInput("unknown node %s: this Kubernetes cluster has no node of that name", Enumerate(unknown))
		}
		return request.Nodes, nil
	}
	selector, err := labels.Parse(request.Selector)
	if err != nil {
		return nil, upgrade.BadInput("selector %q: %v", request.Selector, err)
	}
	var names []string
	for _, node := range o.Nodes {
		if selector.Matches(labels.Set(node.Labels)) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, upgrade.BadInput("selector %q matches no node", request.Selector)
	}
	slices.Sort(names)
	return names, nil
}

// Resident is a pod of a cluster that lives on a node.
type Resident struct {
	Cluster *Found
	Pod     *corev1.Pod
}

// ResidentsOn lists the members that run on the node, or that are down and have their disk on it.
// A controller in a pod of its own is among them only once its cluster has been asked, unless Strimzi has labelled it.
func (s Snapshot) ResidentsOn(node *corev1.Node) []Resident {
	var residents []Resident
	living := s.podsLivingOn(node)
	for _, found := range s.Clusters {
		for _, pod := range living {
			if found.has(pod) {
				residents = append(residents, Resident{found, pod})
			}
		}
	}
	return residents
}

// MayHostMembers reports whether anything on the node could be a broker or a voter.
// If not, the node can be judged from its own pods alone.
func (s Snapshot) MayHostMembers(node *corev1.Node) bool {
	stateful := slices.ContainsFunc(s.PodsOn(node.Name), func(pod *corev1.Pod) bool {
		return Stateful(pod) || len(ClaimNames(pod)) > 0
	})
	return stateful || len(s.ResidentsOn(node)) > 0 || len(s.ClaimsOn(node)) > 0
}

// Concerns reports whether a cluster must be asked before these nodes are touched:
// it has a broker on one, or a stateful neighbour there that may be one of its voters.
func (s Snapshot) Concerns(found *Found, nodes []string) bool {
	for _, name := range nodes {
		node := s.Node(name)
		if node == nil {
			continue
		}
		brokers := s.ResidentsOn(node)
		if slices.ContainsFunc(brokers, func(r Resident) bool { return r.Cluster == found }) {
			return true
		}
		for _, pod := range s.podsLivingOn(node) {
			isBroker := slices.ContainsFunc(brokers, func(r Resident) bool { return r.Pod == pod })
			if pod.Namespace == found.Ref.Namespace && !isBroker && s.setBehind(pod) != nil {
				return true
			}
		}
	}
	return false
}

// Unreachable words a failure to read a broker cluster.
func Unreachable(cluster ClusterRef, err error) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: cluster.String(),
		Message: fmt.Sprintf("cannot read the %s cluster: %v", cluster.System, err),
		Fix:     "Check that the brokers run, that Decant may port-forward to their pods or reach them directly, and the port, TLS and credentials under clusters in its configuration.",
	}
}

// unreadable blocks a node while a cluster that may have a member on it cannot be asked.
func (s Snapshot) unreadable(node string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, found := range s.Clusters {
		if found.Err != nil && s.Concerns(found, []string{node}) {
			blockers = append(blockers, Unreachable(found.Ref, found.Err))
		}
	}
	return blockers
}

// InProgress words the refusal of a node or cluster that another upgrade holds.
func InProgress(subject, holder string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonInProgress, Subject: subject, Upgrade: holder,
		Message: "it is held by upgrade " + holder,
		Fix:     fmt.Sprintf("Wait for that upgrade, or end it with `decant abort %s`.", holder),
	}
}

func (o Objects) volumeUIDs(pod *corev1.Pod) []types.UID {
	var uids []types.UID
	for _, name := range ClaimNames(pod) {
		if volume := o.volumeOf(o.Claim(pod.Namespace, name)); volume != nil {
			uids = append(uids, volume.UID)
		}
	}
	return uids
}
