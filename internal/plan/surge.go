package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// maxExtraSurge is how many surge brokers requiredSurge tries beyond one for each leaving broker. Such extra brokers
// are needed only if the disks are nearly full.
const maxExtraSurge = 2

// surgePodName returns the name of the surge's first pod, with offset added to the ordinal at its end.
func surgePodName(surge model.Surge, offset int) string {
	first := surge.Pods[0]
	return fmt.Sprint(first[:strings.LastIndex(first, "-")+1], int(inventory.OrdinalOf(first))+offset)
}

// planSurge adds to the wave the surge brokers that the first node of the queue needs. It returns how many nodes can be
// emptied at once. maxNodes is as for composeWave.
func (p *planner) planSurge(wave *model.Wave, queue []model.NodeDecision, maxNodes int) int {
	maxWaveSize := math.MaxInt
	for _, cluster := range p.snapshot.ClustersOn(queue[0]) {
		members := membersOf(cluster, queue[0].MovingBrokers())
		if len(members) == 0 {
			continue
		}
		clusterPlanner := surgePlanner{
			planner: p, projectedState: p.projected[cluster], wave: wave, discovered: cluster,
			firstBroker: members[0], leaving: model.LeavingBrokers(queue[:1], cluster.Ref),
			nodesLeftInRack: len(lists.Filter(queue, func(node model.NodeDecision) bool { return canShareSurge(queue[0], node) })),
			maxNodes:        maxNodes,
		}
		if clusterPlanner.firstBroker.DiskAction == upgrade.FateReplace {
			maxWaveSize = min(maxWaveSize, clusterPlanner.limitWaveForSuccessors())
		} else {
			maxWaveSize = min(maxWaveSize, clusterPlanner.decideSurge())
		}
	}
	return maxWaveSize
}

// surgePlanner finds where the replicas of one cluster's leaving brokers can go.
type surgePlanner struct {
	*planner
	*projectedState
	wave       *model.Wave
	discovered *observed.DiscoveredCluster
	// leaving has the ids of this cluster's brokers that are emptied on the wave's first node. firstBroker is the first
	// of those brokers.
	firstBroker model.Member
	leaving     []int32
	// nodesLeftInRack counts the rack's remaining nodes that the same surge could serve, including the wave's first
	// node.
	nodesLeftInRack int
	maxNodes        int
}

// scalerAndMove returns the Scaler for the first broker's workload, and the Move to pass to that Scaler's methods.
func (p surgePlanner) scalerAndMove() (workload.Scaler, workload.Move) {
	move := workload.Move{Snapshot: p.snapshot, Request: p.request, Member: p.firstBroker, Cluster: p.discovered, Projected: p.Cluster}
	return workload.KindOf[workload.Scaler](p.snapshot.Kinds, p.firstBroker.Workload()), move
}

// decideSurge adds a surge to the wave, or the blockers that prevent the surge, and returns how many nodes can be
// emptied at once. It plans at least the required surge brokers. It plans more if they would save time or copying, and
// nothing blocks them.
func (p surgePlanner) decideSurge() (maxWaveSize int) {
	needed, unmovable, isImpossible := p.requiredSurge()
	allowed, isFixedCount := p.request.Surge.Count()
	block := func(fix string) int {
		p.wave.Blockers = append(p.wave.Blockers, unmovable.Blockers(p.firstBroker.String(), fix)...)
		return 1
	}
	switch {
	case p.firstBroker.DiskAction == upgrade.FateRetire && needed > 0:
		return block("Add brokers to the second StatefulSet, in the same racks and with disks at least as large.")
	case p.firstBroker.DiskAction == upgrade.FateRetire:
		return p.maxUnavailable.Nodes
	case isImpossible:
		return block("Surge brokers would not help. Start any broker that is down, free some disk space, or add larger brokers.")
	case needed > 0 && p.request.Surge == upgrade.Never:
		return block("Set surge to auto, so that Decant adds a temporary broker, or add a broker yourself.")
	case isFixedCount && needed > allowed-p.surgeCount:
		return block(fmt.Sprintf("Raise surge to %d.", needed+p.surgeCount))
	case isFixedCount:
		needed = allowed - p.surgeCount
	}

	scaler, move := p.scalerAndMove()
	brokersPerNode, freeNodes := len(p.leaving), p.surveyFreeNodes(scaler.SurgeTemplate(move))
	if p.request.Trigger == upgrade.TriggerHold { // the provider is already removing the machine
		freeNodes = max(0, freeNodes-1) // one free node may be the provider's new machine, which the broker's replacement needs
	}
	emptyBrokers := max(p.surgeCount, len(placement.EmptyBrokersInRack(p.Cluster, p.firstBroker.ID, p.ReplicaCounts(), sets.New(p.brokersToUpgrade...))))
	surge, blockers := p.buildSurge(needed, freeNodes)
	for wanted := p.usefulWaveSize(freeNodes)*brokersPerNode - emptyBrokers; wanted > needed; wanted -= brokersPerNode {
		larger, largerBlockers := p.buildSurge(wanted, freeNodes)
		if len(largerBlockers) == 0 {
			surge = larger
			break
		}
		if needed == 0 && wanted <= brokersPerNode {
			p.wave.Notes = append(p.wave.Notes, "Some replicas move twice, because no surge broker can be added: "+largerBlockers[0].String()+".")
		}
	}
	p.wave.Blockers = append(p.wave.Blockers, blockers...)
	if surge.Brokers > 0 {
		p.wave.Surges, p.wave.MachinesToAdd = append(p.wave.Surges, surge), max(p.wave.MachinesToAdd, surge.MachinesToAdd)
		p.wave.Notes = append(p.wave.Notes, surgeNotes(surge)...)
	}
	if freeNodes <= surge.MachinesNeeded && p.surgeCount == 0 && p.snapshot.MachineAction == model.MachineExternal {
		p.wave.Notes = append(p.wave.Notes, fmt.Sprintf("After %s is drained, %s has nowhere to run until that node comes back or "+
			"1 new machine arrives. The same goes for each later node with a broker.", p.firstBroker.Node, p.firstBroker.Pod))
	}
	return max(1, min((emptyBrokers+surge.Brokers)/brokersPerNode, max(p.maxUnavailable.Nodes, allowed/brokersPerNode)))
}

