package guard

import (
	"cmp"
	"errors"
	"github.com/decant/decant/internal/workload/strimzi"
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
	"github.com/decant/decant/upgrade"
)

var byHand = upgrade.Status{ID: "by-hand", Phase: upgrade.PhaseRunning}

func draining(from string, awaited bool) upgrade.Status {
	return upgrade.Status{
		ID: "drain-" + from, Phase: upgrade.PhaseRunning, Request: upgrade.Request{Trigger: upgrade.TriggerDrain},
		Nodes: []upgrade.Task{{Name: from, Members: []string{"streaming/broker-0"}, Awaited: awaited}},
	}
}

// ended is the node's last upgrade, under a cordon of the given age.
func ended(phase upgrade.Phase, abortedBy string, ago, cordonedAgo time.Duration) func(*world) {
	return func(w *world) {
		status := upgrade.Status{ID: "drain-old-0", Phase: phase, FinishedAt: time.Now().Add(-ago)}
		if phase == upgrade.PhaseAborted {
			status.Actions = []upgrade.Action{{Action: upgrade.SignalAbort, By: abortedBy}}
		}
		w.statuses[status.ID] = status
		w.node.Spec.Taints = []corev1.Taint{inventory.CordonTaint}
		w.node.Spec.Taints[0].TimeAdded = &metav1.Time{Time: time.Now().Add(-cordonedAgo)}
	}
}

