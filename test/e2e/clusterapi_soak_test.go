//go:build soak

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	capi "github.com/decant/decant/internal/provider/clusterapi"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/clusterapi"
	"github.com/decant/decant/upgrade"
)

// fleet is one Cluster of Cluster API's, with one MachineDeployment.
type fleet struct {
	*rig
	controllers *clusterapi.Controllers
	namespace   string
}

func (r *rig) startClusterAPI() *clusterapi.Controllers {
	controllers, err := clusterapi.Start(r.ctx, r.Lab)
	require.NoError(r.t, err)
	r.t.Cleanup(controllers.Stop)
	return controllers
}

func (r *rig) deploy(controllers *clusterapi.Controllers, namespace string, nodes ...string) fleet {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	require.NoError(r.t, controllers.Deploy(ctx, namespace, nodes...))
	return fleet{r, controllers, namespace}
}

func (f fleet) kubectl(arguments string) string {
	return f.shell("kubectl -n " + f.namespace + " " + arguments)
}

func (f fleet) machineOf(node string) string {
	return f.kubectl(`get machines -o jsonpath='{.items[?(@.status.nodeRef.name=="` + node + `")].metadata.name}'`)
}

// changeTemplate gives the MachineDeployment another MachineSet.
func (f fleet) changeTemplate(version string) {
	f.kubectl(`patch machinedeployment brokers --type merge -p '{"spec":{"template":{"spec":{"version":"` + version + `"}}}}'`)
	f.eventually("a new MachineSet", func(context.Context) bool { return strings.Contains(f.kubectl("get machinesets"), version) })
}

// requireSettledAt waits until the MachineDeployment, its MachineSets and its Machines all agree on a number, and requires that Decant has left no mark.
func (f fleet) requireSettledAt(replicas int) {
	f.t.Helper()
	require.Equal(f.t, fmt.Sprint(replicas), f.kubectl("get machinedeployment brokers -o jsonpath={.spec.replicas}"))
	f.eventually("Cluster API to settle", func(context.Context) bool {
		sum := f.kubectl(`get machinesets -o jsonpath='{.items[*].spec.replicas}' | tr ' ' '\n' | awk '{sum += $1} END {print sum}'`)
		return sum == fmt.Sprint(replicas) && f.kubectl("get machines -o jsonpath={.items[*].status.phase}") == strings.TrimSpace(strings.Repeat("Running ", replicas))
	})
	require.NotRegexp(f.t, `"decant/|/paused"|"pre-terminate`, f.kubectl("get machinedeployments,machines -o jsonpath={.items[*].metadata.annotations}"))
}

// The template is changed first, so the surge machines are returned from a newer MachineSet than the
// other brokers', where merely lowering the replicas would cost one of those.
func TestClusterAPIReplacesANodeAndHoldsADeletedMachine(t *testing.T) {
	r := newRedpandaRig(t, lab.Options{Vendor: clusterapi.Vendor{}}).
		configured("providers: {capi: {clusterAPI: {namespace: fleet, cluster: lab, addTo: [brokers], hook: true}}}\ntriggered: {settle: 500ms}")
	f := r.deploy(r.startClusterAPI(), "fleet", r.nodeNames()...)
	f.changeTemplate(lab.NewVersion)
	r.worker()

	f.controllers.SetProvisioningError(f.namespace, "the quota of instances is used up")
	r.start("--nodes", "old-1", "--provider", "capi")
	r.awaitBlocker(upgrade.ReasonProvider, "quota of instances")
	f.controllers.SetProvisioningError(f.namespace, "")
	r.finish(upgrade.PhaseSucceeded)
	f.requireSettledAt(3)
	require.Subset(t, r.nodeNames(), []string{"old-0", "old-2"})
	require.NotContains(t, r.nodeNames(), "old-1")

	f.kubectl("delete machine --wait=false " + f.machineOf("old-2"))
	status := r.following("hold-old-2").finish(upgrade.PhaseSucceeded)
	during(t, status, "old-2", upgrade.StepMove)
	require.Empty(t, taskOf(status, "old-2").NewMachine, "the replacement is Cluster API's")
	f.requireSettledAt(3)
	require.Contains(t, r.nodeNames(), "old-0")
	require.NotContains(t, r.nodeNames(), "old-2")
}

var errCut = errors.New("the connection was cut")

// providerWith returns a provider each of whose writes is sent, and answered, only if fate says so.
func (f fleet) providerWith(fate func() (sent, answered bool)) *capi.Provider {
	config := rest.CopyConfig(f.RESTConfig)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method == http.MethodGet {
				return next.RoundTrip(request)
			}
			sent, answered := fate()
			if !sent {
				return nil, errCut
			}
			response, err := next.RoundTrip(request)
			if err == nil && !answered {
				return nil, errors.Join(errCut, response.Body.Close())
			}
			return response, err
		})
	})
	p, err := capi.New(capi.Settings{Namespace: f.namespace, Cluster: clusterapi.Name, AddTo: []string{clusterapi.Deployment}, Hook: true}, dynamic.NewForConfigOrDie(config))
	require.NoError(f.t, err)
	return p
}

func (f fleet) provider() *capi.Provider {
	return f.providerWith(func() (bool, bool) { return true, true })
}

// unlucky loses half of its writes, or their answers.
func (f fleet) unlucky() *capi.Provider {
	return f.providerWith(func() (bool, bool) { roll := rand.N(4); return roll > 0, roll > 1 })
}

// until repeats a call, as an activity does.
func (f fleet) until(call func(context.Context) error) {
	assert.Eventually(f.t, func() bool {
		err := call(f.ctx)
		assert.False(f.t, provider.IsRefusal(err), "%v", err)
		return err == nil
	}, patience, tick)
}