// requiredSurge counts the empty brokers that must be added so that every replica has somewhere to go. It also returns
// the topics that cannot move without those brokers. If no number of brokers is enough, isImpossible is true, and the
// topics are those that cannot move even with the largest surge that was tried.
func (p surgePlanner) requiredSurge() (count int, unmovable placement.UnmovableTopics, isImpossible bool) {
	var withoutSurge placement.UnmovableTopics
	for ; count <= len(p.leaving)+maxExtraSurge; count++ {
		unmovable = p.replicasWithoutRoom(p.discovered, p.WithEmptyBrokers(p.firstBroker.ID, count), p.leaving, nil)
		if !unmovable.Any() {
			return count, withoutSurge, false
		}
		if count == 0 {
			withoutSurge = unmovable
		}
		// Stop if the cluster's own limits are the obstacle. More surge brokers could take the replicas, but those
		// limits would keep the replicas from ever moving back.
		if count >= len(p.leaving) && unmovable.FromClusterLimits().Any() {
			break
		}
	}
	return count, unmovable, true
}

// usefulWaveSize returns how many nodes should be emptied at once under `surge: auto`. It returns 0 if only the
// required surge brokers should be added, as when a single node is left and an optional surge broker would save
// nothing.
//
// The size is limited to about half of the rack's remaining nodes. Every surge broker must be emptied again, so a
// larger surge would add more copying than it saves time.
func (p surgePlanner) usefulWaveSize(freeNodes int) int {
	switch {
	case p.request.Surge != upgrade.Auto || p.surgeCount > 0:
		return 0
	case p.nodesLeftInRack < 2 && p.changeToNextRack(p.wave.Nodes[0], p.maxNodes) != nil:
		return 1 // the surge broker will serve the next rack too
	case p.nodesLeftInRack < 2:
		return 0
	}
	nodes := min(p.maxUnavailable.Nodes, max(2, (p.nodesLeftInRack+1)/2))
	if p.snapshot.MachineAction == model.MachineReplace && p.request.Strategy == upgrade.StrategyEager {
		return nodes
	}
	return min(nodes, freeNodes)
}

