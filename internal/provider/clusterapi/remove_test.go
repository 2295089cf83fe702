package clusterapi

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
)

// threeSets has a, b and c in the oldest MachineSet, and one machine in each of two more. Cluster API would rather delete a.
func threeSets(t *testing.T) (w *world, middle, newest string) {
	w = newWorld(t)
	w.upgradeTemplate("v2")
	middle = w.add("run/1")
	w.upgradeTemplate("v3")
	newest = w.add("run/2")
	require.NoError(t, w.provider().Unrestrain(t.Context(), "run"))
	w.patch("Machine", w.machineName("a"), `{"metadata":{"annotations":{"cluster.x-k8s.io/delete-machine":""}}}`)
	w.settle()
	w.started = nil
	return w, middle, newest
}

func TestTheStandInTakesAnotherMachineWhenTheReplicasAreSimplyLowered(t *testing.T) {
	w, _, newest := threeSets(t)
	w.patch("Machine", w.machineName(newest), `{"metadata":{"annotations":{"cluster.x-k8s.io/delete-machine":""}}}`)
	w.patch("MachineDeployment", "brokers", `{"spec":{"replicas":4}}`)
	w.settle()
	w.releaseAll()
	require.Equal(t, []string{"a"}, w.lost)
}

// Two workers remove a machine each, from any of the sets, among lost writes and controllers that run in any order.
func TestRemoveTakesExactlyTheNamedMachines(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, middle, newest := threeSets(t)
			w.Before112 = seed >= 12
			dice, nodes := rand.New(rand.NewPCG(seed, 0)), []string{"b", "c", middle, newest}
			first, second := nodes[seed%4], nodes[(seed+1+seed/4%3)%4]
			if seed%2 == 0 { // without the pre-drain hook, nothing but Remove keeps a Machine
				for _, node := range nodes {
					w.patch("Machine", w.machineName(node), `{"metadata":{"annotations":{"`+preDrainHook+`":null}}}`)
				}
			}
			rival := w.unlucky(dice, func() {})
			p := w.unlucky(dice, func() { _ = rival.Remove(t.Context(), "other/key", pin(second)) })
			w.until(func() error { return p.Remove(t.Context(), "run/key", pin(first)) })
			w.until(func() error { return rival.Remove(t.Context(), "other/key", pin(second)) })
			w.settle()
			w.releaseAll()
			w.until(func() error { return p.Remove(t.Context(), "run/key", pin(first)) })
			w.settle()

			require.ElementsMatch(t, []string{first, second}, w.lost)
			require.Empty(t, w.started)
			require.EqualValues(t, 3, w.replicas())
			w.requireNoMarks()
		})
	}
}

func TestASetThatHasShrunkByItselfIsNotLoweredAgain(t *testing.T) {
	for _, lastOfItsSet := range []bool{false, true} {
		w, node, _ := threeSets(t)
		w.Before112 = true
		if !lastOfItsSet {
			node = "b"
		}
		w.eventually(func() error { return w.provider().Remove(t.Context(), "run/key", pin(node)) })
		w.releaseAll()
		require.Equal(t, []string{node}, w.lost)
		require.Empty(t, w.started)
		require.EqualValues(t, 4, w.replicas())
		w.requireNoMarks()
	}
}

func TestAScaleDownThatTakesTheSameMachineCostsNoSecond(t *testing.T) {
	const hookedAndDeleted = 2
	w := newWorld(t)
	w.removeUpTo(hookedAndDeleted, "b")
	w.patch("MachineDeployment", "brokers", `{"spec":{"replicas":2}}`)
	w.settle()
	w.eventually(func() error { return w.provider().Remove(t.Context(), "run/key", pin("b")) })
	w.releaseAll()
	require.Equal(t, []string{"b"}, w.lost)
	w.requireNoMarks()
}

// cutAfter returns a provider that gets only so many writes through.
func (w *world) cutAfter(left int) *Provider {
	return w.through(func(action clienttesting.Action, serve func() error) error {
		if writes(action) {
			if left--; left < 0 {
				return errCut
			}
		}
		defer w.settle()
		return serve()
	})
}

// removeUpTo makes so many of the writes that remove a machine.
func (w *world) removeUpTo(count int, node string) {
	p := w.cutAfter(count)
	w.until(func() error {
		if err := p.Remove(w.t.Context(), "run/key", pin(node)); !errors.Is(err, errCut) {
			return err
		}
		return nil
	})
}

func TestTheEndOfARunFinishesOrUndoesARemovalThatWasCutShort(t *testing.T) {
	for count := range 8 {
		w, _, newest := threeSets(t)
		w.removeUpTo(count, newest)
		w.eventually(func() error { return w.provider().Unrestrain(t.Context(), "run") })
		w.releaseAll()
		if deleted := count >= 2; deleted {
			require.Equal(t, []string{newest}, w.lost, count)
		} else {
			require.Empty(t, w.lost, count)
		}
		require.EqualValues(t, 5-len(w.lost), w.replicas(), count)
		require.Empty(t, w.started, count)
		w.requireNoMarks()
	}
}

func TestMeddlingWithARemovalCostsNoOtherMachine(t *testing.T) {
	const pausedAndLowered = 3
	for name, meddle := range map[string]func(*world){
		"the pause is lifted": func(w *world) {
			w.patch("MachineDeployment", "brokers", `{"metadata":{"annotations":{"`+pausedAnnotation+`":null}}}`)
		},
		"the hooks are stripped": func(w *world) { w.patch("Machine", w.machineName("b"), `{"metadata":{"annotations":null}}`) },
	} {
		w := newWorld(t)
		w.removeUpTo(pausedAndLowered, "b")
		meddle(w)
		w.settle()
		w.eventually(func() error { return w.provider().Remove(t.Context(), "run/key", pin("b")) })
		w.releaseAll()
		require.Equal(t, []string{"b"}, w.lost, name)
		w.requireNoMarks()
	}
}

