package plan

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/upgrade"
)

// This file decides whether a wave begins, continues or ends a model.Chain. The rehearsal then checks that the broker's
// next pod could run in the other rack. chainend.go decides what is left to do when a chain has ended.

// keepZonesAnnotation is set to "true" by a person, on a StatefulSet whose pods are tied to their zones in a way that
// Decant cannot see.
const keepZonesAnnotation = "decant/keep-zones"

// decideRackChange sets the RackChange of a wave's node, if the node's broker is the last of its rack to be emptied and
// its replacement should start in another rack. Unless maxNodes is zero, only that many more nodes are upgraded before
// the replica placement is restored. It also sets the wave's KeepsRacks.
func (p *planner) decideRackChange(wave *model.Wave, maxNodes int) {
	node := &wave.Nodes[0]
	wave.KeepsRacks = (p.snapshot.MayChain || p.chain.HasBegun()) && p.replicasFitTheirRack(*wave)
	if len(wave.Nodes) > 1 || len(wave.Blockers) > 0 || !p.brokerMayChangeRack(*node) {
		return
	}
	cluster := p.snapshot.ClusterOf(node.Members[0].Cluster)
	isOtherChain := p.chain.HasBegun() && !p.chain.Cluster.Is(cluster.Ref)
	if isOtherChain || p.projected[cluster].surgeCount+model.SurgeOf(wave.Surges, cluster.Ref).Brokers != 1 {
		return
	}
	if wave.KeepsRacks {
		node.RackChange = p.changeToNextRack(*node, maxNodes)
	}
	if node.RackChange != nil || !p.chain.IsOpen() {
		return
	}
	if next := p.nodesToEmptyNext(*node, maxNodes); len(next) == 0 || next[0].Rack != node.Rack {
		node.RackChange = &model.RackChange{RackKey: p.chain.RackKey, To: p.chain.FirstRack(), EndsChain: true}
	}
}

// replicasFitTheirRack reports whether a wave of one node empties a broker in a cluster with a surge broker, and can do
// that without moving a replica to another rack.
func (p *planner) replicasFitTheirRack(wave model.Wave) bool {
	moving := wave.Nodes[0].MovingBrokers()
	if len(wave.Nodes) > 1 || len(moving) != 1 || moving[0].RackLabel == nil {
		return false
	}
	projected, leaving := p.projected[p.snapshot.ClusterOf(moving[0].Cluster)], []int32{moving[0].ID}
	added := model.SurgeOf(wave.Surges, moving[0].Cluster).Brokers
	if projected.surgeCount+added == 0 {
		return false
	}
	state := projected.WithEmptyBrokers(leaving[0], added)
	evacuation := placement.ChooseTargets(state, leaving, projected.brokersToUpgrade)
	evacuation.KeepsRacks = true
	_, unmovable := placement.PlanEvacuation(state, evacuation, p.snapshot.MinFreePercent)
	return !unmovable.Any()
}

// nodesToEmptyNext returns the next nodes with brokers to empty after the given node, all from one rack. That is the
// node's own rack if it has such nodes left, and otherwise the next rack. maxNodes includes the given node.
func (p *planner) nodesToEmptyNext(node model.NodeDecision, maxNodes int) []model.NodeDecision {
	later := *p
	later.remaining = lists.Filter(p.remaining, func(other model.NodeDecision) bool { return other.Plan.Name != node.Plan.Name })
	emptiesBroker := func(other model.NodeDecision) bool { return len(other.MovingBrokers()) > 0 || len(other.Blockers) > 0 }
	_, queue := later.nextRack(&node.Rack)
	if !slices.ContainsFunc(queue, emptiesBroker) {
		later.remaining = lists.Filter(later.remaining, func(other model.NodeDecision) bool { return other.Rack != node.Rack })
		_, nextQueue := later.nextRack(nil)
		queue = append(queue, nextQueue...)
	}
	if maxNodes > 0 {
		queue = queue[:min(len(queue), maxNodes-1)]
	}
	return lists.Filter(queue, emptiesBroker)
}

// changeToNextRack returns the RackChange that sends the replacement of a node's broker to the next rack. It returns
// nil if the node's own rack has more brokers to empty, or if a chain must not enter the next rack.
func (p *planner) changeToNextRack(node model.NodeDecision, maxNodes int) *model.RackChange {
	// The replacement needs a machine in the next rack before any machine of that rack has been removed.
	addsMachinesFirst := p.snapshot.MachineAction == model.MachineReplace && p.request.Strategy == upgrade.StrategyEager && p.request.Trigger == ""
	if !p.snapshot.MayChain || !addsMachinesFirst || !p.brokerMayChangeRack(node) {
		return nil
	}
	next := p.nodesToEmptyNext(node, maxNodes)
	if len(next) == 0 || next[0].Rack == node.Rack || p.chain.HasBegun() && next[0].Rack == p.chain.FirstRack() {
		return nil
	}
	// One surge broker empties one node at a time, which would be slower than the request allows.
	if p.request.Surge == upgrade.Auto && p.maxUnavailable.Nodes > 1 && len(next) > 1 {
		return nil
	}
	// Brokers of one StatefulSet have one pod template, so each can take the place of any other.
	isAlike := func(other model.NodeDecision) bool {
		return p.brokerMayChangeRack(other) && other.Members[0].Workload() == node.Members[0].Workload()
	}
	cluster := p.snapshot.ClusterOf(node.Members[0].Cluster)
	if !lists.All(next, isAlike) || !racksFollowZones(p.snapshot, cluster) {
		return nil
	}
	return &model.RackChange{RackKey: observed.RackLabel(cluster, p.snapshot), To: next[0].Rack, Like: next[0].Machine}
}