// buildSurge plans a surge of the given size. It returns blockers if the brokers could not be added, or could not be
// removed safely afterwards.
func (p surgePlanner) buildSurge(brokers, freeNodes int) (model.Surge, []upgrade.Blocker) {
	if brokers == 0 {
		return model.Surge{}, nil
	}
	surge := model.Surge{Cluster: p.discovered.Ref, Brokers: brokers, MachinesNeeded: (brokers + len(p.leaving) - 1) / len(p.leaving)}
	surge.MachinesToAdd = max(0, surge.MachinesNeeded-freeNodes)
	scaler, move := p.scalerAndMove()
	surgeWorkload, blockers := scaler.PlanSurge(move, &surge)
	block := func(reason upgrade.Reason, subject, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: p.discovered.Ref.Namespace + "/" + subject, Message: message, Fix: fix})
	}
	if surge.MachinesToAdd > 0 && p.snapshot.MachineAction != model.MachineReplace {
		block(upgrade.ReasonNowhereToSchedule, cmp.Or(surge.CopyOf, surge.Workload().Name),
			fmt.Sprintf("%s must be added%s for the surge brokers before %s can be upgraded",
				wording.Count(surge.MachinesToAdd, "more machine"), p.inRackText(), p.firstBroker.Node),
			"Add nodes that can run the broker's pod and have no other broker of the cluster, or name a provider that replaces machines.")
	}
	for _, pod := range surge.Pods {
		for _, pvc := range p.snapshot.PVCsCreatedFor(surgeWorkload, pod) {
			block(upgrade.ReasonSurge, pvc.Name, "this PVC is left over from an earlier broker, and the surge broker would start on its data",
				"Check that its data is not needed, and run `kubectl -n "+p.discovered.Ref.Namespace+" delete pvc "+pvc.Name+"`.")
		}
	}
	templateWorkload, template := scaler.SurgeTemplate(move)
	surge.ModelPod, surge.ModelNode = template.Name, p.firstBroker.Node
	// Check the pod's topology spread constraints if the surge brokers will all be in one zone. That happens if they
	// must stay in a rack, or if a provider adds their machines in the old machine's zone. A constraint on hostnames is
	// ignored, because each new machine is its own topology domain.
	if observed.RackLabel(p.discovered, p.snapshot) != "" || freeNodes == 0 && p.snapshot.MachineAction == model.MachineReplace {
		machine, changes := scheduling.NewMachineLike(p.snapshot.Objects, p.snapshot.Node(p.firstBroker.Node))
		pod := templateWorkload.NextPod(template)
		isByHostname := func(spread corev1.TopologySpreadConstraint) bool { return spread.TopologyKey == corev1.LabelHostname }
		pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), isByHostname)
		if room, constraint := scheduling.PodsAllowedBySpread(p.snapshot.Objects, machine, pod, changes); room < brokers {
			block(upgrade.ReasonNowhereToSchedule, cmp.Or(surge.CopyOf, surge.Workload().Name),
				fmt.Sprintf("%s must be added%s, and %s leaves room for %d", wording.Count(brokers, "surge broker"), p.inRackText(), constraint, room),
				"Raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway, until the upgrade ends.")
		}
	}
	if antiaffinity.IsMissing(p.snapshot.Objects, template, p.discovered.Pods) {
		surge.Separation = &model.Separation{Cluster: p.discovered.Ref, Pods: surge.Pods, AvoidBrokers: true}
	}
	return surge, append(blockers, immediateBindingBlockers(p.snapshot.Objects, template)...)
}

// surgeNotes describes what Decant creates or changes for the surge, besides its pods.
func surgeNotes(surge model.Surge) (notes []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	pods := wording.Enumerate(surge.Pods)
	add(surge.CopyOf != "", "The pods of %s are KRaft controllers too, so %s runs in %s, a broker-only copy that Decant deletes at the end.",
		surge.CopyOf, pods, surge.Workload().Name)
	add(surge.ScriptSecret != "", "Decant adds an address for %s to the start-up script in Secret %s, and removes it at the end.",
		pods, surge.ScriptSecret)
	add(len(surge.Services) > 0, "Like the other brokers, %s gets Service %s. At the end, Decant deletes the Services that it created.",
		pods, wording.Enumerate(surge.Services))
	return notes
}

// inRackText returns " in rack NAME" for the first broker's rack, or "" if it has no rack.
func (p surgePlanner) inRackText() string {
	if broker, _ := p.Broker(p.firstBroker.ID); broker.Rack != "" {
		return " in rack " + broker.Rack
	}
	return ""
}

// surveyFreeNodes returns how many nodes in the first broker's rack could take one more broker. It also sets the wave's
// RackLabel, and adds to the wave's Avoid list each node that the scheduler might choose but should not.
func (p surgePlanner) surveyFreeNodes(owner inventory.Workload, template *corev1.Pod) int {
	newPod := owner.NextPod(template)
	rackKey, freeNodes := observed.RackLabel(p.discovered, p.snapshot), 0
	if rackKey != "" {
		p.wave.RackLabel = map[string]string{rackKey: p.snapshot.Node(p.firstBroker.Node).Labels[rackKey]}
	}
	// A node that runs one of the cluster's brokers is not free, even if the scheduler would put a second broker on it.
	// One machine could otherwise have two replicas of a partition.
	brokerNodes := lists.Map(p.snapshot.PodsWhere(p.discovered.IsBrokerPod), func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	for i := range p.snapshot.Nodes {
		node := &p.snapshot.Nodes[i]
		_, locked := p.snapshot.Locks[node.Name]
		inRack := rackKey == "" || node.Labels[rackKey] == p.snapshot.Node(p.firstBroker.Node).Labels[rackKey]
		switch {
		case !locked && !inRack && antiaffinity.IsTemporarilyUnschedulable(node):
			p.wave.Avoid = lists.AppendNew(p.wave.Avoid, node.Name)
		case locked || p.snapshot.Unfinished.Has(node.Name) || !scheduling.Fits(p.snapshot.Objects, node, newPod):
		case inRack && !slices.Contains(brokerNodes, node.Name):
			freeNodes++
		default:
			p.wave.Avoid = lists.AppendNew(p.wave.Avoid, node.Name)
		}
	}
	return freeNodes
}
