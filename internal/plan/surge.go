package plan

import (
	"cmp"
	"fmt"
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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"math"
	"slices"
	"strings"
)

// maxExtraSurge bounds the search: a broker like each leaving one is enough unless its disk is nearly full.
const maxExtraSurge = 2

// podAfter names the pod that comes so many places after the surge's first.
func podAfter(s model.Surge, places int) string {
	first := s.Pods[0]
	return fmt.Sprint(first[:strings.LastIndex(first, "-")+1], int(inventory.OrdinalOf(first))+places)
}

// planSurge decides the surges for a wave that begins with the first node of the queue, and returns how many nodes the room serves.
func (p *planner) planSurge(wave *model.Wave, queue []model.NodeDecision) int {
	width := math.MaxInt
	for _, found := range p.s.ClustersOn(queue[0]) {
		members := slices.DeleteFunc(queue[0].MovingBrokers(), func(m model.Member) bool { return !m.Cluster.Is(found.Ref) })
		if len(members) == 0 {
			continue
		}
		r := surgePlanner{planner: p, projectedState: p.projected[found], wave: wave, found: found, first: members[0], leaving: model.LeavingBrokers(queue[:1], found.Ref)}
		for _, node := range queue {
			if alike(queue[0], node) {
				r.nodes++
			}
		}
		if r.first.DiskAction == upgrade.FateReplace {
			width = min(width, r.decideSuccessors())
		} else {
			width = min(width, r.decideSurge())
		}
	}
	return width
}

// surgePlanner finds where the replicas of one cluster's leaving brokers can go.
type surgePlanner struct {
	*planner
	*projectedState
	wave  *model.Wave
	found *observed.DiscoveredCluster
	// first is one of the brokers on the wave's first node, and leaving are the ids of them all.
	first   model.Member
	leaving []int32
	// nodes counts those of the rack that are left, that one included.
	nodes int
}

// move describes the emptying of the first broker to the kind of its workload.
func (r surgePlanner) move() (workload.Scaler, workload.Move) {
	return workload.KindOf[workload.Scaler](r.s.Kinds, r.first.Workload()), workload.Move{Snapshot: r.s, Request: r.request, Member: r.first, Cluster: r.found, Projected: r.Cluster}
}

// decideSurge adds the surge, or what blocks it, to the wave, and returns how many nodes there is room for.
func (r surgePlanner) decideSurge() (width int) {
	needed, shortfall, hopeless := r.needed()
	allowed, fixed := r.request.Surge.Count()
	block := func(fix string) int {
		r.wave.Blockers = append(r.wave.Blockers, shortfall.Blockers(r.first.String(), fix)...)
		return 1
	}
	switch {
	case r.first.DiskAction == upgrade.FateRetire && needed > 0:
		return block("Add brokers to the second StatefulSet, in the same racks and with disks as large.")
	case r.first.DiskAction == upgrade.FateRetire:
		return r.maxUnavailable.Nodes
	case hopeless:
		return block("Surge brokers would not help. Bring every broker up, free some disk, or add larger brokers.")
	case needed > 0 && r.request.Surge == upgrade.Never:
		return block("Set surge to auto, so that Decant adds a temporary broker, or add a broker yourself.")
	case fixed && needed > allowed-r.surged:
		return block(fmt.Sprintf("Raise surge to %d.", needed+r.surged))
	case fixed:
		needed = allowed - r.surged
	}

	kind, move := r.move()
	perNode, spares := len(r.leaving), r.spareNodes(kind.SurgeModel(move))
	if r.request.Trigger == upgrade.TriggerHold {
		spares = max(0, spares-1) // it may be the provider's own replacement, which the broker needs afterwards
	}
	idle := max(r.surged, len(placement.EmptyBrokersInRack(r.projectedState.Cluster, r.first.ID, r.ReplicaCounts(), sets.New(r.pending...))))
	surge, blockers := r.surge(needed, spares)
	for wanted := r.worthwhile(spares)*perNode - idle; wanted > needed; wanted -= perNode {
		larger, obstacles := r.surge(wanted, spares)
		if len(obstacles) == 0 {
			surge = larger
			break
		}
		if needed == 0 && wanted <= perNode {
			r.wave.Notes = append(r.wave.Notes, "Some replicas move twice, because no surge broker can be added: "+obstacles[0].String()+".")
		}
	}
	r.wave.Blockers = append(r.wave.Blockers, blockers...)
	if surge.Brokers > 0 {
		r.wave.Surges, r.wave.Machines = append(r.wave.Surges, surge), max(r.wave.Machines, surge.Machines)
		r.wave.Notes = append(r.wave.Notes, notes(surge)...)
	}
	if spares <= surge.Hosts && r.surged == 0 && r.s.MachineAction == model.MachineExternal {
		r.wave.Notes = append(r.wave.Notes, fmt.Sprintf("After %s is drained, %s has nowhere to run until that node comes back or 1 new machine arrives. So it is for each such node after it.", r.first.Node, r.first.Pod))
	}
	return max(1, min((idle+surge.Brokers)/perNode, max(r.maxUnavailable.Nodes, allowed/perNode)))
}