func TestNothingIsLoweredOrLetGoUntilTheControllersHaveCaughtUp(t *testing.T) {
	w := newWorld(t)
	for _, next := range [][2]string{{"Machine", "notice the deletion"}, {"MachineDeployment", "pause"}, {"MachineSet", "notice the lower replicas"}} {
		require.ErrorContains(t, w.provider().Remove(t.Context(), "run/key", pin("b")), "waiting for Cluster API to "+next[1])
		require.NoError(t, w.Reconcile(t.Context(), next[0]))
	}
	require.NoError(t, w.provider().Remove(t.Context(), "run/key", pin("b")))
}

func TestWhatCannotBeScaledIsRefusedAndLeftAlone(t *testing.T) {
	for want, change := range map[string][3]string{
		"its Cluster is paused":      {"Cluster", "lab", `{"spec":{"paused":true}}`},
		"topology owns its replicas": {"Cluster", "lab", `{"spec":{"topology":{"workers":{"machineDeployments":[{"name":"md-0","replicas":3}]}}}}`},
		"scaled: it is paused":       {"MachineDeployment", "brokers", `{"metadata":{"annotations":{"cluster.x-k8s.io/paused":""}}}`},
		"it is paused":               {"MachineDeployment", "brokers", `{"spec":{"paused":true}}`},
		"Cluster API 1.9 and later":  {"MachineDeployment", "brokers", `{"status":null}`},
	} {
		w := newWorld(t)
		w.patch("MachineDeployment", "brokers", `{"metadata":{"labels":{"`+topologyLabel+`":"md-0"}}}`)
		w.patch(change[0], change[1], change[2])
		p, before := w.provider(), w.server.version
		requireRefusal(t, p.Remove(t.Context(), "run/key", pin("a")), want)
		_, err := p.Add(t.Context(), "run/key", pin("a"))
		requireRefusal(t, err, want)
		_, err = p.Review(t.Context(), []plan.Machine{pin("a")})
		requireRefusal(t, err, want)
		require.Equal(t, before, w.server.version)
	}
}

func TestOnlyTheMachinesOfThisClustersDeploymentsAreRemoved(t *testing.T) {
	w := newWorld(t)
	w.patch("Machine", w.machineName("a"), `{"metadata":{"labels":{"`+clusterLabel+`":"another"}}}`)
	w.patch("Machine", w.machineName("b"), `{"metadata":{"labels":{"`+deploymentLabel+`":null}}}`)
	namesake := pin("c")
	namesake.ProviderID += "-earlier"
	for want, machine := range map[string]plan.Machine{"node a has no Machine": pin("a"), "belongs to no MachineDeployment": pin("b"), "node c has no Machine": namesake} {
		before := w.server.version
		requireRefusal(t, w.provider().Remove(t.Context(), "run/key", machine), want)
		_, err := w.provider().Review(t.Context(), []plan.Machine{machine})
		requireRefusal(t, err, want)
		require.Equal(t, before, w.server.version)
	}
}

func TestADenialIsARefusalOnlyBeforeTheFirstWrite(t *testing.T) {
	for verb, refusal := range map[string]bool{"list": true, "patch": true, "delete": false} {
		err := newWorld(t).through(func(action clienttesting.Action, serve func() error) error {
			if action.GetVerb() == verb {
				return apierrors.NewForbidden(action.GetResource().GroupResource(), "", errCut)
			}
			return serve()
		}).Remove(t.Context(), "run/key", pin("a"))
		require.ErrorContains(t, err, "forbidden")
		require.Equal(t, refusal, refused(err), verb)
	}
}

func TestGoneTakesTheWordOfBothClusters(t *testing.T) {
	w := newWorld(t)
	state := func(machine plan.Machine) provider.State {
		state, _ := w.provider().State(t.Context(), machine)
		return state
	}
	w.deleteMachine("a")
	require.Equal(t, provider.Running, state(pin("a")), "it is held")
	require.Equal(t, provider.Running, state(plan.Machine{Node: "b"}))
	w.releaseAll()
	require.Equal(t, provider.Gone, state(pin("a")))

	delete(w.server.of(machines), w.machineName("b"))
	require.Empty(t, state(pin("b")), "its Node is still there")
	delete(w.server.of(clusters), "lab")
	require.Empty(t, state(pin("a")), "this is not the management cluster")
}

func TestANodeThatTwoMachinesClaimIsNotRemoved(t *testing.T) {
	w := newWorld(t)
	w.patch("Machine", w.machineName("b"), `{"spec":{"providerID":"`+pin("a").ProviderID+`"}}`)
	require.ErrorContains(t, w.provider().Remove(t.Context(), "run/key", pin("a")), "claim node a")
	w.requireNoMarks()
}

func TestADeploymentThatChangesWhileItsMachinesAreReadIsReadAgain(t *testing.T) {
	w := newWorld(t)
	p := w.through(func(action clienttesting.Action, serve func() error) error {
		if action.Matches("list", machineSets) {
			w.patch("MachineDeployment", "brokers", `{"spec":{"replicas":2}}`)
		}
		return serve()
	})
	_, err := p.family(t.Context(), "brokers")
	require.ErrorContains(t, err, "to stop changing")
}
