package plan

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/upgrade"
)

const separationNote = "No required anti-affinity keeps these members apart. While a new pod of one waits to be scheduled, " +
	"Decant gives the other members' nodes a NoSchedule taint, and their nodes go out of service one at a time."

// Separation keeps new pods off the machines of a cluster's other members, where no required
// anti-affinity does. Those machines have a NoSchedule taint until the pods are scheduled.
type Separation struct {
	Cluster ClusterRef `json:"cluster"`
	// Pods are the new pods. They may share a machine with each other, and with the pods in Beside.
	Pods   []string `json:"pods"`
	Beside []string `json:"beside,omitempty"`
	// Brokers is true if they stay away from the cluster's brokers, and Voters names the voters' pods that they stay away from.
	Brokers bool     `json:"brokers,omitempty"`
	Voters  []string `json:"voters,omitempty"`
	// Replaces is the member whose pod is made anew. It is nil for a broker that is added.
	Replaces *Member `json:"replaces,omitempty"`
	// Reserves is true if anti-affinity does keep the pods apart, and the taints only keep the new pod in its rack and,
	// while it has no node to go to, each member's node for that member through a restart. They then give way to any other pod that needs those nodes.
	Reserves bool `json:"reserves,omitempty"`
}

func (s Separation) String() string { return s.Cluster.Namespace + "/" + s.Pods[0] }

// IsFor reports whether the pod is one of the new ones.
func (s Separation) IsFor(pod *corev1.Pod) bool {
	return pod.Namespace == s.Cluster.Namespace && (slices.Contains(s.Pods, pod.Name) || s.Replaces != nil && s.Replaces.IsPod(pod.Name))
}

// ChangesMachine reports whether the member's next pod is free to be scheduled on another machine.
func (m Member) ChangesMachine() bool {
	return !m.ScalesAway() && (m.Fate != upgrade.FateKeep || m.Storage == StorageNetwork)
}

// Separations are those of the given members, which share a node with the others, whose next pods need one.
func Separations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool { return member.MayCrowd })
}

// Reservations is Separations for the members whose next pods could displace another member, or start in another rack.
func Reservations(members, onNode []Member) []Separation {
	return separationsOf(members, onNode, func(member Member) bool {
		return member.MayDisplace || !member.MayCrowd && member.Within != nil && member.Storage != StorageNetwork
	})
}

func separationsOf(members, onNode []Member, needsOne func(Member) bool) []Separation {
	var separations []Separation
	for _, member := range members {
		if !needsOne(member) || !member.ChangesMachine() {
			continue
		}
		separation := Separation{
			Cluster: member.Cluster, Pods: []string{member.Pod}, Brokers: !member.NoBroker, Voters: member.OtherVoters, Replaces: &member, Reserves: !member.MayCrowd,
		}
		for _, other := range onNode {
			separation.Beside = append(separation.Beside, other.Pod)
		}
		separations = append(separations, separation)
	}
	return separations
}

// Separations lists those that the node's members need.
func (d NodeDecision) Separations() []Separation { return Separations(d.Members, d.Members) }

// pinSeparation records whether the scheduler could put the member's next pod beside another broker, or another voter.
func (s Snapshot) pinSeparation(member *Member, found *Found, pod *corev1.Pod) {
	var voters []string
	for _, voter := range found.State.Voters {
		if member.Voter != nil && voter.Pod != "" && voter.Pod != pod.Name {
			voters = append(voters, voter.Pod)
		}
	}
	others := voters
	if !member.NoBroker {
		others = slices.Concat(voters, found.Pods)
	}
	member.MayCrowd, member.OtherVoters = s.mayCrowd(pod, others), voters
	if node := s.Node(member.Node); !member.NoBroker && node != nil {
		if key := rackLabel(found, s); node.Labels[key] != "" {
			member.Within, member.MayLeaveRack = map[string]string{key: node.Labels[key]}, !NodeReady(node)
		}
	}
}

// mayCrowd reports whether a pod like the given one could be scheduled beside any of the named pods of its namespace.
func (o Objects) mayCrowd(pod *corev1.Pod, others []string) bool {
	return slices.ContainsFunc(others, func(name string) bool {
		other := o.Pod(pod.Namespace, name)
		return other != nil && !o.repels(pod, other) && !o.repels(other, pod)
	})
}

// repels reports whether a pod's required anti-affinity selects another pod of its namespace, and that of the pod which
// replaces it will too: a StatefulSet that is updated on deletion can have lost the rule since.
func (o Objects) repels(pod, other *corev1.Pod) bool {
	set := o.statefulSetOf(pod)
	return o.selectsAway(pod.Spec.Affinity, other) && (set == nil || o.selectsAway(set.Spec.Template.Spec.Affinity, other))
}