// needed counts the blank brokers without which the replicas have nowhere to go, and says what falls short
// without them. If no number is enough, it says what falls short in spite of them.
func (r surgePlanner) needed() (count int, shortfall placement.Shortfall, hopeless bool) {
	var without placement.Shortfall
	for ; count <= len(r.leaving)+maxExtraSurge; count++ {
		roomy := r.WithEmptyBrokers(r.first.ID, count)
		if _, shortfall = placement.Evacuate(roomy, placement.RouteOf(roomy, r.leaving, r.pending), r.s.MinFreePercent); !shortfall.Any() {
			return count, without, false
		}
		if count == 0 {
			without = shortfall
		}
		// More surge brokers could take the replicas, but could never give them back to the replacements.
		if count >= len(r.leaving) && shortfall.FromClusterLimits().Any() {
			break
		}
	}
	return count, shortfall, true
}

// worthwhile is how many nodes an automatic surge should let move at once. With a single node it saves
// nothing. Beyond half the rack it costs more bytes than it saves time, since every surge broker is emptied again.
func (r surgePlanner) worthwhile(spares int) int {
	if r.request.Surge != upgrade.Auto || r.surged > 0 || r.nodes < 2 {
		return 0
	}
	nodes := min(r.maxUnavailable.Nodes, max(2, (r.nodes+1)/2))
	if r.s.MachineAction == model.MachineReplace && r.request.Strategy == upgrade.StrategyEager {
		return nodes
	}
	return min(nodes, spares)
}

// surge plans some temporary brokers, and blocks those that could not be added, or not be taken away safely.
func (r surgePlanner) surge(brokers, spares int) (model.Surge, []upgrade.Blocker) {
	if brokers == 0 {
		return model.Surge{}, nil
	}
	surge := model.Surge{Cluster: r.found.Ref, Brokers: brokers, Hosts: (brokers + len(r.leaving) - 1) / len(r.leaving)}
	surge.Machines = max(0, surge.Hosts-spares)
	kind, move := r.move()
	host, blockers := kind.PlanSurge(move, &surge)
	block := func(reason upgrade.Reason, subject, message, fix string) {
		blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: r.found.Ref.Namespace + "/" + subject, Message: message, Fix: fix})
	}
	if surge.Machines > 0 && r.s.MachineAction != model.MachineReplace {
		block(upgrade.ReasonNowhereToSchedule, cmp.Or(surge.CopyOf, surge.Workload().Name),
			fmt.Sprintf("%d more machine(s)%s must arrive before %s is begun, for the surge brokers that take over the replicas", surge.Machines, r.where(), r.first.Node),
			"Add nodes on which the broker's pod can be scheduled and no other broker of the cluster runs, or name a provider that replaces machines.")
	}
	for _, pod := range surge.Pods {
		for _, pvc := range r.s.PVCsCreatedFor(host, pod) {
			block(upgrade.ReasonSurge, pvc.Name, "this claim is left over from an earlier broker, and the surge broker would start on its data",
				"Check that nothing on it is needed, and delete it.")
		}
	}
	modelSet, template := kind.SurgeModel(move)
	surge.ModelPod, surge.ModelNode = template.Name, r.first.Node
	// The brokers share a zone if their rack is one, or if a provider adds their machines beside the old one. Each machine is a host of its own.
	if machine, changes := scheduling.NewMachineLike(r.s.Objects, r.s.Node(r.first.Node)); observed.RackLabel(r.found, r.s) != "" || spares == 0 && r.s.MachineAction == model.MachineReplace {
		pod := modelSet.NextPod(template)
		pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(spread corev1.TopologySpreadConstraint) bool {
			return spread.TopologyKey == corev1.LabelHostname
		})
		if room, constraint := scheduling.TopologySpreadRoom(r.s.Objects, machine, pod, changes); room < brokers {
			block(upgrade.ReasonNowhereToSchedule, cmp.Or(surge.CopyOf, surge.Workload().Name),
				fmt.Sprintf("%s must be added%s, and %s leaves room for %d", wording.Count(brokers, "surge broker"), r.where(), constraint, room),
				"Raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway, for the length of the upgrade.")
		}
	}
	if antiaffinity.IsMissing(r.s.Objects, template, r.found.Pods) {
		surge.Separation = &model.Separation{Cluster: r.found.Ref, Pods: surge.Pods, Brokers: true}
	}
	return surge, append(blockers, bindsEarly(r.s.Objects, template)...)
}

