package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file has the steps of a model.Chain, in which one surge broker serves several racks. A wave of a chain is an
// ordinary wave, except that the replacement of a rack's last broker is sent to a machine in another rack:
//
//   - The chain adds one machine in each rack that it enters. That machine counts as surplus until it takes the place
//     of the rack's last node, for which no other machine is added.
//   - The first rack's last node gets its new machine as usual. That machine stays free until the chain ends, so that
//     neither an abort nor a cleanup needs the provider to give the rack its broker back.

// chainWork is a group's state for the chain in progress.
type chainWork struct {
	chain model.Chain
	// chainedClusters are the clusters whose locks may record a chain. A cleanup knows only this field.
	chainedClusters []model.ClusterRef
	// machineByRack names the surplus machine that the chain has added in each rack.
	machineByRack map[string]string
}

// maxReturns limits how often Decant deletes an empty broker's disk in order to get that broker into the first rack.
const maxReturns = 3

// takeOverChainMachine lets a node whose broker leaves the rack do without a new machine, if the chain has added a
// machine in that rack.
func (g *groupRun) takeOverChainMachine(n *nodeRun) {
	if name := g.machineByRack[n.decision.Rack]; name != "" && n.decision.RackChange != nil && n.Task.NewMachine == "" {
		n.decision.RackChange.TakesOver = name
		n.Task.Ahead = slices.DeleteFunc(slices.Clone(n.Task.Ahead), func(step upgrade.Step) bool { return step == upgrade.StepAddMachine })
	}
}

// recordTakeOver updates the group's machines after a node that may have taken over the chain's machine in its rack.
// It removes that machine from the node's result, because a repair may have replaced the machine meanwhile.
func (g *groupRun) recordTakeOver(n *nodeRun, result *ChildResult) {
	change := n.decision.RackChange
	if change == nil || change.TakesOver == "" || result.NewMachine != change.TakesOver {
		return
	}
	if i := slices.Index(result.SurplusMachines, change.TakesOver); i >= 0 { // the old machine stays
		result.SurplusMachines = slices.Delete(result.SurplusMachines, i, i+1)
		return
	}
	name := g.machineByRack[n.decision.Rack]
	g.surplusMachines = slices.DeleteFunc(g.surplusMachines, func(surplus string) bool { return surplus == name })
	g.replacementMachines = append(g.replacementMachines, name)
	delete(g.machineByRack, n.decision.Rack)
}

// addMachineInNextRack adds the machine on which the replacement of a node's broker will run, if that is in the next
// rack. If the provider refuses, or the broker's pod does not fit the machine, the chain goes no further, and the
// error is a skipError, so that the wave is decided again.
func (g *groupRun) addMachineInNextRack(ctx workflow.Context, n *nodeRun) error {
	change := n.decision.RackChange
	if change == nil || change.EndsChain {
		return nil
	}
	n.beginStep(ctx, upgrade.StepAddMachine)
	purpose, name := fmt.Sprintf("add-for-%s-%d", n.Task.Name, n.Revision), g.machineByRack[change.To]
	defer func() { g.setChainMachine(change.To, name) }()
	// A nodeRun without members adds a machine like the one in its decision.
	inNextRack := &nodeRun{task: n.task, decision: model.NodeDecision{Machine: change.Like}}
	untilBlocked := func(reason upgrade.Reason) *runner {
		return n.waitingOnlyUntil(func(last upgrade.Wait) bool { return hasBlocker(last, reason) })
	}
	err := inNextRack.addMachine(ctx, untilBlocked(upgrade.ReasonProvider), purpose, 0, &name)
	if err == nil {
		err = inNextRack.awaitUsableMachine(ctx, purpose, &name)
	}
	if err == nil {
		machine := activities.NewMachine{Name: name, Like: change.Like, Brokers: n.decision.Members}
		_, err = execute(ctx, untilBlocked(upgrade.ReasonMachine), "check that "+podsOf(machine.Brokers)+" fits "+name, activities.AwaitMachine, machine)
	}
	if errors.Is(err, errStoppedWaiting) {
		g.stopChaining(ctx, n.decision.Members[0].Cluster, n.Task.Blockers[0].String())
		return skipError("no machine could be added in rack " + change.To)
	}
	if err != nil {
		return err
	}
	// The machine may have taken a long time, and the node is still untouched, so check maxUnavailable again.
	return n.dispatcher.awaitMaxUnavailable(ctx, n.runner, n.decision.PoolNode())
}

// setChainMachine records a machine as the chain's machine in a rack, in place of any earlier one. name may be "".
func (g *groupRun) setChainMachine(rack, name string) {
	g.surplusMachines = slices.DeleteFunc(g.surplusMachines, func(surplus string) bool { return surplus == g.machineByRack[rack] })
	if name != "" {
		g.surplusMachines = append(g.surplusMachines, name)
	}
	if g.machineByRack == nil {
		g.machineByRack = map[string]string{}
	}
	g.machineByRack[rack] = name
}

// stopChaining makes each of the group's remaining racks use a surge broker of its own.
func (g *groupRun) stopChaining(ctx workflow.Context, cluster model.ClusterRef, cause string) {
	g.group.MayChain = false
	g.addNote(ctx, fmt.Sprintf("The remaining racks of %s get their own surge brokers, which copies more than the plan said. The cause: %s.", cluster, cause))
}

