package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Rebuilds are the nodes whose disks people have asked to have dropped and refilled.
type Rebuilds struct {
	// All is true under disk: rebuild.
	All bool `json:"all,omitempty"`
	// Provider is the one to ask whether a machine is dead.
	Provider string    `json:"provider,omitempty"`
	Asked    []Rebuild `json:"asked,omitempty"`
}

// Rebuild is one person's word on one node.
type Rebuild struct {
	upgrade.Rebuild
	At time.Time `json:"at"`
}

// RebuildsOf reads what a request asks for at the given time.
func RebuildsOf(request upgrade.Request, now time.Time) Rebuilds {
	if request.Disk != upgrade.DiskRebuild {
		return Rebuilds{}
	}
	rebuilds := Rebuilds{All: true, Provider: request.Provider}
	for _, node := range request.Dead {
		rebuilds.Asked = append(rebuilds.Asked, Rebuild{upgrade.Rebuild{Node: node, Dead: true}, now})
	}
	return rebuilds
}

// Count is how often a node has been named.
func (r Rebuilds) Count(node string) int {
	return len(slices.DeleteFunc(slices.Clone(r.Asked), func(asked Rebuild) bool { return asked.Node != node }))
}

// Cover reports whether a node is to be rebuilt. Naming one lapses if it comes back, since it was then given up
// for lost in error, and holds for no later outage.
func (r Rebuilds) Cover(node *corev1.Node) bool {
	changed := readinessChangedAt(node)
	if !NodeReady(node) {
		changed = changed.Add(-noticeDelay)
	}
	return r.All || slices.ContainsFunc(r.Asked, func(asked Rebuild) bool { return asked.Node == node.Name && !changed.After(asked.At) })
}

// DeclaredDeadAt is when a person last said so of a node's machine, or zero.
func (r Rebuilds) DeclaredDeadAt(node string) (at time.Time) {
	for _, asked := range r.Asked {
		if asked.Node == node && asked.Dead {
			at = asked.At
		}
	}
	return at
}

// AddLost gives a stand-in to each machine that is to be rebuilt, whose Node is gone, and to which a claim is still tied.
// Nothing shows since when such a node is gone, so an earlier naming of it does not count in its turn.
func (s *Snapshot) AddLost(machines ...Machine) {
	if !s.Rebuilds.All && s.Interrupted == nil {
		return
	}
	for _, machine := range machines {
		if machine.Labels == nil {
			machine.Labels = map[string]string{corev1.LabelHostname: machine.Node}
		}
		if node := machine.AsNode(); s.Node(node.Name) == nil && len(s.ClaimsOn(node)) > 0 {
			s.Nodes, s.Lost = append(s.Nodes, *node), append(s.Lost, node.Name)
		}
	}
}

// Named are machines of which only the names are known.
func Named(nodes ...string) []Machine {
	machines := make([]Machine, len(nodes))
	for i, name := range nodes {
		machines[i].Node = name
	}
	return machines
}

// Why a rebuild that a person asks for does not begin.
const (
	SkipReturned  = "the node has come back since"
	SkipNoMembers = "no member of this upgrade's clusters has a disk or a pod there"
	SkipNotDown   = "the node is Ready and not in work; it is rebuilt in its turn, if that is still to come and nothing blocks the rebuild then"
)

// Interruption is a node that a person wants rebuilt, whatever the upgrade is doing.
type Interruption struct {
	Machine Machine `json:"machine"`
	// InWork is true if its turn has come. Pinned are then its members, who may be past saying who they are.
	InWork bool     `json:"inWork,omitempty"`
	Pinned []Member `json:"pinned,omitempty"`
	// Clusters are those that the upgrade has locked.
	Clusters []ClusterRef `json:"clusters,omitempty"`
}

