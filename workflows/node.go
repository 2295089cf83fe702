package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Node is the input of UpgradeNode.
type Node struct {
	Assignment
	Name string `json:"name"`
}

// UpgradeNode takes one node through the runbook. If that is cut short, it leaves the
// node's broker running: the old one before the point of no return, a new one after it.
func UpgradeNode(ctx workflow.Context, node Node) (Result, error) {
	n := &nodeRun{task: newTask(ctx, node.Owner, node.Name, false), Node: node}
	err := n.run(ctx)
	if err != nil {
		if windUpErr := n.windUp(uninterruptible(ctx)); windUpErr != nil {
			err = abandon(node.Name, windUpErr)
		}
	}
	return n.finish(ctx, err)
}

type nodeRun struct {
	*task
	Node
	decision plan.NodeDecision
	drained  activities.Drained

	// How far the run has come, for an abort to know. A step that has begun may have had its effect.
	moveBegun, stopBegun, diskGone bool
	orderSent, orderAccepted       bool
	// newMachine is the node that was added to take this one's place.
	newMachine string
}

func (n *nodeRun) run(ctx workflow.Context) error {
	if err := n.inspect(ctx); err != nil {
		return err
	}
	runbook := []struct {
		step upgrade.Step
		do   func(workflow.Context) error
	}{
		{upgrade.StepCordon, n.cordon},
		{upgrade.StepMakeRoom, n.makeRoom},
		{upgrade.StepDecommission, n.decommission},
		{upgrade.StepMove, n.awaitMovement},
		{upgrade.StepDeleteClaims, n.deleteDisk},
		{upgrade.StepDrain, n.drain},
		{upgrade.StepUpgradeMachine, n.upgradeMachine},
		{upgrade.StepUncordon, n.uncordon},
		{upgrade.StepWaitHealthy, n.awaitHealth},
	}
	for _, line := range runbook {
		if !slices.Contains(n.decision.Plan.Steps, line.step) {
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n.begin(ctx, line.step)
		if err := line.do(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) inspect(ctx workflow.Context) (err error) {
	n.begin(ctx, upgrade.StepInspect)
	n.decision, err = do(ctx, n.runner, "inspect "+n.Name, acts.Inspect, activities.Inspection{Request: n.Request, Node: n.Name, Cluster: n.Cluster})
	n.Task.Ahead = n.decision.Plan.Steps
	if member := n.decision.Member; member != nil {
		n.Task.Broker = member.String()
	}
	return err
}

func (n *nodeRun) cordon(ctx workflow.Context) error {
	if err := act(ctx, n.runner, "cordon "+n.Name, acts.Cordon, n.decision.Machine); err != nil {
		return err
	}
	n.tend = n.decision.Member
	return nil
}

func (n *nodeRun) makeRoom(ctx workflow.Context) error {
	if n.Cluster != nil {
		if err := act(ctx, n.runner, "steer new brokers to the right nodes", acts.Steer, n.decision.Avoid); err != nil {
			return err
		}
	}
	if n.decision.Surge.Brokers > 0 {
		if err := n.addSurge(ctx); err != nil {
			return err
		}
	}
	if n.decision.Action == plan.MachineReplace && n.Request.Strategy == upgrade.StrategyEager {
		return n.addNewMachine(ctx)
	}
	return nil
}

func (n *nodeRun) addSurge(ctx workflow.Context) error {
	surge, member := n.decision.Surge, n.decision.Member
	for i := range surge.Machines {
		name, err := n.addMachine(ctx, fmt.Sprintf("surge-%d", i))
		if name != "" {
			n.result.Spares = append(n.result.Spares, name)
		}
		if err != nil {
			return err
		}
	}
	scaling := activities.Scaling{
		Cluster: member.Cluster, StatefulSet: member.StatefulSet, From: surge.From, To: surge.From + int32(surge.Brokers),
		Peers: append(slices.Clone(n.decision.Peers), member.AsPeer()),
	}
	if err := act(ctx, n.runner, fmt.Sprintf("scale %s up to %d", member.StatefulSet, scaling.To), acts.ScaleUp, scaling); err != nil {
		return err
	}
	return act(ctx, n.runner, "wait for the surge broker to join", acts.AwaitSurge, scaling)
}

func (n *nodeRun) evacuation() activities.Evacuation {
	return activities.Evacuation{Member: *n.decision.Member, Throttle: n.Request.Throttle}
}

func (n *nodeRun) decommission(ctx workflow.Context) error {
	n.moveBegun = true
	return n.startEvacuation(ctx, n.evacuation())
}

func (n *nodeRun) awaitMovement(ctx workflow.Context) error {
	n.tend = n.decision.Member
	return n.awaitEvacuation(ctx, n.evacuation())
}

// deleteDisk stops the broker and deletes its claims. If the broker turns out to have
// received a replica at the last moment, it is revived and emptied again.
func (n *nodeRun) deleteDisk(ctx workflow.Context) error {
	member := *n.decision.Member
	for {
		n.begin(ctx, upgrade.StepDeleteClaims)
		n.tend, n.stopBegun = nil, true
		verdict, err := do(ctx, n.runner, "evict "+member.Pod+", proven empty", acts.StopBroker, member)
		if err == nil {
			n.diskGone, err = n.deleteClaims(ctx, member, verdict)
		}
		if err != nil {
			return err
		}
		if n.diskGone {
			return n.awaitClaimsGone(ctx, member)
		}
		n.begin(ctx, upgrade.StepMove)
		if err := n.awaitMovement(ctx); err != nil {
			return err
		}
		if err := n.pauseAfterRefusal(ctx); err != nil {
			return err
		}
	}
}

func (n *nodeRun) drain(ctx workflow.Context) (err error) {
	if member := n.decision.Member; member != nil && member.Storage == plan.StorageNetwork {
		n.stopBegun = true
		if err := act(ctx, n.runner, "evict "+member.Pod+", which keeps its disk", acts.RestartBroker, *member); err != nil {
			return err
		}
	}
	n.drained, err = do(ctx, n.runner, "drain "+n.Name, acts.Drain, n.departure())
	return err
}

func (n *nodeRun) uncordon(ctx workflow.Context) error {
	return act(ctx, n.runner, "uncordon "+n.Name, acts.Release, n.Name)
}

func (n *nodeRun) awaitHealth(ctx workflow.Context) error {
	if err := n.awaitBroker(ctx); err != nil {
		return err
	}
	settling := activities.Settling{Cluster: *n.Cluster, For: *n.Request.Settle}
	return act(ctx, n.runner, fmt.Sprintf("wait until the cluster has been healthy for %s", settling.For), acts.AwaitHealthy, settling)
}

func (n *nodeRun) awaitBroker(ctx workflow.Context) error {
	member := *n.decision.Member
	id, err := do(ctx, n.runner, "wait for "+member.Pod+" to join", acts.AwaitReturn, activities.Return{Member: member, Replaced: n.diskGone, Peers: n.decision.Peers})
	if err != nil || id == member.ID {
		return err
	}
	n.result.Succession = &Succession{From: member.ID, To: id}
	return act(ctx, n.runner, fmt.Sprintf("forget broker %d, now replaced by %d", member.ID, id), acts.Forget, member)
}