// extendChain adds a wave's brokers to the chain, and records the chain in the cluster's lock. It must run before those
// brokers are emptied. It does nothing unless the wave begins a chain or is part of one.
func (g *groupRun) extendChain(ctx workflow.Context, nodes []model.NodeDecision, evacuations map[string]model.Evacuation) error {
	cluster := g.chain.Cluster
	if nodes[0].RackChange != nil {
		cluster = nodes[0].Members[0].Cluster
	}
	extended := g.chain.With(nodes, evacuations[cluster.String()].Targets)
	if len(extended.Links) == len(g.chain.Links) {
		return nil
	}
	g.chainedClusters = []model.ClusterRef{cluster} // set first, because an interrupted write may take effect
	err := perform(ctx, g.runner, "record the chain in the cluster's lock", activities.RecordChain, extended)
	if err == nil {
		g.chain = extended
	}
	return err
}

// endChain gives each rack the number of brokers that it had before the chain, and records which broker replaces which.
// After a chain that ran to its end, the numbers are right already.
func (g *groupRun) endChain(ctx workflow.Context, cluster model.ClusterRef) error {
	for returns := 0; ; returns++ {
		g.beginStep(ctx, upgrade.StepHandBack)
		awaitWithoutCancel(ctx, func() bool { return g.repairsPastInspection == 0 })
		end, err := execute(ctx, g.runner, "count the brokers in each rack", activities.InspectChainEnd, cluster)
		switch {
		case err != nil:
			return err
		case end.ShortRack != "":
			g.addNote(ctx, shortRackNote(cluster, end.ShortRack))
			return nil
		case end.Return == nil:
			for _, replacement := range end.Replacements {
				isOutdated := func(r ClusterReplacement) bool { return r.Cluster == cluster && r.OldID == replacement.OldID }
				g.replacedBrokers = append(slices.DeleteFunc(g.replacedBrokers, isOutdated), ClusterReplacement{replacement, cluster})
			}
			return nil
		case returns == maxReturns:
			return fmt.Errorf("rack %s is one broker short, and %s did not start there in %d tries",
				end.Return.Node.RackChange.To, end.Return.Node.Members[0], maxReturns)
		case slices.Contains(g.busyNodes, end.Return.Node.Plan.Name): // a repair has begun since the inspection
			awaitWithoutCancel(ctx, func() bool { return !slices.Contains(g.busyNodes, end.Return.Node.Plan.Name) })
			returns--
		default:
			g.endSeparations(ctx) // a cleanup may have taken over a separation whose pod was never stopped
			if err := g.returnBroker(ctx, *end.Return, returns); err != nil {
				return err
			}
		}
	}
}

// returnBroker empties a replacement broker, and restarts it on a new disk in the chain's first rack. It takes the same
// steps, with the same proofs, as the upgrade of a node, but leaves the machine alone.
func (g *groupRun) returnBroker(ctx workflow.Context, in model.BrokerReturn, earlierTries int) error {
	name, member := in.Node.Plan.Name, in.Node.Members[0]
	defer g.markNodeBusy(name)()
	entry := taskEntry{IsClusterTask: true, ReturnNumber: earlierTries + 1, Task: upgrade.Task{
		Name: name, Why: fmt.Sprintf("%s goes to rack %s, which is one broker short", member.Pod, in.Node.RackChange.To),
		Ahead: []upgrade.Step{upgrade.StepCordon, upgrade.StepDecommission, upgrade.StepMove, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy},
	}}
	n := &nodeRun{task: g.workflow.newTask(ctx, entry), decision: in.Node, hasTurn: true, rebuildRequestsSeen: g.control.Rebuilds.CountFor(name)}
	n.wave = WaveInfo{
		Peers:       map[string][]model.Peer{member.Cluster.String(): in.Peers},
		Evacuations: map[string]model.Evacuation{member.Cluster.String(): in.Evacuation},
	}
	n.waveMembers, n.podsToKeepScheduled = in.Node.WaveMembers(), nodeLocalPodsOf(in.Node.Members)
	n.showMembers()
	g.currentWave = n.waveMembers // a repair of another node must expect this broker to be down
	defer func() { g.currentWave = nil }()
	err := n.withRebuildInterrupt(ctx, n.runReturnSteps)
	n.endSeparations(ctx)
	// The node stays cordoned until here, so that the broker's next pod cannot land on it again.
	if err == nil && in.AwaitsUpgrade {
		err = perform(ctx, n.runner, "postpone "+name, activities.Postpone, activities.Postponement{Node: name})
	} else if err == nil {
		err = n.uncordon(ctx)
	}
	n.end(ctx, err)
	return err
}

func (n *nodeRun) runReturnSteps(ctx workflow.Context) error {
	if n.rebuilding { // the node has died, so only replace its disks, as a rebuild during any rollback does
		return n.undo(ctx)
	}
	return n.runSteps(ctx,
		step{upgrade.StepCordon, func(ctx workflow.Context) error {
			return perform(ctx, n.runner, "cordon "+n.Task.Name, activities.ForceCordon, n.decision.Machine)
		}},
		step{upgrade.StepDecommission, n.decommission},
		step{upgrade.StepMove, n.awaitMovement},
		step{upgrade.StepDeleteClaims, n.deleteDisks},
		step{upgrade.StepWaitHealthy, func(ctx workflow.Context) error { return n.awaitMembers(ctx, n.decision.Members, false) }})
}

// forgetChain removes the chain from the cluster's lock. It must run after the replica placement has been restored, and
// before the surge broker is removed: a cleanup that finds a chain waits for a healthy cluster, which a half-removed
// broker can prevent.
func (g *groupRun) forgetChain(ctx workflow.Context, cluster model.ClusterRef) error {
	return perform(ctx, g.runner, "remove the chain from the cluster's lock", activities.RecordChain, model.Chain{Cluster: cluster})
}