// DecideRebuild decides a wave of the one node, which is among the skipped if there is nothing to rebuild.
func DecideRebuild(request upgrade.Request, in Interruption, mates []Mate, s Snapshot) Wave {
	name := in.Machine.Node
	skip := func(why string) Wave {
		return Wave{Skipped: []NodeDecision{{Plan: upgrade.NodePlan{Name: name}, Skip: why}}}
	}
	node := s.Node(name)
	switch {
	case node == nil:
		return skip(SkipNoMembers)
	case !(Rebuilds{Asked: s.Rebuilds.Asked}).Cover(node):
		return skip(SkipReturned)
	case NodeReady(node) && !in.InWork:
		return skip(SkipNotDown)
	}
	residents := s.ResidentsOn(node)
	// One that has been scaled away is empty, and is not to come back.
	if !slices.ContainsFunc(residents, func(r Resident) bool { return slices.Contains(in.Clusters, r.Cluster.Ref) && s.stillWants(r.Pod) }) {
		if blockers := append(s.betweenPods(node), s.unreadable(name)...); len(blockers) > 0 {
			return Wave{Blockers: blockers}
		}
		return skip(SkipNoMembers)
	}
	for _, found := range s.Clusters {
		found.Excuse(slices.DeleteFunc(slices.Clone(mates), func(mate Mate) bool { return mate.Node == name }))
	}
	request.Expect, s.Waiting, s.Interrupted = nil, map[string]bool{name: true}, &in
	decision := DecideNode(request, name, s)
	wave := Wave{Nodes: []NodeDecision{decision}, Blockers: decision.Blockers, Peers: map[string][]Peer{}}
	for _, resident := range residents {
		if wave.Peers[resident.Cluster.Ref.String()] = s.peersOf(resident.Cluster); !slices.Contains(in.Clusters, resident.Cluster.Ref) {
			wave.Blockers = append(wave.Blockers, BrokerInTheWay(resident.Pod, name))
		}
	}
	return wave
}

func (o Objects) stillWants(pod *corev1.Pod) bool {
	set := o.statefulSetOf(pod)
	return set == nil || positionOf(set, pod.Name) < *set.Spec.Replicas
}

// NoLongerWants reports whether a member's set has been scaled down past it.
func (o Objects) NoLongerWants(member Member) bool {
	if set := o.StatefulSet(member.Cluster.Namespace, member.StatefulSet); set != nil {
		return member.Position >= *set.Spec.Replicas
	}
	return member.Pool != "" && o.OutOfPool(member)
}

// decideDeath lets a node that is down be rebuilt, once its machine is proven dead.
func (d *NodeDecision) decideDeath(node *corev1.Node, hostsMembers bool, s Snapshot) {
	if NodeReady(node) {
		return
	}
	evidence, proven := Dead(node, s.Testimony[node.Name])
	switch d.Down, d.Lost = s.Rebuilds.Cover(node), slices.Contains(s.Lost, node.Name); {
	case d.Lost:
		d.Notes = append(d.Notes, fmt.Sprintf("Node %s is gone from Kubernetes, so only its disks are dealt with: no machine is removed or added for it.", node.Name))
	case d.Down && proven:
		d.Notes = append(d.Notes, fmt.Sprintf("Node %s is taken to be dead, since %s. Its pods are deleted by force.", node.Name, evidence))
	case d.Down:
		d.Blockers = append(d.Blockers, NotProvenDead(node.Name, s.Testimony[node.Name]))
	case hostsMembers:
		d.Blockers = append(d.Blockers, NodeDown(node.Name))
	default:
		d.Blockers = append(d.Blockers, NotReady(node.Name))
	}
}

