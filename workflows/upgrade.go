// Package workflows is the procedure of an upgrade. It decides nothing and touches
// nothing itself, and knows no broker system or cloud by name.
//
// UpgradeNodes plans and locks. It runs one child for each broker cluster and for each
// batch of plain nodes, and those run an UpgradeNode for each node.
package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// plainBatch is how many plain nodes one child takes.
const plainBatch = 50

// Register adds the workflows to a worker.
func Register(registry worker.WorkflowRegistry) {
	registry.RegisterWorkflowWithOptions(UpgradeNodes, workflow.RegisterOptions{Name: upgrade.WorkflowName})
	registry.RegisterWorkflow(UpgradeCluster)
	registry.RegisterWorkflow(UpgradePlainNodes)
	registry.RegisterWorkflow(UpgradeNode)
}

// UpgradeNodes upgrades the nodes of one upgrade.Request.
//
// It takes the request as raw JSON, because Temporal's own decoding drops unknown
// fields and surplus arguments without a word, and either could be a dryRun.
func UpgradeNodes(ctx workflow.Context, request, surplus json.RawMessage) (upgrade.Status, error) {
	info := workflow.GetInfo(ctx)
	u := &upgradeRun{board: newBoard(ctx)}
	u.runner = &runner{
		owner:  activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)},
		onWait: u.setWait,
	}
	work, err := u.listen(ctx)
	if err == nil {
		err = u.run(work, slices.DeleteFunc([]json.RawMessage{request, surplus}, func(argument json.RawMessage) bool { return argument == nil }))
	}
	return u.conclude(work, err)
}

type upgradeRun struct {
	*board
	*runner
}

func (u *upgradeRun) run(ctx workflow.Context, arguments []json.RawMessage) (err error) {
	u.announce(ctx, "planning")
	if u.status.Request, err = do(ctx, u.runner, "read the request", acts.ReadRequest, arguments); err != nil {
		return err
	}
	decision, err := do(ctx, u.runner, "plan", acts.Plan, u.status.Request)
	if err != nil {
		return err
	}
	if u.status.Request.DryRun {
		u.status.Plan = &decision.Plan
		return nil
	}
	u.lay(ctx, decision)

	holdings := holdingsOf(decision)
	u.announce(ctx, "taking the locks")
	if err = act(ctx, u.runner, "lock the nodes and clusters", acts.Lock, holdings); err == nil {
		err = u.upgradeGroups(ctx, decision)
	}
	if abandoned(err) {
		return err
	}
	u.announce(ctx, "releasing the locks")
	return cmp.Or(err, act(uninterruptible(ctx), u.runner, "release the locks", acts.Unlock, holdings.Clusters))
}

func (u *upgradeRun) upgradeGroups(ctx workflow.Context, decision plan.Decision) error {
	u.announce(ctx, "starting the next step")
	shared := Assignment{Owner: u.owner, Request: u.status.Request}
	shared.Request.Nodes = nil // a child has no use for the list, which may be long
	for start := 0; start < len(decision.Plain); start += plainBatch {
		batch := decision.Plain[start:min(start+plainBatch, len(decision.Plain))]
		number := start/plainBatch + 1
		group := Group{Assignment: shared, Name: fmt.Sprintf("plain nodes, batch %d", number), Racks: [][]string{batch}}
		if err := u.upgradeGroup(ctx, UpgradePlainNodes, fmt.Sprintf("plain.%d", number), group); err != nil {
			return err
		}
	}
	for _, work := range decision.Clusters {
		shared.Cluster = &work.Cluster
		group := Group{Assignment: shared, Name: work.Cluster.String(), Racks: work.Racks}
		if err := u.upgradeGroup(ctx, UpgradeCluster, "cluster."+work.Cluster.Namespace+"."+work.Cluster.Name, group); err != nil {
			return err
		}
	}
	return nil
}

func (u *upgradeRun) upgradeGroup(ctx workflow.Context, child func(workflow.Context, Group) (Result, error), id string, group Group) error {
	result, err := runChild(ctx, child, u.owner.Upgrade+"."+id, "Upgrade "+group.Name, group)
	u.status.Abort = result.Abort
	return err
}

func holdingsOf(decision plan.Decision) activities.Holdings {
	var holdings activities.Holdings
	for _, work := range decision.Clusters {
		holdings.Clusters = append(holdings.Clusters, work.Cluster)
	}
	for _, node := range decision.Plan.Nodes {
		holdings.Nodes = append(holdings.Nodes, node.Name)
	}
	return holdings
}
