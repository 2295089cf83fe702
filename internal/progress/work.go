package progress

import (
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Work is what an upgrade's plan says that the upgrade has to do, in the form that the estimate needs.
type Work struct {
	waves []plannedWave
	// nodes are in the plan's order.
	nodes       []*plannedNode
	nodesByName map[string]*plannedNode
	// These come from the plan and the request. They stand in for what the upgrade has not measured yet.
	copyRate            upgrade.Bytes
	machineTime, settle time.Duration
	replacesMachines    bool
}

// withoutMembers is the group of the nodes that have no broker and no voter. The other groups are numbered from 1.
const withoutMembers = 0

// plannedWave is a wave of the plan. A wave with no nodes is the work on a cluster after the wave before it.
type plannedWave struct {
	group, nodes, atOnce int
	// surge is true if surge brokers are added for the wave, and surgeMachines if machines are added for them. In a wave
	// with no nodes, they mean that those are removed.
	surge, surgeMachines bool
	// bytes is what the wave copies in all. bytesPerBroker is the most that one broker receives, and largestNode is the
	// size of the largest of the wave's planned nodes.
	bytes, bytesPerBroker, largestNode upgrade.Bytes
	// clusters counts the clusters whose placement a wave with no nodes restores, one after another.
	clusters   int
	endsCanary bool
	// machineWaits is how many times the wave waits for new machines before it begins. It waits once more if its surge
	// broker goes on to serve the next rack, because a machine is then added in that rack too.
	machineWaits int
	// overlapsNext is true if the last round of nodes without members leaves room within maxUnavailable, in which the
	// next wave begins.
	overlapsNext bool
}

type plannedNode struct {
	name string
	*nodeKind
	// bytes is the size of the node's largest broker. The brokers of one node are copied at the same time.
	bytes upgrade.Bytes
}

// nodeKind is shared by the nodes that should take the same time, apart from their copying.
type nodeKind struct {
	group int
	steps []upgrade.Step
	// copyStep is the step that waits for the copying. A rebuilt broker copies its replicas after it has started again.
	copyStep upgrade.Step
}

// WorkOf returns nil for a plan that has no figures to go by, because an earlier release made it.
func WorkOf(decision model.Decision, request upgrade.Request) *Work {
	plan := decision.Plan
	if plan.AssumedCopyRate <= 0 {
		return nil
	}
	w := &Work{
		nodesByName: map[string]*plannedNode{}, copyRate: plan.AssumedCopyRate, machineTime: time.Duration(plan.AssumedMachineTime),
		settle: time.Duration(*request.WithDefaults().Settle), replacesMachines: plan.Machines.Replacements > 0,
	}
	groups, kinds, members := map[string]int{}, map[string]*nodeKind{}, map[string][]upgrade.BrokerPlan{}
	for i, group := range decision.Groups {
		for _, name := range group.Nodes {
			groups[name] = i + 1
		}
	}
	for _, planned := range plan.Nodes {
		members[planned.Name] = planned.Members()
		node := &plannedNode{name: planned.Name}
		key := fmt.Sprint(groups[node.name], planned.Steps)
		for _, member := range members[node.name] {
			node.bytes, key = max(node.bytes, member.Bytes), fmt.Sprint(key, member.Fate, member.ID != nil)
		}
		if kinds[key] == nil {
			kinds[key] = &nodeKind{group: groups[node.name], steps: planned.Steps, copyStep: upgrade.StepWaitHealthy}
			if slices.Contains(planned.Steps, upgrade.StepMove) {
				kinds[key].copyStep = upgrade.StepMove
			}
		}
		node.nodeKind = kinds[key]
		w.nodes, w.nodesByName[node.name] = append(w.nodes, node), node
	}
	w.addWaves(decision, request.Canary, members)
	return w
}

func (w *Work) addWaves(decision model.Decision, canary int, members map[string][]upgrade.BrokerPlan) {
	// These describe the waves since placement was last restored.
	var clusters []string
	var surge, surgeMachines bool
	nodesSoFar := 0
	for i, planned := range decision.Plan.Waves {
		wave := plannedWave{atOnce: max(1, planned.AtOnce), surge: planned.SurgeBrokers > 0, bytes: planned.Bytes, bytesPerBroker: planned.BytesPerBroker}
		for _, name := range planned.Nodes {
			if node := w.nodesByName[name]; node != nil {
				wave.group, wave.nodes, wave.largestNode = node.group, wave.nodes+1, max(wave.largestNode, node.bytes)
				if slices.Contains(node.steps, upgrade.StepAddMachine) {
					wave.machineWaits = 1
				}
			}
			for _, member := range members[name] {
				wave.surgeMachines = wave.surgeMachines || member.SurgeMachines > 0 && w.replacesMachines
				if member.Bytes > 0 {
					clusters = lists.AppendNew(clusters, member.Cluster)
				}
			}
		}
		nodesSoFar, surge, surgeMachines = nodesSoFar+wave.nodes, surge || wave.surge, surgeMachines || wave.surgeMachines
		if wave.surgeMachines {
			wave.machineWaits = 1
		}
		rest := decision.Plan.Waves[i+1:]
		if surge && wave.nodes > 0 && len(rest) > 0 && len(rest[0].Nodes) > 0 && rest[0].Rack != planned.Rack {
			wave.machineWaits++
		}
		if limit := decision.MaxUnavailable; wave.group == withoutMembers && len(rest) > 0 && nodesSoFar > canary {
			wave.overlapsNext = wave.nodes%max(1, limit.Nodes) != 0 && (!limit.OneRack || rest[0].Rack == planned.Rack)
		}
		if wave.nodes == 0 {
			wave.clusters, wave.surgeMachines, wave.endsCanary = max(1, len(clusters)), surgeMachines, decision.Canary != nil && nodesSoFar <= canary
			wave.bytesPerBroker = min(wave.bytes, wave.bytesPerBroker*upgrade.Bytes(wave.clusters))
			clusters, surge, surgeMachines = nil, false, false
		}
		if last := len(w.waves) - 1; wave.nodes == 0 && last >= 0 && w.waves[last].nodes == 0 {
			w.waves[last].bytes += wave.bytes
			w.waves[last].bytesPerBroker += wave.bytesPerBroker
		} else {
			w.waves = append(w.waves, wave)
		}
	}
}

// copySize returns the bytes that determine how long a node's copying takes in this wave. They differ from the node's
// size if several brokers share its replicas, or if earlier waves have moved replicas onto it.
func (w plannedWave) copySize(node *plannedNode) float64 {
	if w.largestNode == 0 {
		return float64(max(w.bytesPerBroker, node.bytes))
	}
	return float64(w.bytesPerBroker) * float64(node.bytes) / float64(w.largestNode)
}

// repeats returns how many times a step does its work in this wave.
func (w plannedWave) repeats(step upgrade.Step) float64 {
	if step == upgrade.StepAddMachine {
		return float64(max(1, w.machineWaits))
	}
	return 1
}

// wave is a planned wave with the nodes and the steps that have filled it, or will fill it.
type wave struct {
	plannedWave
	members []waveNode
	// task has the steps that a wave with no nodes has begun. It is passed once a later node with members has begun.
	task   upgrade.Task
	passed bool
}

// waveNode is a node in a wave. logged is nil if the node is pending.
type waveNode struct {
	*plannedNode
	logged *loggedNode
}

// fill deals the nodes out to the planned waves of their groups: first the nodes that have begun, in the order in which
// they began, and then the others. The run decides each wave again, so it keeps the shape of the plan more closely than
// the plan's order of nodes.
func (w *Work) fill(log Log) []wave {
	queues := map[int][]waveNode{}
	for _, logged := range log.nodes {
		if node := w.nodesByName[logged.Name]; node != nil {
			queues[node.group] = append(queues[node.group], waveNode{node, logged})
		}
	}
	for _, node := range w.nodes {
		if _, hasBegun := log.indexes[node.name]; !hasBegun {
			queues[node.group] = append(queues[node.group], waveNode{plannedNode: node})
		}
	}
	waves := make([]wave, len(w.waves))
	for i, planned := range w.waves {
		queue := queues[planned.group]
		size := min(planned.nodes, len(queue))
		waves[i], queues[planned.group] = wave{plannedWave: planned, members: queue[:size]}, queue[size:]
	}
	assignClusterSteps(waves, log.Clusters)
	return waves
}

// assignClusterSteps gives each wave with no nodes the steps that the clusters' tasks took between the nodes before it
// and the nodes after it.
func assignClusterSteps(waves []wave, clusters []upgrade.Task) {
	var from time.Time
	var open *wave
	for i := range waves {
		this := &waves[i]
		switch begunAt := this.begunAt(); {
		case this.nodes == 0:
			open, this.task = this, clusterStepsBetween(clusters, from, time.Time{})
		case this.group == withoutMembers:
		case slices.ContainsFunc(this.members, func(node waveNode) bool { return node.logged != nil }):
			if open != nil {
				open.passed, open.task = true, clusterStepsBetween(clusters, from, begunAt)
			}
			if open = nil; !begunAt.IsZero() {
				from = begunAt
			}
		default:
			return
		}
	}
}

// begunAt is zero if none of the wave's nodes has begun a step.
func (w wave) begunAt() time.Time {
	for _, node := range w.members {
		if node.logged != nil && !node.logged.begunAt.IsZero() {
			return node.logged.begunAt
		}
	}
	return time.Time{}
}

// restoreSteps are the steps of a cluster's task that follow a rack's nodes, in order.
var restoreSteps = []upgrade.Step{upgrade.StepHandBack, upgrade.StepRemoveSurge, upgrade.StepReturnMachines, upgrade.StepWaitHealthy}

// clusterStepsBetween returns, as one task, the steps that restored the clusters in a period. A zero until is no limit.
func clusterStepsBetween(clusters []upgrade.Task, from, until time.Time) (task upgrade.Task) {
	for _, cluster := range clusters {
		// A rebuild that somebody asked for is listed with the clusters, and has members.
		if len(cluster.Members) > 0 {
			continue
		}
		for _, record := range cluster.Steps {
			if slices.Contains(restoreSteps, record.Step) && record.StartedAt.After(from) && (until.IsZero() || record.StartedAt.Before(until)) {
				task.Steps = append(task.Steps, record)
				if record.FinishedAt.IsZero() {
					task.Wait = cluster.Wait
				}
			}
		}
	}
	return task
}
