package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Decision is a plan together with the order of work that carries it out.
type Decision struct {
	Plan upgrade.Plan `json:"plan"`
	// Plain nodes go first, so that a broker that lands on one is not moved again.
	Plain    []string      `json:"plain,omitempty"`
	Clusters []ClusterWork `json:"clusters,omitempty"`
}

// ClusterWork is the nodes of one broker cluster. They are grouped by rack, because
// a surge broker can stand in only for the brokers of its own.
type ClusterWork struct {
	Cluster ClusterRef `json:"cluster"`
	Racks   [][]string `json:"racks"`
}

// NodeDecision is what happens to one node, with every identity pinned.
type NodeDecision struct {
	Plan    upgrade.NodePlan `json:"plan"`
	Machine Machine          `json:"machine"`
	// Member is nil for a plain node.
	Member *Member `json:"member,omitempty"`
	Peers  []Peer  `json:"peers,omitempty"`
	Surge  Surge   `json:"surge,omitzero"`
	// Avoid are the free nodes of other racks, from which new broker pods are steered away.
	Avoid    []string          `json:"avoid,omitempty"`
	Action   MachineAction     `json:"action"`
	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`
}

// Decide plans the upgrade of the given nodes, and lists every blocker at once.
func Decide(request upgrade.Request, nodes []string, s Snapshot) Decision {
	decided := make([]NodeDecision, len(nodes))
	for i, name := range nodes {
		decided[i] = DecideNode(request, name, nodes, s)
	}
	slices.SortStableFunc(decided, func(a, b NodeDecision) int {
		x, y := cmp.Or(a.Plan.Broker, &upgrade.BrokerPlan{}), cmp.Or(b.Plan.Broker, &upgrade.BrokerPlan{})
		return cmp.Or(cmp.Compare(x.Cluster, y.Cluster), cmp.Compare(x.Rack, y.Rack))
	})

	decision := Decision{Plan: upgrade.Plan{Blockers: []upgrade.Blocker{}, Fingerprint: fingerprint(decided)}}
	var previous upgrade.BrokerPlan
	var surge Surge
	for _, node := range decided {
		decision.Plan.Nodes = append(decision.Plan.Nodes, node.Plan)
		decision.Plan.Blockers = appendNew(decision.Plan.Blockers, node.Blockers...)
		decision.Plan.Notes = appendNew(decision.Plan.Notes, node.Notes...)
		broker := node.Plan.Broker
		if broker == nil {
			decision.Plain = append(decision.Plain, node.Plan.Name)
			continue
		}
		if broker.Cluster != previous.Cluster {
			decision.Clusters = append(decision.Clusters, ClusterWork{Cluster: node.Member.Cluster})
		}
		work := &decision.Clusters[len(decision.Clusters)-1]
		if broker.Cluster != previous.Cluster || broker.Rack != previous.Rack {
			work.Racks, surge = append(work.Racks, nil), Surge{}
		}
		work.Racks[len(work.Racks)-1] = append(work.Racks[len(work.Racks)-1], node.Plan.Name)
		// The surge brokers of a rack's earlier nodes serve its later ones too.
		broker.SurgeBrokers, broker.SurgeMachines = max(0, node.Surge.Brokers-surge.Brokers), max(0, node.Surge.Machines-surge.Machines)
		surge.Brokers, surge.Machines = surge.Brokers+broker.SurgeBrokers, surge.Machines+broker.SurgeMachines
		previous = *broker
	}
	return decision
}

func fingerprint(nodes []NodeDecision) string {
	uids := make([]string, len(nodes))
	for i, node := range nodes {
		uids[i] = string(node.Machine.UID)
	}
	slices.Sort(uids)
	sum := sha256.Sum256([]byte(strings.Join(uids, " ")))
	return hex.EncodeToString(sum[:8])
}

// DecideNode plans one node. No broker is planned onto any of the nodes in waiting.
func DecideNode(request upgrade.Request, name string, waiting []string, s Snapshot) NodeDecision {
	d := NodeDecision{Plan: upgrade.NodePlan{Name: name}, Action: s.MachineAction}
	node := s.Node(name)
	if node == nil {
		d.block(upgrade.ReasonInterference, name, "the node no longer exists", "Abort, and start again without it.")
		return d
	}
	d.Machine = MachineOf(node)
	if holder, held := s.Locks[name]; held {
		d.Blockers = append(d.Blockers, InProgress(name, holder))
	}
	if !NodeReady(node) {
		d.block(upgrade.ReasonUnhealthy, name, "the node is not Ready", "Repair it first: pods cannot be stopped on a node that does not answer.")
	}

	residents := s.BrokersOn(node)
	apart := d.checkVoters(node, s)
	for _, resident := range residents {
		apart = append(apart, resident.Pod)
	}
	drain := s.DrainOf(node, apart, AllowancesOf(request))
	d.Plan.Evictions = len(drain.Evict)
	d.Blockers = append(d.Blockers, drain.Blockers...)

	if len(residents) > 1 {
		d.block(upgrade.ReasonLayout, name, fmt.Sprintf("the node hosts several brokers, %s and %s", NameOf(residents[0].Pod), NameOf(residents[1].Pod)),
			"Decant upgrades nodes with one broker each. Upgrade this one by hand.")
	}
	if len(residents) > 0 {
		d.decideBroker(request, residents[0], append([]string{name}, waiting...), s)
	}
	d.Plan.Steps = d.steps()
	return d
}

func (d *NodeDecision) block(reason upgrade.Reason, subject, message, fix string) {
	d.Blockers = append(d.Blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
}

// checkVoters blocks a node that hosts a voter, or might, and returns the voters' pods.
func (d *NodeDecision) checkVoters(node *corev1.Node, s Snapshot) []*corev1.Pod {
	var voters []*corev1.Pod
	living := s.podsLivingOn(node)
	for _, found := range s.Clusters {
		if found.Err != nil && s.Concerns(found, []string{node.Name}) {
			d.Blockers = append(d.Blockers, Unreachable(found.Ref, found.Err))
		}
		for _, voter := range found.State.Voters {
			combined, _ := found.State.Broker(voter.ID)
			for _, pod := range living {
				if HasAddress(pod, voter.Host) || pod.Namespace == found.Ref.Namespace && pod.Name == combined.Pod {
					voters = append(voters, pod)
					d.block(upgrade.ReasonVoter, NameOf(pod), fmt.Sprintf("this pod on %s is voter %d of the KRaft quorum of %s, and a voter's disk cannot be moved", node.Name, voter.ID, found.Ref),
						"Run the controllers on other nodes, or leave this node out.")
				}
			}
		}
	}
	return voters
}

func (d *NodeDecision) decideBroker(request upgrade.Request, resident Resident, excluded []string, s Snapshot) {
	found, pod := resident.Cluster, resident.Pod
	d.Member = &Member{Cluster: found.Ref}
	d.Plan.Broker = &upgrade.BrokerPlan{Cluster: found.Ref.String(), System: found.Ref.System, Pod: pod.Name}
	if holder, held := s.Locks[found.Ref.String()]; held {
		// The other upgrade explains whatever else looks wrong with the cluster.
		d.Blockers = append(d.Blockers, InProgress(found.Ref.String(), holder))
		return
	}
	d.Blockers = appendNew(d.Blockers, s.Health(found)...)
	if found.Err != nil {
		return
	}
	member, blockers := s.Pin(found, pod)
	if d.Blockers = append(d.Blockers, blockers...); len(blockers) > 0 {
		return
	}
	d.Member, d.Peers = &member, s.peersOf(found, pod.Name)
	broker, _ := found.State.Broker(member.ID)
	d.Plan.Broker.ID, d.Plan.Broker.Rack = &member.ID, broker.Rack

	if Tolerates(&s.statefulSetOf(pod).Spec.Template.Spec, CordonTaint) {
		d.block(upgrade.ReasonLayout, NameOf(pod), "the StatefulSet's pods tolerate a cordon, so the broker's replacement could land on the node that is being emptied",
			"Narrow the tolerations in the pod template.")
	}
	if member.Storage == StorageNetwork {
		d.Plan.Broker.KeepsDisk = true
		d.Blockers = append(d.Blockers, SafeToStop(found.State, member)...)
		return
	}
	if found.Answers[pod.Name].Identity.FoundsNewCluster {
		d.block(upgrade.ReasonFoundsNewCluster, NameOf(pod), "this broker has no seed server but itself, so on a blank disk it would found a cluster of its own",
			"List the other brokers in seed_servers, set empty_seed_starts_cluster to false, and restart the broker.")
	}
	replicas, bytes := found.State.Load(member.ID)
	d.Plan.Broker.Replicas, d.Plan.Broker.Bytes = replicas, upgrade.Bytes(bytes)
	for _, claim := range member.Claims {
		d.Plan.Broker.DeletesClaims = append(d.Plan.Broker.DeletesClaims, claim.Name)
	}
	d.decideRoom(request, resident, excluded, s)
}

// SafeToStop blocks the restart of a broker without which some partition could take no
// writes. It counts assigned replicas, so it holds only together with a healthy cluster.
func SafeToStop(cluster Cluster, member Member) []upgrade.Blocker {
	var topics []string
	for _, partition := range cluster.Partitions {
		if slices.Contains(partition.Replicas, member.ID) && (partition.Moving || len(partition.Replicas)-1 < max(1, partition.MinInSync)) {
			topics = append(topics, partition.Topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonReplicationFactor, Subject: member.String(),
		Message: fmt.Sprintf("this broker keeps its network disk and restarts, which could leave %s with too few replicas in sync", Enumerate(topics)),
		Fix:     "Let their moves finish, or raise their replication factor above their minimum of in-sync replicas.",
	}}
}

func (d *NodeDecision) steps() []upgrade.Step {
	steps := []upgrade.Step{upgrade.StepInspect, upgrade.StepCordon}
	moves := d.Plan.Broker != nil && !d.Plan.Broker.KeepsDisk
	if moves || d.Action == MachineReplace {
		steps = append(steps, upgrade.StepMakeRoom)
	}
	if moves {
		steps = append(steps, upgrade.StepDecommission, upgrade.StepMove, upgrade.StepDeleteClaims)
	}
	steps = append(steps, upgrade.StepDrain, upgrade.StepUpgradeMachine)
	if d.Action != MachineReplace {
		steps = append(steps, upgrade.StepUncordon)
	}
	if d.Plan.Broker != nil {
		steps = append(steps, upgrade.StepWaitHealthy)
	}
	return steps
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
