package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// Group is nodes that are upgraded one after another.
type Group struct {
	Assignment
	Name string `json:"name"`
	// Racks holds the nodes' names. What was borrowed for one rack is given back before the next.
	Racks [][]string `json:"racks"`
}

// UpgradeCluster upgrades the nodes of one broker cluster. It then hands the replicas
// back, removes the surge brokers and returns their machines, after an abort too.
func UpgradeCluster(ctx workflow.Context, group Group) (Result, error) { return runGroup(ctx, group) }

// UpgradePlainNodes upgrades a batch of nodes that host no broker.
func UpgradePlainNodes(ctx workflow.Context, group Group) (Result, error) {
	return runGroup(ctx, group)
}

func runGroup(ctx workflow.Context, group Group) (Result, error) {
	g := &groupRun{task: newTask(ctx, group.Owner, group.Name, true), Group: group}
	return g.finish(ctx, g.run(ctx))
}

type groupRun struct {
	*task
	Group
	// spares and successors are what the rack's nodes have left to be put right.
	spares     []string
	successors map[int32]int32
}

func (g *groupRun) run(ctx workflow.Context) error {
	for _, rack := range g.Racks {
		g.spares, g.successors = nil, map[int32]int32{}
		err := g.upgradeRack(ctx, rack)
		if abandoned(err) {
			return err
		}
		if restoreErr := g.restore(uninterruptible(ctx)); restoreErr != nil {
			return abandon(g.Name, restoreErr)
		}
		if err == nil {
			err = g.confirmHealth(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *groupRun) upgradeRack(ctx workflow.Context, nodes []string) error {
	for _, name := range nodes {
		result, err := runChild(ctx, UpgradeNode, g.Owner.Upgrade+".node."+name, "Upgrade node "+name, Node{Assignment: g.Assignment, Name: name})
		g.spares = append(g.spares, result.Spares...)
		g.result.Abort = result.Abort
		if succession := result.Succession; succession != nil {
			g.successors[succession.From] = succession.To
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restore gives back what the rack's nodes borrowed.
func (g *groupRun) restore(ctx workflow.Context) error {
	if g.Cluster != nil {
		if err := g.handBack(ctx); err != nil {
			return err
		}
		if err := g.removeSurge(ctx); err != nil {
			return err
		}
	}
	for _, name := range g.spares {
		g.begin(ctx, upgrade.StepReturnMachines)
		if err := g.returnMachine(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (g *groupRun) handBack(ctx workflow.Context) error {
	g.begin(ctx, upgrade.StepHandBack)
	stranded, err := do(ctx, g.runner, "hand replicas and leaders back", acts.HandBack, activities.Homecoming{Cluster: *g.Cluster, Successors: g.successors, Throttle: g.Request.Throttle})
	if err != nil {
		return err
	}
	if stranded != "" {
		g.note(ctx, fmt.Sprintf("Replicas of %s stay where they were moved to: going back would cost them a rack or overfill a disk.", stranded))
	}
	return g.unthrottle(ctx, *g.Cluster, g.Request.Throttle != 0)
}

func (g *groupRun) removeSurge(ctx workflow.Context) error {
	for {
		surge, err := do(ctx, g.runner, "look for a surge broker", acts.NextSurge, *g.Cluster)
		if err != nil {
			return err
		}
		if surge.Keep != "" {
			g.note(ctx, fmt.Sprintf("The surge broker stays, and is yours to remove: %s.", surge.Keep))
		}
		if surge.Member == nil {
			return act(ctx, g.runner, "clear the surge mark", acts.EndSurge, g.Cluster.Namespace)
		}
		g.begin(ctx, upgrade.StepRemoveSurge)
		if err := g.retireSurge(ctx, surge); err != nil {
			return err
		}
	}
}

// retireSurge empties a surge broker, scales it away and deletes its claims. If the
// proof fails once it has stopped, it is brought back, to be looked at afresh.
func (g *groupRun) retireSurge(ctx workflow.Context, surge activities.SurgeBroker) error {
	member := *surge.Member
	if !member.Unjoined {
		evacuation := activities.Evacuation{Member: member, Throttle: g.Request.Throttle, Final: true}
		if err := g.startEvacuation(ctx, evacuation); err != nil {
			return err
		}
		if err := g.awaitEvacuation(ctx, evacuation); err != nil {
			return err
		}
	}
	verdict, err := do(ctx, g.runner, "scale away "+member.Pod+", proven empty", acts.StopSurge, surge)
	if err != nil {
		return err
	}
	deleted, err := g.deleteClaims(ctx, member, verdict)
	if err != nil {
		return err
	}
	if !deleted {
		scaling := activities.Scaling{Cluster: member.Cluster, StatefulSet: member.StatefulSet, From: surge.Position, To: surge.Position + 1}
		if err := act(ctx, g.runner, "spare the PVC of "+member.Pod, acts.SpareClaims, member); err != nil {
			return err
		}
		if err := act(ctx, g.runner, "bring "+member.Pod+" back, as it is not proven empty", acts.ScaleUp, scaling); err != nil {
			return err
		}
		return g.pauseAfterRefusal(ctx)
	}
	if err := g.awaitClaimsGone(ctx, member); err != nil || member.Unjoined {
		return err
	}
	return act(ctx, g.runner, fmt.Sprintf("forget broker %d", member.ID), acts.Forget, member)
}

func (g *groupRun) returnMachine(ctx workflow.Context, name string) error {
	spare, err := do(ctx, g.runner, "check that "+name+" is not needed", acts.TakeSpare, name)
	if err != nil {
		return err
	}
	if spare.Keep != "" {
		g.note(ctx, fmt.Sprintf("Machine %s, which Decant added, stays: %s.", name, spare.Keep))
		return nil
	}
	departure := activities.Departure{Machine: spare.Machine}
	if spare.Joined {
		if err := act(ctx, g.runner, "cordon "+name, acts.Cordon, spare.Machine); err != nil {
			return err
		}
		if _, err := do(ctx, g.runner, "drain "+name, acts.Drain, departure); err != nil {
			return err
		}
	}
	order := g.order("return", departure)
	if err := g.giveUp(ctx, "remove machine "+name, order); err != nil {
		return err
	}
	return g.awaitRemoval(ctx, order)
}

// confirmHealth makes "done" mean that the cluster was seen healthy after Decant's last change.
func (g *groupRun) confirmHealth(ctx workflow.Context) error {
	if g.Cluster == nil {
		return nil
	}
	g.begin(ctx, upgrade.StepWaitHealthy)
	err := act(ctx, g.runner, "wait until the cluster is healthy", acts.AwaitHealthy, activities.Settling{Cluster: *g.Cluster})
	g.endStep(ctx, err != nil)
	g.publish(ctx)
	return err
}
