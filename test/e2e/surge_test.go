package e2e

// These tests check that a surge broker starts, that clients reach it, and that what Decant adds for it is removed
// again.

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// declaredObjects returns what an installation's owner has declared in the brokers' namespace, by kind and name.
func (r *runner) declaredObjects() map[string]any {
	r.t.Helper()
	objects, all := map[string]any{}, metav1.ListOptions{}
	sets, err := r.Client.AppsV1().StatefulSets(lab.Namespace).List(r.t.Context(), all)
	require.NoError(r.t, err)
	for _, set := range sets.Items {
		objects["StatefulSet "+set.Name] = set.Spec
	}
	services, err := r.Client.CoreV1().Services(lab.Namespace).List(r.t.Context(), all)
	require.NoError(r.t, err)
	for _, service := range services.Items {
		objects["Service "+service.Name] = service.Spec
	}
	secrets, err := r.Client.CoreV1().Secrets(lab.Namespace).List(r.t.Context(), all)
	require.NoError(r.t, err)
	for _, secret := range secrets.Items {
		objects["Secret "+secret.Name] = secret.Data
	}
	configMaps, err := r.Client.CoreV1().ConfigMaps(lab.Namespace).List(r.t.Context(), all)
	require.NoError(r.t, err)
	for _, configMap := range configMaps.Items {
		objects["ConfigMap "+configMap.Name] = configMap.Data
	}
	return objects
}

func TestASurgeBrokersAddressAndServiceAreUndone(t *testing.T) {
	for name, end := range map[string]func(*runner){
		"at the end": func(r *runner) {
			r.Redpanda.ResumeMoves()
			r.awaitCleanEnd(upgrade.PhaseSucceeded)
		},
		"by an abort": func(r *runner) {
			r.decant(0, "abort", id)
			r.awaitStep(upgrade.StepRemoveSurge)
			r.Redpanda.ResumeMoves()
			r.awaitCleanEnd(upgrade.PhaseAborted)
		},
		"by a cleanup": func(r *runner) {
			r.terminate("old-0")
			cleanup := r.spawn(program, "cleanup", "--yes")
			cleanup.awaitOutput(upgrade.StepRemoveSurge.Label())
			r.Redpanda.ResumeMoves()
			require.Zero(r.t, cleanup.wait())
			assert.Empty(r.t, r.leftovers())
			r.requireCleanAudit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRedpandaRunner(t, lab.Options{Shape: lab.RedpandaLoadBalancer, SpareNodes: 1})
			before := r.declaredObjects()
			r.startWorker()
			r.startWithMovesPaused("--provider", "lab-reboot")
			during := r.declaredObjects()
			assert.Contains(t, during, "Service lb-redpanda-3")
			assert.NotEqual(t, before["Secret redpanda-configurator"], during["Secret redpanda-configurator"])

			end(r)
			assert.Equal(t, before, r.declaredObjects())
			assert.Positive(t, auditOf(t, r.Lab).Outside.Acked)
		})
	}
}

// terminate terminates the main upgrade, which skips its rollback, and waits until the node's workflow has ended too.
func (r *runner) terminate(node string) {
	r.t.Helper()
	r.shell("temporal workflow terminate --workflow-id " + id)
	r.eventually("the children to end", func(ctx context.Context) bool {
		described, err := r.temporal.DescribeWorkflow(ctx, id+".node."+node, "")
		return err == nil && described.RawResponse.GetWorkflowExecutionInfo().GetCloseTime() != nil
	})
}

func TestWhatASurgeBrokerLacksBlocksThePlan(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Shape: lab.RedpandaLoadBalancer, SpareNodes: 1})
	arguments := []string{"--nodes", "old-0", "--provider", "lab-reboot"}
	assert.Contains(t, strings.Join(r.plan(0, arguments...).Notes, "\n"), "gets Service lb-redpanda-3")

	r.shell("kubectl -n streaming annotate services --all external-dns.alpha.kubernetes.io/hostname-")
	blocker := blockerOf(t, r.plan(3, arguments...), upgrade.ReasonAddress)
	assert.Contains(t, blocker.String(), "redpanda-3."+lab.OutsideDomain)
	commands := strings.Split(blocker.Fix, "`")
	confirm := slices.IndexFunc(commands, func(command string) bool { return strings.Contains(command, "decant/reachable") })
	require.Positive(t, confirm, blocker.Fix)
	r.shell(commands[confirm])
	r.plan(0, arguments...)

	r.shell(`kubectl -n streaming patch secret redpanda-configurator -p '{"stringData": {"configurator.sh": "exec my-own --password=hunter2"}}'`)
	blocker = blockerOf(t, r.plan(3, arguments...), upgrade.ReasonAddress)
	assert.Contains(t, blocker.Message, "does not know the start-up script")
	assert.NotContains(t, blocker.String(), "hunter2")
}

// preferredAntiAffinity is a patch for the brokers' StatefulSet.
const preferredAntiAffinity = `{"spec": {"template": {"spec": {"affinity": {"podAntiAffinity": {
	"requiredDuringSchedulingIgnoredDuringExecution": null,
	"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": {
		"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app.kubernetes.io/name": "redpanda"}}}}]}}}}}}`

func TestBrokersWithPreferredAntiAffinityNeverShareAMachine(t *testing.T) {
	start := func(t *testing.T, spares int) *runner {
		r := newRedpandaRunner(t, lab.Options{SpareNodes: spares})
		r.shell("kubectl -n streaming patch statefulset broker -p '" + preferredAntiAffinity + "' && kubectl -n streaming rollout status statefulset broker")
		r.eventually("the restarted brokers' health reports", func(context.Context) bool {
			return r.spawn(program, append([]string{"plan"}, keepAll...)...).wait() == 0
		})
		return r
	}
	t.Run("with no spare node", func(t *testing.T) {
		blocker := blockerOf(t, start(t, 0).plan(3, "-l", "pool=old", "--provider", "lab-reboot"), upgrade.ReasonNowhereToSchedule)
		assert.Contains(t, blocker.Message, "1 more machine")
	})
	// While a broker's machine reboots, its new pod has only the other brokers' machines to choose from.
	t.Run("with one spare node", func(t *testing.T) {
		r := start(t, 1)
		r.startWorker()
		r.start("-l", "pool=old", "--provider", "lab-reboot")
		r.awaitCleanEnd(upgrade.PhaseSucceeded)
	})
}
