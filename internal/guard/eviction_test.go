package guard

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/upgrade"
)

var manualUpgrade = upgrade.Status{ID: "by-hand", Phase: upgrade.PhaseRunning}

func drainStatus(from string, awaited bool) upgrade.Status {
	return upgrade.Status{
		ID: "drain-" + from, Phase: upgrade.PhaseRunning, Request: upgrade.Request{Trigger: upgrade.TriggerDrain},
		Nodes: []upgrade.Task{{Name: from, Members: []string{"streaming/broker-0"}, Awaited: awaited}},
	}
}

// withEndedUpgrade gives old-0 an upgrade that ended some time ago, and a cordon of the given age.
func withEndedUpgrade(phase upgrade.Phase, abortedBy string, ago, cordonedAgo time.Duration) func(*fixture) {
	return func(f *fixture) {
		status := upgrade.Status{ID: "drain-old-0", Phase: phase, FinishedAt: time.Now().Add(-ago)}
		if phase == upgrade.PhaseAborted {
			status.Actions = []upgrade.Action{{Action: upgrade.SignalAbort, By: abortedBy}}
		}
		f.statuses[status.ID] = status
		f.node.Spec.Taints = []corev1.Taint{inventory.CordonTaint}
		f.node.Spec.Taints[0].TimeAdded = &metav1.Time{Time: time.Now().Add(-cordonedAgo)}
	}
}

