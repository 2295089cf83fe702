package plan_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

func TestAPlanThatCannotNameEveryLossIsRefused(t *testing.T) {
	var decision model.Decision
	data := upgrade.WorkloadData{Workload: "search/elasticsearch", Kind: "StatefulSet"}
	for i := range 5000 {
		name := fmt.Sprintf("ip-10-0-%d.eu-central-1.compute.internal", i)
		decision.WithoutBrokers = append(decision.WithoutBrokers, model.PoolNode{Name: name})
		decision.Plan.Nodes = append(decision.Plan.Nodes, upgrade.NodePlan{Name: name, Steps: []upgrade.Step{
			upgrade.StepInspect, upgrade.StepAddMachine, upgrade.StepCordon, upgrade.StepDrain, upgrade.StepUpgradeMachine,
		}})
		data.Volumes = append(data.Volumes, upgrade.LostVolume{Type: upgrade.VolumePVC, Name: fmt.Sprint("data-elasticsearch-", i), Nodes: []string{name}, Allowed: true, Deleted: true})
	}
	decision.Plan.Waves = []upgrade.Wave{{Nodes: model.NamesOf(decision.WithoutBrokers)}}
	decision.Plan.Losses = []upgrade.WorkloadData{{Volumes: data.Volumes[:2500]}}
	request := upgrade.Request{Provider: "cloud"}
	require.NoError(t, plan.CheckDecision(request, decision))
	decision.Plan.Losses = []upgrade.WorkloadData{data, data}
	require.ErrorContains(t, plan.CheckDecision(request, decision), "upgrade fewer nodes at a time")
}
