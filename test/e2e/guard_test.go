package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/upgrade"
)

const triggeredConfig = "triggered: {settle: 500ms}"

// guardAddress returns an address on a loopback IP that the test has reserved. No other test can then take the port
// while the lab starts.
func guardAddress(t *testing.T) string {
	network, err := loopback.Reserve()
	require.NoError(t, err)
	t.Cleanup(network.Release)
	return net.JoinHostPort(network.Host(), "18443")
}

func (r *runner) optIn(mode string, lasting time.Duration) {
	r.t.Helper()
	r.shell(fmt.Sprintf("kubectl -n streaming annotate --overwrite statefulset broker decant/on-drain=%s decant/on-drain-until=%s", mode, time.Now().Add(lasting).UTC().Format(time.RFC3339)))
}

func (r *runner) kubectlDrain(node string) *process {
	return r.spawn(r.Tool("kubectl"), "drain", node, "--ignore-daemonsets", "--delete-emptydir-data")
}

func (r *runner) evict(pod string, dryRun ...string) error {
	return r.Client.CoreV1().RESTClient().Post().Namespace(lab.Namespace).Resource("pods").Name(pod).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun}}).Do(r.t.Context()).Error()
}

func (r *runner) requireRefused(pod, naming string) {
	r.t.Helper()
	err := r.evict(pod)
	require.True(r.t, apierrors.IsTooManyRequests(err), "the eviction of %s: %v", pod, err)
	require.ErrorContains(r.t, err, naming)
}

func (r *runner) awaitReplacedAndReady(pod string, other *corev1.Pod) {
	r.t.Helper()
	r.eventually(pod+" to be replaced and counted by its PDB", func(ctx context.Context) bool {
		return r.podWasRecreated(ctx, pod, other.UID) && r.pod(pod).Status.Phase == corev1.PodRunning &&
			r.shell(`kubectl -n streaming get pdb -o jsonpath='{.items[0].status.disruptionsAllowed}'`) == "1"
	})
}

// uncordonOnceHandedOver waits for the handover before it uncordons the node. The guard can delay the end of a drain
// for only a few seconds, and an uncordon before the handover aborts the upgrade.
func (r *runner) uncordonOnceHandedOver(node string) {
	r.t.Helper()
	r.await(node+" to be handed over", func(status upgrade.Status) bool { return taskOf(status, node).HandedOver() })
	r.shell("kubectl uncordon " + node)
}

// notificationReceiver collects the signed notifications that it receives.
type notificationReceiver struct {
	mutex  sync.Mutex
	events []upgrade.Event
}

func (i *notificationReceiver) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var body struct{ Event upgrade.Event }
	if json.NewDecoder(r.Body).Decode(&body) == nil && r.Header.Get("webhook-signature") != "" {
		i.mutex.Lock()
		defer i.mutex.Unlock()
		i.events = append(i.events, body.Event)
	}
}

func (i *notificationReceiver) has(id string, kinds ...upgrade.EventKind) bool {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return !slices.ContainsFunc(kinds, func(kind upgrade.EventKind) bool {
		return !slices.ContainsFunc(i.events, func(e upgrade.Event) bool { return e.Upgrade == id && e.Kind == kind })
	})
}

// withNotifications returns a runner that sends notifications to two receivers: the one that it returns, and one that
// never answers.
func (r *runner) withNotifications() (*runner, *notificationReceiver) {
	received := &notificationReceiver{}
	good := httptest.NewServer(received)
	hung := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-r.t.Context().Done() }))
	r.t.Cleanup(good.Close)
	r.t.Cleanup(hung.Close)
	secret := r.tempFile("whsec_c2l4dGVlbiBieXRlcyBhbmQgc29tZSBtb3Jl")
	return r.withConfig(fmt.Sprintf("notifications: {good: {url: %s, secretFile: %[3]s}, hung: {url: %[2]s, secretFile: %[3]s, events: [started]}}", good.URL, hung.URL, secret)), received
}

func (r *runner) awaitEvents(received *notificationReceiver, kinds ...upgrade.EventKind) {
	r.t.Helper()
	r.eventually(fmt.Sprint("the notifications ", kinds), func(context.Context) bool { return received.has(r.upgradeID, kinds...) })
}