func TestEvictionVerdicts(t *testing.T) {
	optOut := func(f *fixture) { f.set.Annotations = nil }
	uncordon := func(f *fixture) { f.node.Spec.Unschedulable = false }
	locked := func(f *fixture) { f.lock(manualUpgrade, kube.StageWorking) }
	expire := func(f *fixture) { f.set.Annotations[onDrainUntilAnnotation] = "2001-01-01T00:00:00Z" }
	terminating := func(f *fixture) { f.broker.DeletionTimestamp = new(metav1.Now()) }
	for name, c := range map[string]struct {
		arrange []func(*fixture)
		pod     string
		body    policyv1.Eviction
		code    int32 // zero if it is allowed
		message string
		starts  bool
	}{
		"the first eviction of a drain":                    {code: 429, message: "upgrade drain-old-0 has begun", starts: true},
		"a voter, which a drain may evict first":           {pod: "controller-0", code: 429, message: "has begun", starts: true},
		"a stateful pod that is not a member":              {pod: "postgres-0"},
		"a stateless pod":                                  {pod: "web-0"},
		"a pod that does not exist":                        {pod: "nobody-0"},
		"a cluster that has not opted in":                  {arrange: []func(*fixture){optOut}},
		"a rolling restart":                                {arrange: []func(*fixture){uncordon}},
		"an expired annotation":                            {arrange: []func(*fixture){expire}, message: "expired"},
		"a dry run":                                        {body: policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{"All"}}}, message: "would be refused"},
		"a pod that somebody has deleted":                  {arrange: []func(*fixture){terminating}},
		"a locked cluster, without a cordon or an opt-in":  {arrange: []func(*fixture){optOut, uncordon, locked}, code: 429, message: "upgrade by-hand is running"},
		"a locked cluster on a drained node":               {arrange: []func(*fixture){locked}, code: 429, message: "by-hand"},
		"a deleted pod of a locked cluster":                {arrange: []func(*fixture){locked, terminating}, code: 429, message: "by-hand"},
		"a voter of a locked cluster":                      {arrange: []func(*fixture){optOut, locked}, pod: "controller-0", code: 429, message: "by-hand"},
		"a broker with no StatefulSet":                     {arrange: []func(*fixture){locked, func(f *fixture) { f.broker.OwnerReferences[0].Kind = "KafkaCluster" }}, code: 429, message: "by-hand"},
		"a pod that is not a member of the locked cluster": {arrange: []func(*fixture){locked}, pod: "postgres-0"},
		"Decant's own eviction":                            {arrange: []func(*fixture){locked}, body: policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"decant/eviction": "true"}}}},
		"a pod on no node":                                 {arrange: []func(*fixture){locked, func(f *fixture) { f.broker.Spec.NodeName = "" }}},
		"a pod that is still starting":                     {arrange: []func(*fixture){locked, func(f *fixture) { f.broker.Status.Phase = corev1.PodPending }}, code: 429, message: "upgrade"},
		"a pod on a dead node":                             {arrange: []func(*fixture){locked, func(f *fixture) { f.node.Status.Conditions[0].Status = corev1.ConditionUnknown }}},
		"a lock that a terminated upgrade left behind": {
			arrange: []func(*fixture){func(f *fixture) { f.lock(upgrade.Status{ID: "dead", Phase: upgrade.PhaseFailed}, kube.StageWorking) }}, code: 429, message: "decant cleanup",
		},
		"a replacement pod, before the old node is handed over": {arrange: []func(*fixture){uncordon, func(f *fixture) { f.lock(drainStatus("old-9", false), kube.StageAdded) }}, code: 429, message: "drain-old-9"},
		"a replacement pod, after the old node is handed over":  {arrange: []func(*fixture){uncordon, func(f *fixture) { f.lock(drainStatus("old-9", true), kube.StageAdded) }}, code: 404, message: "has left old-9"},
		"a queued drain whose annotation has expired since": {
			arrange: []func(*fixture){expire, func(f *fixture) { f.statuses["drain-old-0"] = drainStatus("old-0", false) }}, code: 429, message: "drain-old-0 is running",
		},
		"a queued drain whose annotation has been removed since": {
			arrange: []func(*fixture){optOut, func(f *fixture) { f.statuses["drain-old-0"] = drainStatus("old-0", false) }}, code: 429, message: "drain-old-0 is running",
		},
		"a replacement whose own node is being drained": {arrange: []func(*fixture){optOut, func(f *fixture) { f.lock(drainStatus("old-9", true), kube.StageAdded) }}, code: 429},
		"a move that would delete another cluster's voter": {arrange: []func(*fixture){func(f *fixture) {
			other := newPod("other-0", "StatefulSet")
			other.Labels, other.Spec.NodeName = map[string]string{"cluster": "other"}, "elsewhere"
			f.otherObjects = append(f.otherObjects, other, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "postgres"}})
		}}, code: 429, message: "delete a disk of streaming/other"},
		"beside Drain Cleaner": {arrange: []func(*fixture){func(f *fixture) {
			f.broker.Labels["strimzi.io/kind"], f.broker.Labels["strimzi.io/cluster"], f.broker.Labels["strimzi.io/name"] = "Kafka", "events", "events-kafka"
			f.dryRunErr = &apierrors.StatusError{ErrStatus: metav1.Status{Code: 500, Message: `admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled by the Strimzi Cluster Operator`}}
		}}, code: 429, message: "Drain Cleaner"},
		"after a person's abort, under a taint that has no time": {arrange: []func(*fixture){
			withEndedUpgrade(upgrade.PhaseAborted, "sre", time.Hour, 0), uncordon,
			func(f *fixture) {
				f.node.Spec.Taints = []corev1.Taint{{Key: "upgrading", Effect: corev1.TaintEffectNoSchedule}}
			},
		}, code: 429, message: "was aborted during this drain"},
		"after a person's abort":             {arrange: []func(*fixture){withEndedUpgrade(upgrade.PhaseAborted, "sre", time.Hour, 2*time.Hour)}, code: 429, message: "was aborted during this drain"},
		"after an abort and a new cordon":    {arrange: []func(*fixture){withEndedUpgrade(upgrade.PhaseAborted, "sre", 20*time.Second, 10*time.Second)}, code: 429, starts: true},
		"after an uncordon and a new cordon": {arrange: []func(*fixture){withEndedUpgrade(upgrade.PhaseAborted, upgrade.ByUncordon, time.Second, time.Hour)}, code: 429, starts: true},
		"just after a failure":               {arrange: []func(*fixture){withEndedUpgrade(upgrade.PhaseFailed, "", time.Second, time.Hour)}, code: 429, message: "will be tried again"},
		"a while after a failure":            {arrange: []func(*fixture){withEndedUpgrade(upgrade.PhaseFailed, "", upgradeRetryDelay, time.Hour)}, code: 429, starts: true},
		"the locks may not be read":          {arrange: []func(*fixture){optOut, func(f *fixture) { f.forbidden = "configmaps" }}, code: 429, message: "configmaps is forbidden"},
		"Strimzi's opt-in may not be read": {arrange: []func(*fixture){optOut, func(f *fixture) {
			f.forbidden = "kafkas"
			maps.Copy(f.broker.Labels, map[string]string{strimzi.KindLabel: "Kafka", strimzi.ClusterLabel: "broker", "strimzi.io/name": "broker-kafka"})
		}}, code: 429, message: "kafkas is forbidden"},
		"Temporal is down":                                           {arrange: []func(*fixture){func(f *fixture) { f.temporalErr = errors.New("no Temporal") }}, code: 429, message: "no Temporal"},
		"Temporal is down during a move":                             {arrange: []func(*fixture){locked, func(f *fixture) { f.temporalErr = errors.New("no Temporal") }}, code: 429, message: "locked by upgrade by-hand"},
		"the cluster cannot report its voters":                       {arrange: []func(*fixture){func(f *fixture) { f.system.observeErr = errors.New("no answer") }}, pod: "controller-0", code: 429, message: "no answer"},
		"a cluster that has not opted in need not report its voters": {arrange: []func(*fixture){optOut, func(f *fixture) { f.system.observeErr = errors.New("no answer") }}, pod: "controller-0"},
		"the node cannot be read": {arrange: []func(*fixture){func(f *fixture) {
			f.prepare = func(api *fake.Clientset) {
				api.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("etcd is down") })
			}
		}}, code: 429, message: "etcd is down"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			for _, arrange := range c.arrange {
				arrange(f)
			}
			response := f.evict(cmp.Or(c.pod, "broker-0"), c.body, "30s")
			result := *cmp.Or(response.Result, &metav1.Status{})
			assert.Equal(t, c.code == 0, response.Allowed, result.Message)
			assert.Equal(t, c.code, result.Code)
			assert.Contains(t, result.Message+strings.Join(response.Warnings, ""), c.message)
			if !c.starts {
				assert.Empty(t, f.started)
				return
			}
			assert.Equal(t, []upgrade.Request{{Nodes: []string{"old-0"}, Disk: upgrade.DiskMove, Trigger: upgrade.TriggerDrain}}, f.started)
		})
	}
}

