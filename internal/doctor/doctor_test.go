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

func describe(c Check) string {
	return fmt.Sprintf("%s %s: %s → %s", c.Status, strings.TrimSpace(c.Name+" "+c.Subject), c.Message, c.Fix)
}

func TestAHealthyInstallationPassesAndNamesTheUser(t *testing.T) {
	report := newFixture(t).run()
	var names []string
	for _, check := range report.Checks {
		require.Equal(t, OK, check.Status, describe(check))
		names = append(names, check.Name)
	}
	require.Equal(t, "configuration temporal namespace worker kubernetes permissions permissions permissions permissions permissions cluster provider gate leftovers", strings.Join(names, " "))
	require.Equal(t, account, report.User)
	require.False(t, report.Failed())
}

// Each case lists a pattern for every check that is no longer ok, so all the other checks must have run and passed.
func TestEachFaultIsNamedWithItsFix(t *testing.T) {
	forbidden := func(resource string) error {
		return apierrors.NewForbidden(corev1.Resource(resource), "x", errors.New("no role allows it"))
	}
	const (
		noNamespace, noWorker = "not-checked namespace: skipped, because an earlier Temporal", "not-checked worker: skipped, because an earlier Temporal"
		noPermissions         = "not-checked permissions: skipped, because the Kubernetes"
		noCluster, noProvider = "not-checked cluster: skipped, because the Kubernetes", "not-checked provider cloud: skipped, because the Kubernetes"
		noLeftovers           = "not-checked leftovers: skipped, because the Kubernetes"
	)
	for name, c := range map[string]struct {
		arrange  func(*fixture)
		want     []string
		badInput bool
	}{
		"a bad configuration": {func(f *fixture) { f.ConfigErr = errors.New("unknown field") }, []string{
			"failed configuration: unknown field → .*DECANT_CONFIG", "not-checked cluster: .*the configuration", "not-checked provider: .*the configuration", "not-checked gate: .*the configuration",
		}, true},
		"a receiver": {arrange: func(f *fixture) { f.Receivers = []string{"chat"} }, want: []string{"not-checked receiver chat: testing the receiver would send"}},

		"bad Temporal settings": {func(f *fixture) { f.t.Setenv("TEMPORAL_TLS_CLIENT_KEY_DATA", "key") }, []string{"failed temporal: bad Temporal settings", noNamespace, noWorker}, true},
		"Temporal is down": {arrange: func(f *fixture) { require.NoError(f.t, f.temporal.listener.Close()) },
			want: []string{"failed temporal 127.*connection refused.* → .*TEMPORAL_ADDRESS", noNamespace, noWorker}},
		"a key, and no TLS there": {arrange: func(f *fixture) { f.t.Setenv("TEMPORAL_API_KEY", "sesame") },
			want: []string{"failed temporal .*does not speak TLS.* → .*TEMPORAL_TLS=false", noNamespace, noWorker}},
		"a key sent without TLS": {arrange: func(f *fixture) {
			f.t.Setenv("TEMPORAL_API_KEY", "sesame")
			f.t.Setenv("TEMPORAL_TLS", "false")
		}, want: []string{"warning temporal .*reached with an API key, but .*without TLS → Unset"}},
		"no local server": {arrange: func(f *fixture) { f.LocalErr = errors.New("no program") }, want: []string{"failed temporal: no program → .*installed", noNamespace, noWorker}},
		"no such namespace": {arrange: func(f *fixture) { f.temporal.namespaceErr = serviceerror.NewNamespaceNotFound("default") },
			want: []string{"failed namespace default: Temporal has no namespace default → .*namespace create", noWorker}},
		"no rights in the namespace": {arrange: func(f *fixture) {
			f.temporal.namespaceErr = serviceerror.NewPermissionDenied("Request unauthorized.", "")
		},
			want: []string{"failed namespace default: .*without credentials.* → Set TEMPORAL_API_KEY", noWorker}},
		"a deprecated namespace": {arrange: func(f *fixture) { f.temporal.state = enumspb.NAMESPACE_STATE_DEPRECATED }, want: []string{"failed namespace default: the namespace is Deprecated", noWorker}},
		"a short retention": {arrange: func(f *fixture) { f.temporal.retention = 72 * time.Hour },
			want: []string{"warning namespace default: .*72 h.*decant report.* → .*namespace update --namespace default --retention"}},
		"an unreported retention": {arrange: func(f *fixture) { f.temporal.retention = 0 }, want: []string{"not-checked namespace default: .*does not report"}},
		"a worker that has ended": {arrange: func(f *fixture) { f.temporal.polled = time.Now().Add(-time.Hour) }, want: []string{"failed worker: no worker has polled.* → Start `decant worker`"}},
		"pollers that cannot be listed": {arrange: func(f *fixture) { f.temporal.queueErr = serviceerror.NewPermissionDenied("Request unauthorized.", "") },
			want: []string{"failed worker: Temporal refuses"}},

		"no kubeconfig": {arrange: func(f *fixture) { f.Kube, f.KubeErr = nil, errors.New("found none") },
			want: []string{"failed kubernetes: found none → .*KUBECONFIG", noPermissions, noCluster, noProvider, noLeftovers}},
		"an expired token": {arrange: func(f *fixture) { f.refuse("list", "nodes", apierrors.NewUnauthorized("")) },
			want: []string{"failed kubernetes api: the API server rejects the credentials → Log in", noPermissions, noCluster, noProvider, noLeftovers}},
		"Kubernetes is down, and the cloud is not": {arrange: func(f *fixture) {
			f.refuse("list", "nodes", errors.New("connection refused"))
			f.ProviderNeeds = nil
		}, want: []string{"failed kubernetes api: .*connection refused → .*kubectl get nodes", noPermissions, noCluster, noLeftovers}},
		"missing permissions": {arrange: func(f *fixture) {
			f.denied = []string{"patch machines", "delete nodes", "delete persistentvolumeclaims"}
		},
			want: []string{"failed permissions upgrades: Decant lacks permission to patch machines in fleet, delete nodes, delete persistentvolumeclaims in streaming → Grant.*brokerNamespaces"}},
		"missing permissions that upgrades do without": {arrange: func(f *fixture) {
			f.denied = []string{"create events", "create tokenreviews", "watch persistentvolumes"}
		}, want: []string{
			"warning permissions events: .*create events in default", "warning permissions api: .*create tokenreviews", "warning permissions failover: .*watch persistentvolumes",
		}},
		"permissions that cannot be asked about": {arrange: func(f *fixture) {
			f.refuse("create", "selfsubjectaccessreviews", errors.New("no"))
			f.HasAPI, f.HasGuard = false, false
		}, want: []string{"failed permissions upgrades: cannot ask", "failed permissions events: cannot ask", "failed permissions dead nodes: cannot ask"}},
		"nodes that cannot be listed": {arrange: func(f *fixture) {
			f.refuse("list", "nodes", forbidden("nodes"))
			f.denied, f.HasGuard = []string{"list nodes"}, false
		}, want: []string{"failed permissions upgrades: Decant lacks permission to list nodes", "failed cluster: cannot look for clusters", "not-checked leftovers: cannot look"}},
		"Secrets that are not needed": {arrange: func(f *fixture) { f.denied = []string{"get secrets"} }},
		"Secrets that are needed": {arrange: func(f *fixture) { f.denied, f.brokers.connectErr = []string{"get secrets"}, forbidden("secrets") },
			want: []string{"failed permissions upgrades: Decant lacks permission to get secrets in streaming", "failed cluster streaming/broker: cannot connect to the cluster: secrets.* → .*brokerNamespaces"}},

		"no cluster": {arrange: func(f *fixture) { f.brokers.unlabelled = true }, want: []string{"warning cluster: no broker cluster was found.* → .*selector"}},
		"a configured cluster without pods": {arrange: func(f *fixture) {
			f.Clusters = []system.Settings{{Namespace: streaming, Name: "broker", System: "scripted"}, {Namespace: streaming, Name: "other", System: "scripted", Selector: "a=b"}}
		}, want: []string{"failed cluster streaming/other: .*no scripted broker pod matches it → .*selector"}},
		"a wrong password": {arrange: func(f *fixture) { f.brokers.observeErr = errors.New("401") }, want: []string{"failed cluster streaming/broker: cannot read .*401 → .*credentials"}},
		"one broker out of reach": {arrange: func(f *fixture) { f.brokers.identifyErrs = map[string]error{"broker-1": errors.New("no route")} },
			want: []string{"failed cluster streaming/broker: .*pod broker-1: no route → .*reach them"}},
		"an unhealthy cluster": {arrange: func(f *fixture) { f.brokers.state.Brokers[1].Alive = false },
			want: []string{"failed cluster streaming/broker: .*broker-1 is not a live member → Get every broker and voter running"}},
		"a broker's node is gone": {arrange: func(f *fixture) {
			require.NoError(f.t, f.api.CoreV1().Nodes().Delete(f.t.Context(), "old", metav1.DeleteOptions{}))
		},
			want: []string{"failed cluster streaming/broker: old: the node is not Ready.* → Bring the node back"}},
		"a move under an upgrade": {arrange: func(f *fixture) {
			f.brokers.state.Brokers[1].Leaving = true
			f.lock(enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING)
		}, want: []string{"warning cluster streaming/broker: .*being decommissioned → .*decant status pool-1"}},

		"a provider that refuses":   {arrange: func(f *fixture) { f.cloud.err = provider.Refusef("AccessDenied") }, want: []string{"failed provider cloud: AccessDenied → The provider refused.*providers.cloud"}},
		"a provider out of reach":   {arrange: func(f *fixture) { f.cloud.err = errors.New("no route") }, want: []string{"failed provider cloud: no route → .*network.*providers.cloud"}},
		"a provider with warnings":  {arrange: func(f *fixture) { f.cloud.warnings = []string{"No hook."} }, want: []string{"warning provider cloud: read the group; not tried: launching. No hook. → If that is not intended"}},
		"a provider without a read": {arrange: func(f *fixture) { f.Providers["cloud"] = struct{ provider.Provider }{&f.cloud} }, want: []string{"not-checked provider cloud"}},
		"a gate out of reach":       {arrange: func(f *fixture) { f.alerts.err = errors.New("no route") }, want: []string{"failed gate alerts: cannot tell.*no route → .*gates.alerts"}},
		"a gate that is closed":     {arrange: func(f *fixture) { f.alerts.firing = []string{"DiskFull"} }, want: []string{"warning gate alerts: alerts are firing: DiskFull"}},

		"a terminated upgrade":       {arrange: func(f *fixture) { f.lock(enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED) }, want: []string{"failed leftovers pool-1: the upgrade has ended.* → Run `decant cleanup pool-1`"}},
		"another Temporal's upgrade": {arrange: func(f *fixture) { f.lock(0) }, want: []string{"warning leftovers pool-1: .*does not know it → First make sure"}},
		"a lock, and no Temporal": {arrange: func(f *fixture) {
			f.lock(enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING)
			f.LocalErr = errors.New("no program")
		}, want: []string{"failed temporal", noNamespace, noWorker, "not-checked leftovers pool-1: .*cannot tell whether it is still running"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.arrange(f)
			report := f.run()
			var found []string
			for _, check := range report.Checks {
				require.NotContains(t, describe(check), "sesame")
				require.Equal(t, check.Status == Failed || check.Status == Warning, check.Fix != "", describe(check))
				if check.Status != OK {
					found = append(found, describe(check))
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

func TestACheckThatHangsFailsWithoutDelayingTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging := &fakeProvider{hang: make(chan struct{})}
		defer close(hanging.hang)
		checks := Setup{Providers: map[string]provider.Provider{"a": hanging, "b": &fakeProvider{}}}.checkProviders(t.Context())
		require.Regexp(t, "^failed provider a: no answer within 40s", describe(checks[0]))
		require.Equal(t, OK, checks[1].Status)
	})
}