// selectsAway takes any topology domain to be at least a machine.
func (o Objects) selectsAway(affinity *corev1.Affinity, other *corev1.Pod) bool {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		inScope := len(term.Namespaces) == 0 && term.NamespaceSelector == nil || slices.Contains(term.Namespaces, other.Namespace)
		host := o.Node(other.Spec.NodeName) // the scheduler ignores a term on a node that lacks its topology key
		return err == nil && inScope && selector.Matches(labels.Set(other.Labels)) && (host == nil || host.Labels[term.TopologyKey] != "")
	})
}

// NewPods names the pods that the separation is for, as they are called now.
func (o Objects) NewPods(separation Separation) []string {
	if separation.Replaces != nil {
		return []string{o.Current(*separation.Replaces).Pod}
	}
	return separation.Pods
}

// NodesToAvoid lists the nodes of the members that the new pods must not join, and for a replacement the free nodes of other racks.
func (s Snapshot) NodesToAvoid(separation Separation, found *Found) []string {
	nodes := map[string]bool{}
	if member := separation.Replaces; member != nil {
		inRack, elsewhere := s.freeNodesFor(*member)
		for _, node := range elsewhere {
			// While its own rack has a free node, the taint with which Decant steers is enough.
			steered := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "decant/avoid-") })
			if inRack && !steered || !inRack && !member.MayLeaveRack {
				nodes[node.Name] = true
			}
		}
		if separation.Reserves && (inRack || !member.MayDisplace) {
			return slices.Sorted(maps.Keys(nodes))
		}
	}
	others := separation.Voters
	if separation.Brokers {
		others = slices.Concat(others, found.Pods)
	}
	exempt := slices.Concat(s.NewPods(separation), separation.Beside)
	for _, name := range others {
		pod := s.Pod(separation.Cluster.Namespace, name)
		if pod == nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range s.Nodes { // a member that is between pods returns to its disk
			node := &s.Nodes[i]
			if pod.Spec.NodeName == node.Name || pod.Spec.NodeName == "" && slices.Contains(s.podsLivingOn(node), pod) {
				nodes[node.Name] = true
			}
		}
	}
	for _, name := range slices.Concat(separation.Voters, s.absentBrokers(found)) { // so does one whose pod has yet to be created again
		if s.Pod(separation.Cluster.Namespace, name) != nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range s.Nodes {
			if slices.ContainsFunc(s.ClaimsOn(&s.Nodes[i]), func(claim *corev1.PersistentVolumeClaim) bool {
				return claim.Namespace == separation.Cluster.Namespace && strings.HasSuffix(claim.Name, "-"+name)
			}) {
				nodes[s.Nodes[i].Name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// InRack reports whether the member would keep its rack on a node.
func (m Member) InRack(node *corev1.Node) bool {
	return labels.SelectorFromSet(m.Within).Matches(labels.Set(node.Labels))
}

// freeNodesFor reports whether a node of the member's rack could take its next pod now, and lists the nodes of other racks that could, now or in a moment.
func (s Snapshot) freeNodesFor(member Member) (inRack bool, elsewhere []*corev1.Node) {
	next, known := s.ReplacementOf(member)
	taken := s.HostsOfPeers(member)
	for i := 0; known && i < len(s.Nodes); i++ {
		switch node := &s.Nodes[i]; {
		case taken[node.Name]:
		case member.InRack(node):
			inRack = inRack || s.Misfit(WithoutTaints(node, "decant/apart-"), next, Changes{}) == ""
		case s.unselected(node, next, Changes{})+closedTo(Reopened(node), next, Changes{}) == "":
			elsewhere = append(elsewhere, node)
		}
	}
	return inRack, elsewhere
}

// WithoutTaints is a shallow copy of a node without the taints whose keys have a prefix.
func WithoutTaints(node *corev1.Node, keyPrefix string) *corev1.Node {
	open := *node
	open.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, keyPrefix) })
	return &open
}

// LacksNode blocks on a replacement that the scheduler has found no node for, and that none would take even without the taints that keep members apart.
// A node of another rack does not count, since Decant keeps the pod off it.
func (s Snapshot) LacksNode(member Member) []upgrade.Blocker {
	pod := s.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || whyNotRunning(pod) == "" {
		return nil
	}
	where := ""
	if member.MayLeaveRack {
		member.Within = nil
	} else if member.Within != nil {
		where = " with " + labels.Set(member.Within).String()
	}
	if free, _ := s.freeNodesFor(member); free {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonNowhereToSchedule, Subject: member.String(), Message: "no node" + where + " can take this pod, and the upgrade brings no other",
		Fix: "Add a node" + where + " on which no other member of its cluster runs, or make one schedulable.",
	}}
}