func TestEvictions(t *testing.T) {
	optOut := func(w *world) { w.set.Annotations = nil }
	open := func(w *world) { w.node.Spec.Unschedulable = false }
	held := func(w *world) { w.hold(byHand, kube.StageWorking) }
	expire := func(w *world) { w.set.Annotations[OnDrainUntil] = "2001-01-01T00:00:00Z" }
	terminating := func(w *world) { w.broker.DeletionTimestamp = new(metav1.Now()) }
	for name, c := range map[string]struct {
		bend   []func(*world)
		pod    string
		body   policyv1.Eviction
		code   int32 // zero if it is allowed
		says   string
		starts bool
	}{
		"the first of a drain":               {code: 429, says: "upgrade drain-old-0 has begun", starts: true},
		"a voter's, which may come first":    {pod: "controller-0", code: 429, says: "has begun", starts: true},
		"a stateful stranger's":              {pod: "postgres-0"},
		"a plain pod's":                      {pod: "web-0"},
		"a pod that does not exist":          {pod: "nobody-0"},
		"a cluster that has not opted in":    {bend: []func(*world){optOut}},
		"a rolling restart":                  {bend: []func(*world){open}},
		"an expired annotation":              {bend: []func(*world){expire}, says: "expired"},
		"a dry run":                          {body: policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{DryRun: []string{"All"}}}, says: "would be held"},
		"a pod that somebody has deleted":    {bend: []func(*world){terminating}},
		"under upgrade, whoever cordoned":    {bend: []func(*world){optOut, open, held}, code: 429, says: "upgrade by-hand is running"},
		"under upgrade, and drained as well": {bend: []func(*world){held}, code: 429, says: "by-hand"},
		"under upgrade, and deleted":         {bend: []func(*world){held, terminating}, code: 429, says: "by-hand"},
		"a voter under upgrade":              {bend: []func(*world){optOut, held}, pod: "controller-0", code: 429, says: "by-hand"},
		"a broker with no StatefulSet":       {bend: []func(*world){held, func(w *world) { w.broker.OwnerReferences[0].Kind = "KafkaCluster" }}, code: 429, says: "by-hand"},
		"a stranger beside an upgrade":       {bend: []func(*world){held}, pod: "postgres-0"},
		"Decant's own":                       {bend: []func(*world){held}, body: policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"decant/eviction": "true"}}}},
		"a pod on no node":                   {bend: []func(*world){held, func(w *world) { w.broker.Spec.NodeName = "" }}},
		"a pod that is still starting":       {bend: []func(*world){held, func(w *world) { w.broker.Status.Phase = corev1.PodPending }}, code: 429, says: "upgrade"},
		"a pod on a dead node":               {bend: []func(*world){held, func(w *world) { w.node.Status.Conditions[0].Status = corev1.ConditionUnknown }}},
		"under a terminated upgrade": {
			bend: []func(*world){func(w *world) { w.hold(upgrade.Status{ID: "dead", Phase: upgrade.PhaseFailed}, kube.StageWorking) }}, code: 429, says: "decant cleanup",
		},
		"a replacement, before the old node is safe": {bend: []func(*world){open, func(w *world) { w.hold(draining("old-9", false), kube.StageAdded) }}, code: 429, says: "drain-old-9"},
		"a replacement, afterwards":                  {bend: []func(*world){open, func(w *world) { w.hold(draining("old-9", true), kube.StageAdded) }}, code: 404, says: "has left old-9"},
		"a queued drain whose annotation has expired since": {
			bend: []func(*world){expire, func(w *world) { w.statuses["drain-old-0"] = draining("old-0", false) }}, code: 429, says: "drain-old-0 is running",
		},
		"a queued drain whose annotation has been removed since": {
			bend: []func(*world){optOut, func(w *world) { w.statuses["drain-old-0"] = draining("old-0", false) }}, code: 429, says: "drain-old-0 is running",
		},
		"a replacement whose own node is being drained": {bend: []func(*world){optOut, func(w *world) { w.hold(draining("old-9", true), kube.StageAdded) }}, code: 429},
		"a move that would delete another cluster's voter": {bend: []func(*world){func(w *world) {
			other := pod("other-0", "StatefulSet")
			other.Labels, other.Spec.NodeName = map[string]string{"cluster": "other"}, "elsewhere"
			w.others = append(w.others, other, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "postgres"}})
		}}, code: 429, says: "delete a disk of streaming/other"},
		"beside Drain Cleaner": {bend: []func(*world){func(w *world) {
			w.broker.Labels["strimzi.io/kind"], w.broker.Labels["strimzi.io/cluster"], w.broker.Labels["strimzi.io/name"] = "Kafka", "events", "events-kafka"
			w.trial = &apierrors.StatusError{ErrStatus: metav1.Status{Code: 500, Message: `admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled by the Strimzi Cluster Operator`}}
		}}, code: 429, says: "Drain Cleaner"},
		"after a person's abort, under a taint that has no time": {bend: []func(*world){
			ended(upgrade.PhaseAborted, "sre", time.Hour, 0), open,
			func(w *world) {
				w.node.Spec.Taints = []corev1.Taint{{Key: "upgrading", Effect: corev1.TaintEffectNoSchedule}}
			},
		}, code: 429, says: "was aborted during this drain"},
		"after a person's abort":          {bend: []func(*world){ended(upgrade.PhaseAborted, "sre", time.Hour, 2*time.Hour)}, code: 429, says: "was aborted during this drain"},
		"after an abort and a new cordon": {bend: []func(*world){ended(upgrade.PhaseAborted, "sre", 20*time.Second, 10*time.Second)}, code: 429, starts: true},
		"after an uncordon and a new one": {bend: []func(*world){ended(upgrade.PhaseAborted, upgrade.ByUncordon, time.Second, time.Hour)}, code: 429, starts: true},
		"just after a failure":            {bend: []func(*world){ended(upgrade.PhaseFailed, "", time.Second, time.Hour)}, code: 429, says: "is tried again"},
		"a while after a failure":         {bend: []func(*world){ended(upgrade.PhaseFailed, "", coolDown, time.Hour)}, code: 429, starts: true},
		"the locks may not be read":       {bend: []func(*world){optOut, func(w *world) { w.forbidden = "configmaps" }}, code: 429, says: "configmaps is forbidden"},
		"Strimzi's opt-in may not be read": {bend: []func(*world){optOut, func(w *world) {
			w.forbidden = "kafkas"
			maps.Copy(w.broker.Labels, map[string]string{strimzi.KindLabel: "Kafka", strimzi.ClusterLabel: "broker", "strimzi.io/name": "broker-kafka"})
		}}, code: 429, says: "kafkas is forbidden"},
		"Temporal is down":                   {bend: []func(*world){func(w *world) { w.outage = errors.New("no Temporal") }}, code: 429, says: "no Temporal"},
		"Temporal is down during a move":     {bend: []func(*world){held, func(w *world) { w.outage = errors.New("no Temporal") }}, code: 429, says: "held by upgrade by-hand"},
		"the cluster cannot name a voter":    {bend: []func(*world){func(w *world) { w.system.outage = errors.New("no answer") }}, pod: "controller-0", code: 429, says: "no answer"},
		"nor need one that has not opted in": {bend: []func(*world){optOut, func(w *world) { w.system.outage = errors.New("no answer") }}, pod: "controller-0"},
		"the node cannot be read": {bend: []func(*world){func(w *world) {
			w.prepare = func(api *fake.Clientset) {
				api.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("etcd is away") })
			}
		}}, code: 429, says: "etcd is away"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for _, bend := range c.bend {
				bend(w)
			}
			response := w.evict(cmp.Or(c.pod, "broker-0"), c.body, "30s")
			result := *cmp.Or(response.Result, &metav1.Status{})
			assert.Equal(t, c.code == 0, response.Allowed, result.Message)
			assert.Equal(t, c.code, result.Code)
			assert.Contains(t, result.Message+strings.Join(response.Warnings, ""), c.says)
			if !c.starts {
				assert.Empty(t, w.started)
				return
			}
			assert.Equal(t, []upgrade.Request{{Nodes: []string{"old-0"}, Disk: upgrade.DiskMove, Trigger: upgrade.TriggerDrain}}, w.started)
		})
	}
}

