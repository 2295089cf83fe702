package clusterapi

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/providertest"
)

func TestWhatCannotBeScaledIsRefusedAndLeftAlone(t *testing.T) {
	for want, update := range map[string][3]string{
		"its Cluster is paused":      {"Cluster", "lab", `{"spec":{"paused":true}}`},
		"topology owns its replicas": {"Cluster", "lab", `{"spec":{"topology":{"workers":{"machineDeployments":[{"name":"md-0","replicas":3}]}}}}`},
		"scaled: it is paused":       {"MachineDeployment", "brokers", `{"metadata":{"annotations":{"cluster.x-k8s.io/paused":""}}}`},
		"Argo CD sets its replicas": {"MachineDeployment", "brokers", `{"metadata":{"annotations":{"argocd.argoproj.io/tracking-id":"fleet",
			"kubectl.kubernetes.io/last-applied-configuration":"{\"spec\":{\"replicas\":3}}"}}}`},
		"Flux sets its replicas":    {"MachineDeployment", "brokers", `{"metadata":{"managedFields":[{"manager":"kustomize-controller","operation":"Apply","fieldsV1":{"f:spec":{"f:replicas":{}}}}]}}`},
		"it is paused":              {"MachineDeployment", "brokers", `{"spec":{"paused":true}}`},
		"Cluster API 1.9 and later": {"MachineDeployment", "brokers", `{"status":null}`},
	} {
		w := newFixture(t)
		w.patch("MachineDeployment", "brokers", `{"metadata":{"labels":{"`+topologyLabel+`":"md-0"}}}`)
		w.patch(update[0], update[1], update[2])
		p, before := w.provider(), w.server.version
		providertest.RequireRefusal(t, p.Remove(t.Context(), "run/key", machineFor("a")), want)
		_, err := p.Add(t.Context(), "run/key", machineFor("a"))
		providertest.RequireRefusal(t, err, want)
		_, err = p.Review(t.Context(), []model.Machine{machineFor("a")})
		providertest.RequireRefusal(t, err, want)
		require.Equal(t, before, w.server.version)
	}
}

func TestOnlyTheMachinesOfThisClustersDeploymentsAreRemoved(t *testing.T) {
	w := newFixture(t)
	w.patch("Machine", w.machineName("a"), `{"metadata":{"labels":{"`+clusterLabel+`":"another"}}}`)
	w.patch("Machine", w.machineName("b"), `{"metadata":{"labels":{"`+deploymentLabel+`":null}}}`)
	sameName := machineFor("c")
	sameName.ProviderID += "-earlier"
	for want, machine := range map[string]model.Machine{"node a has no Machine": machineFor("a"), "belongs to no MachineDeployment": machineFor("b"), "node c has no Machine": sameName} {
		before := w.server.version
		providertest.RequireRefusal(t, w.provider().Remove(t.Context(), "run/key", machine), want)
		_, err := w.provider().Review(t.Context(), []model.Machine{machine})
		providertest.RequireRefusal(t, err, want)
		require.Equal(t, before, w.server.version)
	}
}

func TestADenialIsARefusalOnlyBeforeTheFirstWrite(t *testing.T) {
	for verb, refusal := range map[string]bool{"list": true, "patch": true, "delete": false} {
		err := newFixture(t).providerWith(func(action clienttesting.Action, serve func() error) error {
			if action.GetVerb() == verb {
				return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errDisconnected)
			}
			return serve()
		}).Remove(t.Context(), "run/key", machineFor("a"))
		require.ErrorContains(t, err, "forbidden")
		require.Equal(t, refusal, provider.IsRefusal(err), verb)
	}
}

