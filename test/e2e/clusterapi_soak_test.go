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

// capiCluster is one Cluster of Cluster API, with one MachineDeployment.
type capiCluster struct {
	*runner
	controllers *clusterapi.Controllers
	namespace   string
}

func (r *runner) startClusterAPI() *clusterapi.Controllers {
	controllers, err := clusterapi.Start(r.ctx, r.Lab)
	require.NoError(r.t, err)
	r.t.Cleanup(controllers.Stop)
	return controllers
}

func (r *runner) deploy(controllers *clusterapi.Controllers, namespace string, nodes ...string) capiCluster {
	ctx, cancel := context.WithTimeout(r.ctx, waitTimeout)
	defer cancel()
	require.NoError(r.t, controllers.Deploy(ctx, namespace, nodes...))
	return capiCluster{r, controllers, namespace}
}

func (c capiCluster) kubectl(arguments string) string {
	return c.shell("kubectl -n " + c.namespace + " " + arguments)
}

func (c capiCluster) machineOf(node string) string {
	return c.kubectl(`get machines -o jsonpath='{.items[?(@.status.nodeRef.name=="` + node + `")].metadata.name}'`)
}

// changeTemplate changes the MachineDeployment's version, and waits for the new MachineSet.
func (c capiCluster) changeTemplate(version string) {
	c.kubectl(`patch machinedeployment brokers --type merge -p '{"spec":{"template":{"spec":{"version":"` + version + `"}}}}'`)
	c.eventually("a new MachineSet", func(context.Context) bool { return strings.Contains(c.kubectl("get machinesets"), version) })
}

// requireSettledAt waits until the MachineDeployment, its MachineSets and its Machines agree on the number of replicas,
// and requires that Decant has left no annotation.
func (c capiCluster) requireSettledAt(replicas int) {
	c.t.Helper()
	require.Equal(c.t, fmt.Sprint(replicas), c.kubectl("get machinedeployment brokers -o jsonpath={.spec.replicas}"))
	c.eventually("Cluster API to settle", func(context.Context) bool {
		sum := c.kubectl(`get machinesets -o jsonpath='{.items[*].spec.replicas}' | tr ' ' '\n' | awk '{sum += $1} END {print sum}'`)
		return sum == fmt.Sprint(replicas) && c.kubectl("get machines -o jsonpath={.items[*].status.phase}") == strings.TrimSpace(strings.Repeat("Running ", replicas))
	})
	require.NotRegexp(c.t, `"decant/|/paused"|"pre-terminate`, c.kubectl("get machinedeployments,machines -o jsonpath={.items[*].metadata.annotations}"))
}

// The template is changed first, so the surge machines belong to a newer MachineSet than the other brokers' machines.
// Merely lowering the replicas would then remove another broker's machine.
func TestClusterAPIReplacesANodeAndDelaysADeletedMachineAtItsHook(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Vendor: clusterapi.Vendor{}}).
		withConfig("providers: {capi: {clusterAPI: {namespace: fleet, cluster: lab, addTo: [brokers], hook: true}}}\ntriggered: {settle: 500ms}")
	c := r.deploy(r.startClusterAPI(), "fleet", r.nodeNames()...)
	c.changeTemplate(lab.NewVersion)
	r.startWorker()

	c.controllers.SetProvisioningError(c.namespace, "the quota of instances is used up")
	r.start("--nodes", "old-1", "--provider", "capi")
	r.awaitBlocker(upgrade.ReasonProvider, "quota of instances")
	c.controllers.SetProvisioningError(c.namespace, "")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	c.requireSettledAt(3)
	require.Subset(t, r.nodeNames(), []string{"old-0", "old-2"})
	require.NotContains(t, r.nodeNames(), "old-1")

	c.kubectl("delete machine --wait=false " + c.machineOf("old-2"))
	status := r.forUpgrade("hold-old-2").awaitCleanEnd(upgrade.PhaseSucceeded)
	stepRecordOf(t, status, "old-2", upgrade.StepMove)
	require.Empty(t, taskOf(status, "old-2").NewMachine, "the replacement is Cluster API's")
	c.requireSettledAt(3)
	require.Contains(t, r.nodeNames(), "old-0")
	require.NotContains(t, r.nodeNames(), "old-2")
}

var errConnectionLost = errors.New("the connection was lost")

// providerWith returns a provider for which outcomeOfWrite decides whether each write is sent, and whether it is
// answered.
func (c capiCluster) providerWith(outcomeOfWrite func() (sent, answered bool)) *capi.Provider {
	config := rest.CopyConfig(c.RESTConfig)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method == http.MethodGet {
				return next.RoundTrip(request)
			}
			sent, answered := outcomeOfWrite()
			if !sent {
				return nil, errConnectionLost
			}
			response, err := next.RoundTrip(request)
			if err == nil && !answered {
				return nil, errors.Join(errConnectionLost, response.Body.Close())
			}
			return response, err
		})
	})
	p, err := capi.New(capi.Settings{Namespace: c.namespace, Cluster: clusterapi.Name, AddTo: []string{clusterapi.Deployment}, Hook: true}, dynamic.NewForConfigOrDie(config))
	require.NoError(c.t, err)
	return p
}

func (c capiCluster) provider() *capi.Provider {
	return c.providerWith(func() (bool, bool) { return true, true })
}

// flakyProvider returns a provider that loses a quarter of its writes, and the answers to another quarter.
func (c capiCluster) flakyProvider() *capi.Provider {
	return c.providerWith(func() (bool, bool) { roll := rand.N(4); return roll > 0, roll > 1 })
}