// WaitsFor reports whether the scheduler has found no node for a pod, and only Decant's taints keep it off the named one.
func (o Objects) WaitsFor(pod *corev1.Pod, name string) bool {
	node := o.Node(name)
	return whyNotRunning(pod) != "" && NodeReady(node) && !node.Spec.Unschedulable && o.Misfit(Reopened(node), NextPod{Pod: withoutPVCs(pod)}, Changes{}) == ""
}

// withoutPVCs is for a pod of a namespace whose PVCs have not been read.
func withoutPVCs(pod *corev1.Pod) *corev1.Pod {
	bare := *pod
	bare.Spec.Volumes = nil
	return &bare
}

// Scheduled reports whether every new pod has its node. The pod that is replaced does not count, nor a restart of it where it was.
func (o Objects) Scheduled(separation Separation) bool {
	return !slices.ContainsFunc(o.NewPods(separation), func(name string) bool {
		pod, old := o.Pod(separation.Cluster.Namespace, name), separation.Replaces
		if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			return true
		}
		if old == nil {
			return false
		}
		node := o.Node(pod.Spec.NodeName)
		return node != nil && node.UID == old.NodeUID && node.Spec.Unschedulable || pod.UID == old.PodUID || len(old.Claims) > 0 && o.Mounts(pod, old.Claims)
	})
}

// Unplaced names a new pod of the separation that is waiting for a node, or is about to be created. It returns "" if there is none.
func (o Objects) Unplaced(separation Separation) string {
	for _, name := range o.NewPods(separation) {
		pod := o.Pod(separation.Cluster.Namespace, name)
		if pod == nil {
			if separation.Replaces != nil {
				return name
			}
		} else if node := o.Node(pod.Spec.NodeName); pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil && node != nil && NodeReady(node) {
			return name
		}
	}
	return ""
}

// GivesWay reports whether the first separation's pod is still tied to its old disk while the second's member is on a node that is down.
// That disk is not deleted until the node has been rebuilt, so the rebuild must not wait for the pod.
func (o Objects) GivesWay(first, second Separation) bool {
	member := first.Replaces
	return member != nil && member.Storage == StorageLocalClaim && len(o.Undeleted(*member)) > 0 && !NodeReady(o.Node(second.Replaces.Node))
}

// addOneByOne splits the additions that need a separation, since pods that are scheduled together could land on one machine.
// Surge brokers that take over from the brokers of one node may share a machine, as those did.
func (w *Wave) addOneByOne() {
	var surges []Surge
	for _, surge := range w.Surges {
		if surge.Apart == nil {
			surges = append(surges, surge)
			continue
		}
		size := (surge.Brokers + surge.Hosts - 1) / surge.Hosts
		for first := 0; first < surge.Brokers; first += size {
			part, end := surge, min(first+size, surge.Brokers)
			part.Brokers, part.Pods = end-first, surge.Pods[first:end]
			part.Apart = &Separation{Cluster: surge.Cluster, Pods: part.Pods, Brokers: true}
			if surge.Pool != "" {
				part.IDs = surge.IDs[first:end]
			} else {
				part.From += int32(first)
			}
			surges = append(surges, part)
		}
	}
	var successions []Succession
	for _, succession := range w.Successions {
		if succession.Apart == nil {
			successions = append(successions, succession)
			continue
		}
		for _, node := range w.Nodes {
			part := succession
			part.Successors, part.Apart = map[int32]int32{}, &Separation{Cluster: succession.Cluster, Brokers: true}
			for i, old := range slices.Sorted(maps.Keys(succession.Successors)) {
				if slices.Contains(leaving([]NodeDecision{node}, succession.Cluster), old) {
					part.Successors[old], part.Apart.Pods = succession.Successors[old], append(part.Apart.Pods, succession.Apart.Pods[i])
				}
			}
			if len(part.Successors) > 0 {
				successions = append(successions, part)
			}
		}
	}
	w.Surges, w.Successions = surges, successions
}

// HostsOfPeers are the nodes that a member's new pod must not share: those of its cluster's brokers, or for a voter alone, of the other voters.
func (s Snapshot) HostsOfPeers(member Member) map[string]bool {
	peers, hosts := slices.Clone(member.OtherVoters), map[string]bool{}
	for _, found := range s.Clusters {
		if found.Ref.Is(member.Cluster) && !member.NoBroker {
			peers = append(peers, found.Pods...)
		}
	}
	for pod := range s.allPods {
		if pod.Namespace == member.Cluster.Namespace && pod.Name != member.Pod && slices.Contains(peers, pod.Name) {
			hosts[s.HostOf(pod)] = true
		}
	}
	return hosts
}