func TestTheEvictionThatEndsADrainWaitsUntilTheNodeIsHandedOver(t *testing.T) {
	f := newFixture(t)
	f.broker.Spec.NodeName = ""
	f.lock(drainStatus("old-0", false), kube.StageStopping)
	assert.EqualValues(t, http.StatusTooManyRequests, f.evict("broker-0", policyv1.Eviction{}, "50ms").Result.Code, "the drain must ask again")

	statusReads := 0
	f.onStatus = func() {
		if statusReads++; statusReads == 2 {
			f.statuses["drain-old-0"] = drainStatus("old-0", true)
		}
	}
	assert.True(t, f.evict("broker-0", policyv1.Eviction{}, "30s").Allowed)
	assert.Equal(t, 3, statusReads)
}

func TestADrainRequestThatKeepsDisksDropsTheMoveSettings(t *testing.T) {
	require.NoError(t, DrainRequest(upgrade.Request{Surge: "2"}, "old-0", upgrade.DiskKeep).Validate())
}

func TestABodyThatIsNotAnAdmissionReviewIsRejected(t *testing.T) {
	for _, body := range []string{"", "{}", "[", `{"request":{"name":"` + strings.Repeat("x", maxReviewBytes) + `"}}`} {
		recorder := httptest.NewRecorder()
		newFixture(t).newGuard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/evictions", strings.NewReader(body)))
		assert.Equal(t, http.StatusBadRequest, recorder.Code)
	}
}

func TestACallerWithoutTheSecretStartsNoUpgrade(t *testing.T) {
	review := `{"request": {"uid": "review", "namespace": "streaming", "name": "broker-0", "resource": {"resource": "pods"}, "subResource": "eviction", "object": {}}}`
	for path, starts := range map[string]int{"/evictions": 0, "/evictions/": 0, "/evictions/hus": 0, "/evictions/hush/": 0, "/evictions/hush": 1} {
		f, recorder := newFixture(t), httptest.NewRecorder()
		f.newGuard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(review)))
		require.Len(t, f.started, starts, path)
		require.Contains(t, recorder.Body.String(), `"allowed":false`, path)
		require.NotContains(t, recorder.Body.String(), "hush")
	}
}

func TestAnEvictionIsRefusedWhileTheBrokerPodIsOnNoNode(t *testing.T) {
	aborting := drainStatus("old-0", false)
	aborting.Aborting = true
	for message, status := range map[string]upgrade.Status{"decant cleanup drain-old-0": {ID: "drain-old-0", Phase: upgrade.PhaseFailed}, "drain-old-0": aborting} {
		f := newFixture(t)
		f.broker.Spec.NodeName = ""
		f.lock(status, kube.StageWorking)
		answer := f.evict("broker-0", policyv1.Eviction{}, "200ms")
		require.False(t, answer.Allowed)
		assert.Contains(t, answer.Result.Message, message)
	}
}