func TestTheGuardStartsAnUpgradeOnlyForADrainOfAClusterThatOptedIn(t *testing.T) {
	address := guardAddress(t)
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, SpareNodes: 2, Guard: address})
	r, received := r.withConfig(triggeredConfig + "\nestimates: {copyRate: 1B}").withNotifications()
	r.startWorker("--guard", address)
	restart := func(why string) {
		t.Helper()
		pod := r.pod("broker-0")
		require.NoError(t, r.evict(pod.Name), why)
		r.shell("kubectl uncordon old-0")
		r.awaitReplacedAndReady(pod.Name, pod)
	}

	r.shell("kubectl cordon old-0")
	restart("the cluster has not opted in")
	r.optIn("move", time.Hour)
	restart("nobody has cordoned the node")
	r.shell("kubectl cordon old-0")
	require.NoError(t, r.evict("broker-0", metav1.DryRunAll))
	r.optIn("mvoe", time.Hour)
	r.requireRefused("broker-0", `"mvoe"`)
	r.optIn("move", -time.Second)
	restart("the annotation has expired")
	require.Zero(t, r.workflowCount())

	// The first drain is a cloud's, whose time limit is too short for the move. The second drain queues behind it.
	r.optIn("move", time.Hour)
	r.Redpanda.PauseMoves()
	disk := r.diskUID("broker-0")
	r.shell("kubectl label node old-0 eks.amazonaws.com/nodegroup=old && kubectl cordon old-0")
	r.requireRefused("broker-0", "upgrade drain-old-0 has begun")
	first := r.forUpgrade("drain-old-0")
	first.awaitMove()
	r.requireRefused("broker-0", "ALARM: emptying old-0 takes about")
	r.requireRefused("broker-2", "replicas and")
	r.shell("kubectl taint node old-1 upgrading=now:NoSchedule")
	r.requireRefused("broker-1", "drain-old-1")
	second := r.forUpgrade("drain-old-1")
	second.awaitBlocker(upgrade.ReasonInProgress, "drain-old-0")
	r.requireRefused("broker-1", "queued behind upgrade drain-old-0")
	assert.Equal(t, "old-1", r.killPod("broker-1").Spec.NodeName, "the pod tolerates the taint while its upgrade is queued")

	r.shell("kubectl uncordon old-0")
	status := first.awaitPhase(upgrade.PhaseAborted)
	assert.Equal(t, upgrade.AbortRolledBack, status.Abort)
	assert.Contains(t, r.decant(0, "status", "drain-old-0").stdout.String(), "Aborted by an uncordon")
	assert.Equal(t, disk, r.diskUID("broker-0"))
	first.awaitEvents(received, upgrade.EventStarted, upgrade.EventAlarm, upgrade.EventEnded)
	first.replayHistories()

	// The replacement runs elsewhere by the time that the drain asks again.
	r.Redpanda.ResumeMoves()
	second.awaitHandover("old-1")
	r.eventually("the replacement to run", func(context.Context) bool { return r.pod("broker-1").Status.Phase == corev1.PodRunning })
	replacement := r.pod("broker-1").UID
	assert.True(t, apierrors.IsNotFound(r.evict("broker-1")))
	r.shell("kubectl taint node old-1 upgrading-")
	status = second.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, replacement, r.pod("broker-1").UID)
	assert.Equal(t, upgrade.ByUncordon, status.Actions[len(status.Actions)-1].By)
	second.awaitEvents(received, upgrade.EventStarted, upgrade.EventBlocked, upgrade.EventMachineReady, upgrade.EventEnded)

	// An upgrade that a person started is guarded too, with no annotation, and its own evictions pass.
	r.shell("kubectl -n streaming annotate statefulset broker decant/on-drain-")
	r.start("--nodes", "old-2,old-3", "--disk", "keep", "--provider", "lab-reboot", "--canary", "1")
	r.awaitPhase(upgrade.PhaseAwaitingApproval)
	r.requireRefused("broker-3", "upgrade test is awaiting-approval")
	r.awaitEvents(received, upgrade.EventAwaitingApproval)
	r.decant(0, "abort", id)
	r.awaitCleanEnd(upgrade.PhaseAborted)
}