// notes say what is created for the surge, besides its pods.
func notes(s model.Surge) (notes []string) {
	add := func(due bool, format string, args ...any) {
		if due {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	pods := wording.Enumerate(s.Pods)
	add(s.CopyOf != "", "The pods of %s are KRaft controllers too, so %s runs in %s, a broker-only copy that Decant deletes at the end.", s.CopyOf, pods, s.Workload().Name)
	add(s.ScriptSecret != "", "Decant adds an address for %s to the start-up script in Secret %s, and removes it at the end.", pods, s.ScriptSecret)
	add(len(s.Services) > 0, "Like the other brokers, %s gets Service %s. Decant deletes any that it has created at the end.", pods, wording.Enumerate(s.Services))
	return notes
}

// where words the rack in which a new broker must run.
func (r surgePlanner) where() string {
	if broker, _ := r.Broker(r.first.ID); broker.Rack != "" {
		return " in rack " + broker.Rack
	}
	return ""
}

// spareNodes counts the nodes of the broker's rack that could take one more broker,
// and notes the others that the scheduler might choose as nodes to avoid.
func (r surgePlanner) spareNodes(set inventory.Workload, template *corev1.Pod) int {
	fresh := set.NextPod(template)
	rackKey, spares := observed.RackLabel(r.found, r.s), 0
	if rackKey != "" {
		r.wave.RackLabel = map[string]string{rackKey: r.s.Node(r.first.Node).Labels[rackKey]}
	}
	taken := r.hosts()
	for i := range r.s.Nodes {
		node := &r.s.Nodes[i]
		_, held := r.s.Locks[node.Name]
		inRack := rackKey == "" || node.Labels[rackKey] == r.s.Node(r.first.Node).Labels[rackKey]
		switch {
		case !held && !inRack && antiaffinity.IsTemporarilyUnschedulable(node):
			r.wave.Avoid = lists.AppendNew(r.wave.Avoid, node.Name)
		case held || r.s.Unfinished.Has(node.Name) || !scheduling.Fits(r.s.Objects, node, fresh):
		case !taken[node.Name] && inRack:
			spares++
		default:
			r.wave.Avoid = lists.AppendNew(r.wave.Avoid, node.Name)
		}
	}
	return spares
}

// hosts are the nodes of the cluster's brokers. None is a spare, even if the scheduler would allow it: the machine would then hold two copies.
func (r surgePlanner) hosts() map[string]bool {
	hosts := map[string]bool{}
	for _, name := range r.found.Pods {
		if pod := r.s.Pod(r.found.Ref.Namespace, name); pod != nil {
			hosts[pod.Spec.NodeName] = true
		}
	}
	return hosts
}