// pinSilent records a member that may be unable to say who it is. A broker that is down is the one at its
// address, or the only one that its cluster misses, since nothing is rebuilt while any other is down.
func (s Snapshot) pinSilent(found *Found, pod *corev1.Pod, node *corev1.Node) (Member, []upgrade.Blocker) {
	if s.Interrupted != nil && s.setBehind(pod) != nil {
		for _, member := range s.Interrupted.Pinned {
			if member.String() == NameOf(pod) && !member.Unjoined && s.IsOnPinnedDisk(member, pod) {
				member.PastBudget = false
				return member, nil
			}
		}
	}
	if NodeReady(node) {
		return s.Pin(found, pod)
	}
	member := Member{Cluster: found.Ref, Pod: pod.Name, PodUID: pod.UID, Node: node.Name, Voter: found.State.VoterIn(pod.Name), NoBroker: !found.IsBroker(pod.Name)}
	if !member.NoBroker {
		switch ids, rivals := s.missedAt(found, pod); {
		case len(ids) == 0:
			member.Unjoined = true
		case len(ids) > 1:
			return member, []upgrade.Blocker{severalDown(found.Ref, []string{fmt.Sprintf("the brokers %v", ids)})}
		case len(rivals) > 0:
			return member, []upgrade.Blocker{severalDown(found.Ref, append(rivals, pod.Name))}
		default:
			member.ID = ids[0]
		}
	}
	return s.pinPlace(member, found, pod, nil)
}

// missedAt lists the brokers at a pod's address. Failing that it lists those that are down and at no
// known one, and as rivals the other pods that have a disk and no live broker, and so might be one of them.
func (s Snapshot) missedAt(found *Found, pod *corev1.Pod) (ids []int32, rivals []string) {
	var unplaced []int32
	for _, broker := range slices.Concat(found.State.Brokers, found.State.Fenced) {
		if broker.Pod == pod.Name || HasAddress(pod, broker.Host) {
			ids = appendNew(ids, broker.ID)
		}
	}
	for _, broker := range found.State.Brokers {
		if broker.Pod == "" && !broker.Alive && !found.excusesBroker(broker.ID) {
			unplaced = append(unplaced, broker.ID)
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	for _, name := range found.Pods {
		live := slices.ContainsFunc(found.State.Brokers, func(b Broker) bool { return b.Pod == name && b.Alive })
		if name != pod.Name && !live && !found.excusesPod(name) && len(s.volumeUIDs(s.Pod(pod.Namespace, name))) > 0 {
			rivals = append(rivals, name)
		}
	}
	return unplaced, rivals
}

// checkRefill blocks the rebuilding of a broker that its cluster cannot do without.
func (d *NodeDecision) checkRefill(found *Found, s Snapshot) {
	members := slices.DeleteFunc(slices.Clone(d.Members), func(m Member) bool { return !m.Cluster.Is(found.Ref) })
	brokers := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.Refills() })
	if len(brokers) > 1 {
		d.block(upgrade.ReasonBrokersDown, d.Plan.Name, "the node has several brokers of "+found.Ref.String()+", and a rebuild would have them all down at once",
			"Bring the node back if it is down, and use disk: move.")
		return
	}
	if d.Down || s.Interrupted != nil {
		own := *found
		own.Excuse(slices.Concat(found.Excused, d.Mates()))
		d.Blockers = appendNew(d.Blockers, s.OthersDown(&own, d.Plan.Name)...)
	}
	for _, member := range members {
		if evidence, proven := found.State.Dispensable(member.Pod); d.Down && member.Voter != nil && !proven {
			d.Blockers = append(d.Blockers, VoterNeeded(member, evidence))
		}
	}
	for _, member := range brokers {
		if member.Unjoined {
			continue
		}
		d.Blockers = append(d.Blockers, found.State.CopiesBeside(member.ID).Blockers(member.String(), member.AllowOutage)...)
		if size := len(found.State.Brokers); found.State.BrokersVote && !keepsMajority(size, 1) {
			d.Blockers = append(d.Blockers, lostMajority(member.String(), size, 1))
		}
		d.Notes = append(d.Notes, fmt.Sprintf("The partitions of %s have one replica less from its stop until it is refilled, which begins only once it has a node to run on.", member))
	}
}

// VoterNeeded words the failed proof for a voter's disk.
func VoterNeeded(member Member, evidence string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonVoter, Subject: member.String(), Message: "its disk can be rebuilt only while all the other voters are caught up: " + evidence,
		Fix: "Bring them up and let them catch up.",
	}
}

func (d NodeDecision) refills() bool { return slices.ContainsFunc(d.Members, Member.Refills) }
