package clusterapi

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider/providertest"
)

func TestAnOpenScaleUpDoesNotTakeTheMachineOfARunThatHasEnded(t *testing.T) {
	var theirs machine
	theirs.Name, theirs.Status.NodeRef.Name = "m", "n"
	records := scaleUps{{Key: "ended/key"}, {Key: "run/key"}}
	require.True(t, records.assignMachines([]machine{theirs}))
	left := records.withoutRun("ended")
	require.Len(t, left, 1)
	require.False(t, left.assignMachines([]machine{theirs}))
}

func TestAddIsRefusedWhileAMachineAtTheHookWouldUseTheNewReplica(t *testing.T) {
	w := newFixture(t)
	w.patch("MachineDeployment", "brokers", `{"spec":{"replicas":2}}`)
	w.deleteMachine("c")
	_, err := w.provider().Add(t.Context(), "run/key", machineFor("a"))
	providertest.RequireRefusal(t, err, "still counts Machine machine-c, which waits at the pre-drain hook")
}

func TestTheZoneChoosesTheDeployment(t *testing.T) {
	var all []deployment
	for name, domain := range map[string]string{"a": "eu-1a", "a2": "eu-1a", "b": "eu-1b", "one": "1", "any": ""} {
		var d deployment
		d.Name, d.Spec.Template.Spec.FailureDomain = name, domain
		all = append(all, d)
	}
	for _, c := range []struct {
		addTo               []string
		zone, want, refusal string
	}{
		{addTo: []string{"a", "b", "any"}, zone: "eu-1b", want: "b"},
		{addTo: []string{"a", "any"}, zone: "eu-1b", want: "any"},
		{addTo: []string{"a", "one"}, zone: "eastus-1", want: "one"},
		{addTo: []string{"a"}, want: "a"},
		{addTo: []string{"a"}, zone: "eu-1b", refusal: "0 of the MachineDeployments"},
		{addTo: []string{"a", "a2"}, zone: "eu-1a", refusal: "2 of the MachineDeployments"},
		{addTo: []string{"a", "typo"}, zone: "eu-1a", refusal: "no MachineDeployment typo"},
	} {
		chosen, err := Settings{AddTo: c.addTo}.deploymentToGrow(model.Machine{Zone: c.zone}, all)
		require.Equal(t, c.want, chosen.Name)
		if c.refusal != "" {
			providertest.RequireRefusal(t, err, c.refusal)
		}
	}
}

func TestAKeyRaisesTheReplicasOnceAndKeepsItsName(t *testing.T) {
	w := newFixture(t)
	add := func() string {
		node, err := w.provider().Add(t.Context(), "run/key", machineFor("a"))
		require.NoError(t, err)
		return node
	}
	require.Empty(t, add()+add())
	w.addMachine("brokers", "e")
	require.Equal(t, "e", add())
	delete(w.server.of(machineResource), "machine-e")
	require.Equal(t, "e", add())
	require.EqualValues(t, 4, w.replicas(deploymentResource))
}

func TestAPermanentlyFailedMachineIsReplacedAfterADelay(t *testing.T) {
	for age, replaced := range map[time.Duration]bool{0: false, 2 * minAgeToDeleteFailedMachine: true} {
		w := newFixture(t)
		_, err := w.provider().Add(t.Context(), "run/key", machineFor("a"))
		require.NoError(t, err)
		w.server.now = time.Now().Add(-age)
		w.addMachine("brokers", "e")
		w.patch("Machine", "machine-e", `{"status":{"nodeRef":null,"failureMessage":"no instances to be had"}}`)
		_, err = w.provider().Add(t.Context(), "run/key", machineFor("a"))
		providertest.RequireRefusal(t, err, "no instances to be had")
		require.Equal(t, replaced, w.server.of(machineResource)["machine-e"].GetDeletionTimestamp() != nil)
	}
}
