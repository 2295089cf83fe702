package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestASelectorResolvesInOrderOfName(t *testing.T) {
	w := plantest.ThreeBrokers()
	slices.Reverse(w.Nodes)
	nodes, err := plan.ResolveNodes(w.Objects, upgrade.Request{Selector: "pool=old"})
	require.NoError(t, err)
	require.Equal(t, []string{"old-0", "old-1", "old-2"}, nodes)
}

func TestARequestThatMatchesNoNodeIsBadInput(t *testing.T) {
	for want, request := range map[string]upgrade.Request{
		"unknown node old-9":         {Nodes: []string{"old-0", "old-9"}},
		`"pool=odl" matches no node`: {Selector: "pool=odl"},
	} {
		_, err := plan.ResolveNodes(plantest.ThreeBrokers().Objects, request)
		require.ErrorAs(t, err, new(*upgrade.InputError), want)
		require.ErrorContains(t, err, want)
	}
}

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