func TestGoneRequiresBothTheMachineAndTheNodeToBeDeleted(t *testing.T) {
	w := newFixture(t)
	state := func(machine model.Machine) provider.State {
		state, _ := w.provider().State(t.Context(), machine)
		return state
	}
	w.deleteMachine("a")
	require.Equal(t, provider.Running, state(machineFor("a")), "its Machine waits at the pre-drain hook")
	require.Equal(t, provider.Running, state(model.Machine{Node: "b"}))
	delete(w.server.of(machineResource), w.machineName("a"))
	delete(w.server.of("nodes"), "a")
	require.Equal(t, provider.Gone, state(machineFor("a")))

	delete(w.server.of(machineResource), w.machineName("b"))
	require.Empty(t, state(machineFor("b")), "its Node is still there")
	delete(w.server.of(clusterResource), "lab")
	require.Empty(t, state(machineFor("a")), "this is not the management cluster")
}

func TestANodeThatMatchesTwoMachinesIsNotRemoved(t *testing.T) {
	w := newFixture(t)
	w.patch("Machine", w.machineName("b"), `{"spec":{"providerID":"`+machineFor("a").ProviderID+`"}}`)
	require.ErrorContains(t, w.provider().Remove(t.Context(), "run/key", machineFor("a")), "refer to node a")
	w.requireNoDecantAnnotations()
}

func TestADeploymentThatChangesWhileItsMachinesAreReadIsReadAgain(t *testing.T) {
	w := newFixture(t)
	p := w.providerWith(func(action clienttesting.Action, serve func() error) error {
		if action.Matches("list", machineSetResource) {
			w.patch("MachineDeployment", "brokers", `{"spec":{"replicas":2}}`)
		}
		return serve()
	})
	_, err := p.readSnapshot(t.Context(), "brokers")
	require.ErrorContains(t, err, "to stop changing")
}

// removeStepByStep removes a node's machine. It writes each controller's status only after it has checked that the
// provider waits for that status.
func (w *fixture) removeStepByStep(p *Provider, node string) {
	remove := func() error { return p.Remove(w.t.Context(), "run/key", machineFor(node)) }
	require.ErrorContains(w.t, remove(), "waiting for Cluster API to notice the deletion")
	w.patch("Machine", w.machineName(node), `{"status":{"phase":"Deleting"}}`)
	require.ErrorContains(w.t, remove(), "waiting for Cluster API to pause")
	w.reportPause()
	require.ErrorContains(w.t, remove(), "waiting for Cluster API to notice the lower replicas")
	w.patch("MachineSet", "brokers", `{"status":{"observedGeneration":2}}`)
	require.NoError(w.t, remove())
}

func (w *fixture) reportPause() {
	generation := w.server.of(deploymentResource)["brokers"].GetGeneration()
	w.patch("MachineDeployment", "brokers", fmt.Sprintf(`{"status":{"conditions":[{"type":"Paused","status":"True","observedGeneration":%d}]}}`, generation))
}

func TestEachStepOfARemovalWaitsForTheControllers(t *testing.T) {
	w := newFixture(t)
	w.removeStepByStep(w.provider(), "b")
	require.Equal(t, []int64{2, 2}, []int64{w.replicas(deploymentResource), w.replicas(machineSetResource)})
	w.requireNoDecantAnnotations()
}

// Up to Cluster API 1.11, an old MachineSet under OnDelete shrinks as soon as one of its Machines is deleted. A
// scale-down can also choose the same Machine.
func TestReplicasThatWereAlreadyLoweredAreNotLoweredAgain(t *testing.T) {
	for _, shrunk := range [][]string{{"MachineSet"}, {"MachineSet", "MachineDeployment"}} {
		w := newFixture(t)
		remove := func() error { return w.provider().Remove(t.Context(), "run/key", machineFor("b")) }
		require.ErrorContains(t, remove(), "notice the deletion")
		w.patch("Machine", "machine-b", `{"status":{"phase":"Deleting"}}`)
		for _, kind := range shrunk {
			w.patch(kind, "brokers", `{"spec":{"replicas":2},"status":{"observedGeneration":2}}`)
		}
		if remove() != nil {
			w.reportPause()
		}
		require.NoError(t, remove())
		require.Equal(t, []int64{2, 2}, []int64{w.replicas(deploymentResource), w.replicas(machineSetResource)})
		w.requireNoDecantAnnotations()
	}
}