func machineNamed(node string) model.Machine {
	return model.Machine{Node: node, Zone: lab.Zone(0), ProviderID: clusterapi.ProviderID(node)}
}

func (f fleet) add(p *capi.Provider, key string) (node string) {
	f.until(func(ctx context.Context) (err error) {
		if node, err = p.Add(ctx, key, machineNamed("any")); err == nil && node == "" {
			return errors.New("it has no name yet")
		}
		return err
	})
	return node
}

func (f fleet) remove(p *capi.Provider, key, node string) {
	f.until(func(ctx context.Context) error { return p.Remove(ctx, key, machineNamed(node)) })
}

// end ends the runs, and lets every held Machine go.
func (f fleet) end(p *capi.Provider, runs ...string) {
	for _, run := range runs {
		f.until(func(ctx context.Context) error { return p.ResumeAutoscaling(ctx, run) })
	}
	holds, err := p.ActiveHooks(f.ctx)
	require.NoError(f.t, err)
	for _, hold := range holds {
		f.until(func(ctx context.Context) error { return p.Release(ctx, hold) })
	}
}

// removeUpTo makes only so many of the writes that remove a machine.
func (f fleet) removeUpTo(writes int32, node string) {
	var made atomic.Int32
	p := f.providerWith(func() (bool, bool) { return made.Add(1) <= writes, true })
	f.until(func(ctx context.Context) error {
		if err := p.Remove(ctx, "run/remove", machineNamed(node)); !errors.Is(err, errCut) {
			return err
		}
		return nil
	})
}

// In each situation the oldest MachineSet has two Machines, of which Cluster API would rather delete the first, and a newer one has the third.
func TestClusterAPIGivesAndTakesExactlyTheNamedMachines(t *testing.T) {
	type situation func(f fleet, nodes []string) (started, destroyed []string)
	both := func(first, second func()) {
		var rivals sync.WaitGroup
		rivals.Go(first)
		second()
		rivals.Wait()
	}
	situations := map[string]situation{
		"merely lowering the replicas takes another": func(f fleet, nodes []string) (_, destroyed []string) {
			f.kubectl("annotate machine " + f.machineOf(nodes[2]) + " cluster.x-k8s.io/delete-machine=")
			f.kubectl("scale machinedeployment brokers --replicas 2")
			f.eventually("a deletion", func(context.Context) bool { return strings.Contains(f.kubectl("get machines"), "Deleting") })
			return nil, nodes[:1]
		},
		"two runs add one each": func(f fleet, _ []string) (started, _ []string) {
			started = make([]string, 2)
			both(func() { started[0] = f.add(f.unlucky(), "run/key") }, func() { started[1] = f.add(f.unlucky(), "other/key") })
			assert.Equal(f.t, started[0], f.add(f.unlucky(), "run/key"))
			return started, nil
		},
		"two runs remove one each": func(f fleet, nodes []string) (_, destroyed []string) {
			f.kubectl("annotate machine " + f.machineOf(nodes[1]) + " " + clusterapi.Hook + "-")
			both(func() { f.remove(f.unlucky(), "run/key", nodes[1]) }, func() { f.remove(f.unlucky(), "other/key", nodes[2]) })
			return nil, nodes[1:]
		},
		"a machine never joins": func(f fleet, _ []string) (_, _ []string) {
			f.controllers.SetProvisioningError(f.namespace, "quota exceeded")
			f.eventually("a refusal", func(ctx context.Context) bool {
				_, err := f.provider().Add(ctx, "run/key", machineNamed("any"))
				return provider.IsRefusal(err)
			})
			return nil, nil
		},
		"somebody lifts the pause": func(f fleet, nodes []string) (_, destroyed []string) {
			f.removeUpTo(3, nodes[1])
			f.kubectl("annotate machinedeployment brokers cluster.x-k8s.io/paused-")
			f.remove(f.provider(), "run/remove", nodes[1])
			return nil, nodes[1:2]
		},
	}
	for writes := range int32(6) {
		situations[fmt.Sprintf("a run ends after %d writes of a removal", writes+1)] = func(f fleet, nodes []string) (_, destroyed []string) {
			f.removeUpTo(writes+1, nodes[2])
			if f.kubectl(`get machines -o jsonpath={.items[*].metadata.deletionTimestamp}`) == "" && f.machineOf(nodes[2]) != "" {
				return nil, nil
			}
			return nil, nodes[2:]
		}
	}

	r := newPlainRig(t, lab.Options{PlainNodes: 1, Vendor: clusterapi.Vendor{}})
	controllers := r.startClusterAPI()
	var running sync.WaitGroup
	atOnce := make(chan struct{}, 4)
	for i, name := range slices.Sorted(maps.Keys(situations)) {
		atOnce <- struct{}{}
		running.Go(func() {
			defer func() { <-atOnce }()
			t.Run(name, func(t *testing.T) {
				own, namespace := *r, fmt.Sprint("fleet-", i)
				own.t = t
				nodes := []string{namespace + "-a", namespace + "-b"}
				f := own.deploy(controllers, namespace, nodes...)
				f.changeTemplate(lab.NewVersion)
				nodes = append(nodes, f.add(f.provider(), "earlier/key"))
				f.end(f.provider(), "earlier")
				f.kubectl("annotate machine " + f.machineOf(nodes[0]) + " cluster.x-k8s.io/delete-machine=")

				started, destroyed := situations[name](f, nodes)
				f.end(f.unlucky(), "run", "other")
				f.requireSettledAt(len(nodes) + len(started) - len(destroyed))
				assert.ElementsMatch(t, started, controllers.Changes(namespace).Started[1:])
				assert.ElementsMatch(t, destroyed, controllers.Changes(namespace).Destroyed)
			})
		})
	}
	running.Wait()
}
