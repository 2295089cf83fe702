package doctor

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
)

func line(c Check) string {
	return fmt.Sprintf("%s %s: %s → %s", c.Status, strings.TrimSpace(c.Name+" "+c.Subject), c.Message, c.Fix)
}

func TestASoundInstallationPassesAndSaysWhoAsked(t *testing.T) {
	report := newWorld(t).run()
	var names []string
	for _, check := range report.Checks {
		require.Equal(t, OK, check.Status, line(check))
		names = append(names, check.Name)
	}
	require.Equal(t, "configuration temporal namespace worker kubernetes permissions permissions permissions permissions permissions cluster provider gate leftovers", strings.Join(names, " "))
	require.Equal(t, account, report.User)
	require.False(t, report.Failed())
}

// Each fault lists a pattern for every check that is no longer ok, so the others must have run and passed.
func TestEachFaultIsNamedWithItsFix(t *testing.T) {
	forbidden := func(resource string) error {
		return apierrors.NewForbidden(corev1.Resource(resource), "x", errors.New("no role allows it"))
	}
	const (
		noNamespace, noWorker = "not-checked namespace: Temporal cannot", "not-checked worker: Temporal cannot"
		noPermissions         = "not-checked permissions: Kubernetes cannot"
		noCluster, noProvider = "not-checked cluster: Kubernetes cannot", "not-checked provider cloud: Kubernetes cannot"
		noLeftovers           = "not-checked leftovers: Kubernetes cannot"
	)
	for name, c := range map[string]struct {
		bend     func(*world)
		want     []string
		badInput bool
	}{
		"a bad configuration": {func(w *world) { w.ConfigErr = errors.New("unknown field") }, []string{
			"failed configuration: unknown field → .*DECANT_CONFIG", "not-checked cluster: the configuration", "not-checked provider: the configuration", "not-checked gate: the configuration",
		}, true},
		"a receiver": {bend: func(w *world) { w.Receivers = []string{"chat"} }, want: []string{"not-checked receiver chat: trying it would send"}},

		"bad Temporal settings": {func(w *world) { w.t.Setenv("TEMPORAL_TLS_CLIENT_KEY_DATA", "key") }, []string{"failed temporal: bad Temporal settings", noNamespace, noWorker}, true},
		"Temporal is down": {bend: func(w *world) { require.NoError(w.t, w.temporal.listener.Close()) },
			want: []string{"failed temporal 127.*connection refused.* → .*TEMPORAL_ADDRESS", noNamespace, noWorker}},
		"a key, and no TLS there": {bend: func(w *world) { w.t.Setenv("TEMPORAL_API_KEY", "sesame") },
			want: []string{"failed temporal .*does not speak TLS.* → .*TEMPORAL_TLS=false", noNamespace, noWorker}},
		"a key in the clear": {bend: func(w *world) {
			w.t.Setenv("TEMPORAL_API_KEY", "sesame")
			w.t.Setenv("TEMPORAL_TLS", "false")
		}, want: []string{"warning temporal .*reached with an API key, but .*without TLS → Unset"}},
		"no local server": {bend: func(w *world) { w.LocalErr = errors.New("no program") }, want: []string{"failed temporal: no program → .*installed", noNamespace, noWorker}},
		"no such namespace": {bend: func(w *world) { w.temporal.namespaceErr = serviceerror.NewNamespaceNotFound("default") },
			want: []string{"failed namespace default: Temporal has no namespace default → .*namespace create", noWorker}},
		"no rights in the namespace": {bend: func(w *world) {
			w.temporal.namespaceErr = serviceerror.NewPermissionDenied("Request unauthorized.", "")
		},
			want: []string{"failed namespace default: .*without credentials.* → Set TEMPORAL_API_KEY", noWorker}},
		"a deprecated namespace": {bend: func(w *world) { w.temporal.state = enumspb.NAMESPACE_STATE_DEPRECATED }, want: []string{"failed namespace default: its state is Deprecated", noWorker}},
		"a short retention": {bend: func(w *world) { w.temporal.retention = 72 * time.Hour },
			want: []string{"warning namespace default: .*72 h.*decant report.* → .*namespace update --namespace default --retention"}},
		"an untold retention":     {bend: func(w *world) { w.temporal.retention = 0 }, want: []string{"not-checked namespace default: .*does not tell"}},
		"a worker that has ended": {bend: func(w *world) { w.temporal.polled = time.Now().Add(-time.Hour) }, want: []string{"failed worker: none has polled.* → Start `decant worker`"}},
		"pollers that are not told": {bend: func(w *world) { w.temporal.queueErr = serviceerror.NewPermissionDenied("Request unauthorized.", "") },
			want: []string{"failed worker: Temporal refuses"}},

		"no kubeconfig": {bend: func(w *world) { w.Kube, w.KubeErr = nil, errors.New("found none") },
			want: []string{"failed kubernetes: found none → .*KUBECONFIG", noPermissions, noCluster, noProvider, noLeftovers}},
		"an expired token": {bend: func(w *world) { w.refuse("list", "nodes", apierrors.NewUnauthorized("")) },
			want: []string{"failed kubernetes api: it does not accept the credentials → Log in", noPermissions, noCluster, noProvider, noLeftovers}},
		"Kubernetes is down, and the cloud is not": {bend: func(w *world) {
			w.refuse("list", "nodes", errors.New("connection refused"))
			w.ProviderNeeds = nil
		}, want: []string{"failed kubernetes api: .*connection refused → .*kubectl get nodes", noPermissions, noCluster, noLeftovers}},
		"missing permissions": {bend: func(w *world) { w.denied = []string{"patch machines", "delete nodes", "delete persistentvolumeclaims"} },
			want: []string{"failed permissions upgrades: Decant may not patch machines in fleet, delete nodes, delete persistentvolumeclaims in streaming → Grant.*brokerNamespaces"}},
		"missing permissions that upgrades do without": {bend: func(w *world) { w.denied = []string{"create events", "create tokenreviews", "watch persistentvolumes"} }, want: []string{
			"warning permissions events: .*create events in default", "warning permissions api: .*create tokenreviews", "warning permissions failover: .*watch persistentvolumes",
		}},
		"permissions that cannot be asked about": {bend: func(w *world) {
			w.refuse("create", "selfsubjectaccessreviews", errors.New("no"))
			w.API, w.Guard = false, false
		}, want: []string{"failed permissions upgrades: cannot ask", "failed permissions events: cannot ask", "failed permissions dead nodes: cannot ask"}},
		"nodes that cannot be listed": {bend: func(w *world) {
			w.refuse("list", "nodes", forbidden("nodes"))
			w.denied, w.Guard = []string{"list nodes"}, false
		}, want: []string{"failed permissions upgrades: Decant may not list nodes", "failed cluster: cannot look for clusters", "not-checked leftovers: cannot look"}},
		"Secrets that are not needed": {bend: func(w *world) { w.denied = []string{"get secrets"} }},
		"Secrets that are": {bend: func(w *world) { w.denied, w.brokers.connectErr = []string{"get secrets"}, forbidden("secrets") },
			want: []string{"failed permissions upgrades: Decant may not get secrets in streaming", "failed cluster streaming/broker: cannot get into it: secrets.* → .*brokerNamespaces"}},

		"no cluster": {bend: func(w *world) { w.brokers.unlabelled = true }, want: []string{"warning cluster: none was found.* → .*selector"}},
		"a configured cluster without pods": {bend: func(w *world) {
			w.Clusters = []system.Settings{{Namespace: streaming, Name: "broker", System: "scripted"}, {Namespace: streaming, Name: "other", System: "scripted", Selector: "a=b"}}
		}, want: []string{"failed cluster streaming/other: .*no pod is its scripted broker → .*selector"}},
		"a wrong password": {bend: func(w *world) { w.brokers.observeErr = errors.New("401") }, want: []string{"failed cluster streaming/broker: cannot read .*401 → .*credentials"}},
		"one broker out of reach": {bend: func(w *world) { w.brokers.silent = map[string]error{"broker-1": errors.New("no route")} },
			want: []string{"failed cluster streaming/broker: .*pod broker-1: no route → .*reach them"}},
		"an unhealthy cluster": {bend: func(w *world) { w.brokers.state.Brokers[1].Alive = false },
			want: []string{"failed cluster streaming/broker: .*broker-1 is not a live member → Bring every member up"}},
		"a broker's node is gone": {bend: func(w *world) {
			require.NoError(w.t, w.api.CoreV1().Nodes().Delete(w.t.Context(), "old", metav1.DeleteOptions{}))
		},
			want: []string{"failed cluster streaming/broker: old: the node is not Ready.* → Bring it back"}},
		"a move under an upgrade": {bend: func(w *world) {
			w.brokers.state.Brokers[1].Leaving = true
			w.lock(enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING)
		}, want: []string{"warning cluster streaming/broker: .*being decommissioned → .*decant status pool-1"}},

		"a provider that refuses":   {bend: func(w *world) { w.cloud.err = provider.Refusef("AccessDenied") }, want: []string{"failed provider cloud: AccessDenied → Mend what it names.*providers.cloud"}},
		"a provider out of reach":   {bend: func(w *world) { w.cloud.err = errors.New("no route") }, want: []string{"failed provider cloud: no route → .*network.*providers.cloud"}},
		"a provider with doubts":    {bend: func(w *world) { w.cloud.doubts = []string{"No hook."} }, want: []string{"warning provider cloud: read the group; not tried: launching. No hook. → Unless"}},
		"a provider without a read": {bend: func(w *world) { w.Providers["cloud"] = struct{ provider.Provider }{&w.cloud} }, want: []string{"not-checked provider cloud"}},
		"a gate out of reach":       {bend: func(w *world) { w.alerts.err = errors.New("no route") }, want: []string{"failed gate alerts: cannot tell.*no route → .*gates.alerts"}},
		"a gate that is closed":     {bend: func(w *world) { w.alerts.firing = []string{"DiskFull"} }, want: []string{"warning gate alerts: alerts are firing: DiskFull"}},

		"a terminated upgrade":       {bend: func(w *world) { w.lock(enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED) }, want: []string{"failed leftovers pool-1: it has ended.* → `decant cleanup pool-1`"}},
		"another Temporal's upgrade": {bend: func(w *world) { w.lock(0) }, want: []string{"warning leftovers pool-1: .*does not know it → Make sure"}},
		"marks, and no Temporal": {bend: func(w *world) {
			w.lock(enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING)
			w.LocalErr = errors.New("no program")
		}, want: []string{"failed temporal", noNamespace, noWorker, "not-checked leftovers pool-1: .*cannot tell whether it still runs"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c.bend(w)
			report := w.run()
			var found []string
			for _, check := range report.Checks {
				require.NotContains(t, line(check), "sesame")
				require.Equal(t, check.Status == Failed || check.Status == Warning, check.Fix != "", line(check))
				if check.Status != OK {
					found = append(found, line(check))
				}
			}
			require.Len(t, found, len(c.want))
			for i, pattern := range c.want {
				require.Regexp(t, "^"+pattern, found[i])
			}
			require.Equal(t, strings.Contains("\n"+strings.Join(c.want, "\n"), "\nfailed"), report.Failed())
			require.Equal(t, c.badInput, report.BadInput)
		})
	}
}

func TestACheckThatHangsFailsAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging := &cloudScript{hang: make(chan struct{})}
		defer close(hanging.hang)
		checks := Setup{Providers: map[string]provider.Provider{"a": hanging, "b": &cloudScript{}}}.checkProviders(t.Context())
		require.Regexp(t, "^failed provider a: no answer within 40s", line(checks[0]))
		require.Equal(t, OK, checks[1].Status)
	})
}