func TestTheEvictionThatEndsADrainWaitsForTheProof(t *testing.T) {
	w := newWorld(t)
	w.broker.Spec.NodeName = ""
	w.hold(draining("old-0", false), kube.StageStopping)
	assert.EqualValues(t, http.StatusTooManyRequests, w.evict("broker-0", policyv1.Eviction{}, "50ms").Result.Code, "the drain must ask again")

	readings := 0
	w.onStatus = func() {
		if readings++; readings == 2 {
			w.statuses["drain-old-0"] = draining("old-0", true)
		}
	}
	assert.True(t, w.evict("broker-0", policyv1.Eviction{}, "30s").Allowed)
	assert.Equal(t, 3, readings)
}

func TestKeepDropsTheSettingsOfAMove(t *testing.T) {
	require.NoError(t, DrainRequest(upgrade.Request{Surge: "2"}, "old-0", upgrade.DiskKeep).Validate())
}

func TestABodyThatIsNoReview(t *testing.T) {
	for _, body := range []string{"", "{}", "[", `{"request":{"name":"` + strings.Repeat("x", mostReviewBytes) + `"}}`} {
		recorder := httptest.NewRecorder()
		newWorld(t).guard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/evictions", strings.NewReader(body)))
		assert.Equal(t, http.StatusBadRequest, recorder.Code)
	}
}

func TestAStrangerStartsNothing(t *testing.T) {
	review := `{"request": {"uid": "review", "namespace": "streaming", "name": "broker-0", "resource": {"resource": "pods"}, "subResource": "eviction", "object": {}}}`
	for path, starts := range map[string]int{"/evictions": 0, "/evictions/": 0, "/evictions/hus": 0, "/evictions/hush/": 0, "/evictions/hush": 1} {
		w, recorder := newWorld(t), httptest.NewRecorder()
		w.guard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(review)))
		require.Len(t, w.started, starts, path)
		require.Contains(t, recorder.Body.String(), `"allowed":false`, path)
		require.NotContains(t, recorder.Body.String(), "hush")
	}
}

func TestADrainIsHeldWhileItsBrokerIsBetweenPods(t *testing.T) {
	aborting := draining("old-0", false)
	aborting.Aborting = true
	for says, status := range map[string]upgrade.Status{"decant cleanup drain-old-0": {ID: "drain-old-0", Phase: upgrade.PhaseFailed}, "drain-old-0": aborting} {
		w := newWorld(t)
		w.broker.Spec.NodeName = ""
		w.hold(status, kube.StageWorking)
		answer := w.evict("broker-0", policyv1.Eviction{}, "200ms")
		require.False(t, answer.Allowed)
		assert.Contains(t, answer.Result.Message, says)
	}
}