// brokerMayChangeRack reports whether nothing ties a node's broker to its zone, as far as the broker's pod shows.
//
// The broker must be the node's only member. A voter has to stay in its zone, and the taints that send the broker to
// another zone could send the voter there too.
func (p *planner) brokerMayChangeRack(node model.NodeDecision) bool {
	if len(node.Members) != 1 || len(node.Blockers) > 0 || !node.GetsNewMachine {
		return false
	}
	member := node.Members[0]
	if member.DiskAction != upgrade.FateMove || member.IsVoter() || member.Storage != model.StorageLocalPVC {
		return false
	}
	if set := p.snapshot.StatefulSet(member.Cluster.Namespace, member.StatefulSet); set == nil || set.Annotations[keepZonesAnnotation] == "true" {
		return false
	}
	keepsAVolume := len(inventory.PVCNames(p.snapshot.PodOf(member))) > len(member.PVCs) // a network volume may be zonal
	return !keepsAVolume && !hasZonalLoadBalancer(p.snapshot.ClusterOf(member.Cluster), member.Pod)
}

// hasZonalLoadBalancer reports whether the pod has a load balancer of its own whose annotations choose subnets or
// zones. Such a load balancer might not reach the pod in another zone.
func hasZonalLoadBalancer(cluster *observed.DiscoveredCluster, pod string) bool {
	return slices.ContainsFunc(cluster.PodSetup.Services, func(service corev1.Service) bool {
		isOwn := service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.Selector[appsv1.StatefulSetPodNameLabel] == pod
		for key := range service.Annotations {
			if isOwn && (strings.Contains(key, "subnet") || strings.Contains(key, "zone")) {
				return true
			}
		}
		return false
	})
}

// racksFollowZones reports whether every broker's rack is the value of one label of its node, and racks and zones
// correspond one to one. A rack that is derived from the pod's ordinal can look the same, so whyChainIsBroken checks
// each replacement too.
func racksFollowZones(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) bool {
	key := observed.RackLabel(cluster, snapshot)
	zoneOfRack, rackOfZone := map[string]string{}, map[string]string{}
	for _, broker := range cluster.State.Brokers {
		node := nodeOfPod(snapshot, cluster, broker.Pod)
		if node == nil || broker.Rack == "" || node.Labels[key] != broker.Rack {
			return false
		}
		zone := node.Labels[corev1.LabelTopologyZone]
		if zone == "" || zoneOfRack[broker.Rack] != "" && zoneOfRack[broker.Rack] != zone || rackOfZone[zone] != "" && rackOfZone[zone] != broker.Rack {
			return false
		}
		zoneOfRack[broker.Rack], rackOfZone[zone] = zone, broker.Rack
	}
	return true
}

// nodeOfPod returns the node of one of a cluster's pods, or nil.
func nodeOfPod(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, name string) *corev1.Node {
	if pod := snapshot.Pod(cluster.Ref.Namespace, name); pod != nil {
		return snapshot.Node(pod.Spec.NodeName)
	}
	return nil
}

// whyChainIsBroken says why a node's brokers must not be emptied into the replacement of the chain's last link, or
// returns "". The node must have no blockers, so that its clusters are healthy and every broker reports its rack.
func (p *planner) whyChainIsBroken(node model.NodeDecision) string {
	if !p.chain.HasBegun() || len(node.MovingBrokers()) == 0 {
		return ""
	}
	if !slices.ContainsFunc(node.MovingBrokers(), func(member model.Member) bool { return member.Cluster.Is(p.chain.Cluster) }) {
		return "the next node, " + node.Plan.Name + ", has no broker of that cluster"
	}
	cluster, link := p.snapshot.ClusterOf(p.chain.Cluster), p.chain.LastLink()
	host := nodeOfPod(p.snapshot, cluster, link.Pod)
	switch broker := brokerIn(cluster, link.Pod); {
	case node.Rack != link.To:
		return fmt.Sprintf("the next node, %s, is not in rack %s", node.Plan.Name, link.To)
	case host == nil || host.Labels[p.chain.RackKey] != link.To:
		return fmt.Sprintf("%s does not run on a node with %s=%s", link.Pod, p.chain.RackKey, link.To)
	case broker.Rack != link.To:
		return fmt.Sprintf("%s runs on a node with %s=%s, but reports the rack %q", link.Pod, p.chain.RackKey, link.To, broker.Rack)
	}
	return ""
}

// brokerIn returns the live broker in a pod, or the zero Broker.
func brokerIn(cluster *observed.DiscoveredCluster, pod string) observed.Broker {
	broker, _ := lists.Find(cluster.State.Brokers, func(b observed.Broker) bool { return b.Pod == pod && b.Alive })
	return broker
}

// chainNote describes a whole chain for the plan.
func chainNote(chain model.Chain) string {
	var changes []string
	for _, link := range chain.Links {
		if link.From != link.To {
			changes = append(changes, fmt.Sprintf("%s from %s to %s", link.Pod, link.From, link.To))
		}
	}
	return fmt.Sprintf("One surge broker, in rack %s, serves %d racks of %s, because these pods change racks when they restart on empty disks: %s. "+
		"Every replica stays in its rack. Meanwhile Decant keeps one more machine free in rack %[1]s, for the last of those pods.",
		chain.FirstRack(), len(changes), chain.Cluster, strings.Join(changes, ", "))
}