// retryUntilDone repeats a call until it succeeds, as an activity does.
func (c capiCluster) retryUntilDone(call func(context.Context) error) {
	assert.Eventually(c.t, func() bool {
		err := call(c.ctx)
		assert.False(c.t, provider.IsRefusal(err), "%v", err)
		return err == nil
	}, waitTimeout, pollPeriod)
}

func machineNamed(node string) model.Machine {
	return model.Machine{Node: node, Zone: lab.Zone(0), ProviderID: clusterapi.ProviderID(node)}
}

func (c capiCluster) add(p *capi.Provider, key string) (node string) {
	c.retryUntilDone(func(ctx context.Context) (err error) {
		if node, err = p.Add(ctx, key, machineNamed("any")); err == nil && node == "" {
			return errors.New("it has no name yet")
		}
		return err
	})
	return node
}

func (c capiCluster) remove(p *capi.Provider, key, node string) {
	c.retryUntilDone(func(ctx context.Context) error { return p.Remove(ctx, key, machineNamed(node)) })
}

// endRuns resumes autoscaling for the runs, and releases every Machine that waits at the hook.
func (c capiCluster) endRuns(p *capi.Provider, runs ...string) {
	for _, run := range runs {
		c.retryUntilDone(func(ctx context.Context) error { return p.EndRun(ctx, run) })
	}
	hooks, err := p.ActiveHooks(c.ctx)
	require.NoError(c.t, err)
	for _, hook := range hooks {
		c.retryUntilDone(func(ctx context.Context) error { return p.Release(ctx, hook) })
	}
}

// removePartially begins the removal of a machine, and stops after the given number of writes.
func (c capiCluster) removePartially(writes int32, node string) {
	var made atomic.Int32
	p := c.providerWith(func() (bool, bool) { return made.Add(1) <= writes, true })
	c.retryUntilDone(func(ctx context.Context) error {
		if err := p.Remove(ctx, "run/remove", machineNamed(node)); !errors.Is(err, errConnectionLost) {
			return err
		}
		return nil
	})
}

// In each situation the older MachineSet has two Machines, of which Cluster API prefers to delete the first. A newer
// MachineSet has the third Machine.
func TestClusterAPIAddsAndRemovesExactlyTheNamedMachines(t *testing.T) {
	type situation func(c capiCluster, nodes []string) (started, destroyed []string)
	both := func(first, second func()) {
		var concurrent sync.WaitGroup
		concurrent.Go(first)
		second()
		concurrent.Wait()
	}
	situations := map[string]situation{
		"merely lowering the replicas removes another machine": func(c capiCluster, nodes []string) (_, destroyed []string) {
			c.kubectl("annotate machine " + c.machineOf(nodes[2]) + " cluster.x-k8s.io/delete-machine=")
			c.kubectl("scale machinedeployment brokers --replicas 2")
			c.eventually("a deletion", func(context.Context) bool { return strings.Contains(c.kubectl("get machines"), "Deleting") })
			return nil, nodes[:1]
		},
		"two runs add one each": func(c capiCluster, _ []string) (started, _ []string) {
			started = make([]string, 2)
			both(func() { started[0] = c.add(c.flakyProvider(), "run/key") }, func() { started[1] = c.add(c.flakyProvider(), "other/key") })
			assert.Equal(c.t, started[0], c.add(c.flakyProvider(), "run/key"))
			return started, nil
		},
		"two runs remove one each": func(c capiCluster, nodes []string) (_, destroyed []string) {
			c.kubectl("annotate machine " + c.machineOf(nodes[1]) + " " + clusterapi.Hook + "-")
			both(func() { c.remove(c.flakyProvider(), "run/key", nodes[1]) }, func() { c.remove(c.flakyProvider(), "other/key", nodes[2]) })
			return nil, nodes[1:]
		},
		"a machine never joins": func(c capiCluster, _ []string) (_, _ []string) {
			c.controllers.SetProvisioningError(c.namespace, "quota exceeded")
			c.eventually("a refusal", func(ctx context.Context) bool {
				_, err := c.provider().Add(ctx, "run/key", machineNamed("any"))
				return provider.IsRefusal(err)
			})
			return nil, nil
		},
		"somebody unpauses the MachineDeployment": func(c capiCluster, nodes []string) (_, destroyed []string) {
			c.removePartially(3, nodes[1])
			c.kubectl("annotate machinedeployment brokers cluster.x-k8s.io/paused-")
			c.remove(c.provider(), "run/remove", nodes[1])
			return nil, nodes[1:2]
		},
	}
	for writes := range int32(6) {
		situations[fmt.Sprintf("a run ends after %d writes of a removal", writes+1)] = func(c capiCluster, nodes []string) (_, destroyed []string) {
			c.removePartially(writes+1, nodes[2])
			if c.kubectl(`get machines -o jsonpath={.items[*].metadata.deletionTimestamp}`) == "" && c.machineOf(nodes[2]) != "" {
				return nil, nil
			}
			return nil, nodes[2:]
		}
	}

	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 1, Vendor: clusterapi.Vendor{}})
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
				c := own.deploy(controllers, namespace, nodes...)
				c.changeTemplate(lab.NewVersion)
				nodes = append(nodes, c.add(c.provider(), "earlier/key"))
				c.endRuns(c.provider(), "earlier")
				c.kubectl("annotate machine " + c.machineOf(nodes[0]) + " cluster.x-k8s.io/delete-machine=")

				started, destroyed := situations[name](c, nodes)
				c.endRuns(c.flakyProvider(), "run", "other")
				c.requireSettledAt(len(nodes) + len(started) - len(destroyed))
				assert.ElementsMatch(t, started, controllers.Changes(namespace).Started[1:])
				assert.ElementsMatch(t, destroyed, controllers.Changes(namespace).Destroyed)
			})
		})
	}
	running.Wait()
}
