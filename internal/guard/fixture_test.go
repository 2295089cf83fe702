package guard

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/metrics"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// world is a cluster that has opted in to move, with broker-0 and controller-0 on the cordoned node old-0. A test bends it before its first request.
type world struct {
	t       *testing.T
	node    *corev1.Node
	set     *appsv1.StatefulSet
	broker  *corev1.Pod
	others  []runtime.Object
	system  fakeSystem
	prepare func(*fake.Clientset)
	// trial is the answer to a trial eviction.
	trial error
	// forbidden is a resource that may not be listed.
	forbidden string

	mutex    sync.Mutex
	statuses map[string]upgrade.Status
	outage   error
	started  []upgrade.Request
	aborted  []string
	onStatus func()
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, statuses: map[string]upgrade.Status{}, prepare: func(*fake.Clientset) {}, onStatus: func() {}}
	w.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "old-0", UID: "old-0"}, Spec: corev1.NodeSpec{Unschedulable: true, ProviderID: "cloud://old-0"},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	w.set = &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker", Annotations: map[string]string{
		OnDrain: "move", OnDrainUntil: time.Now().Add(time.Hour).Format(time.RFC3339),
	}}}
	w.broker = pod("broker-0", "StatefulSet")
	w.broker.Labels = map[string]string{"cluster": "broker"}
	w.others = []runtime.Object{pod("controller-0", "StatefulSet"), pod("postgres-0", "StatefulSet"), pod("web-0", "ReplicaSet")}
	return w
}

func pod(name, ownerKind string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: name, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: ownerKind, Name: name[:len(name)-2], Controller: new(true)},
		}},
		Spec: corev1.PodSpec{NodeName: "old-0"}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

// hold has an upgrade lock the cluster and work on the node.
func (w *world) hold(status upgrade.Status, stage kube.Stage) {
	w.statuses[status.ID] = status
	w.prepare = func(api *fake.Clientset) {
		client, owner := kubetest.New(api), kube.Owner{Upgrade: status.ID, Run: "run"}
		require.NoError(w.t, client.LockCluster(w.t.Context(), owner, model.ClusterRef{Namespace: "streaming", Name: "broker", ID: "id"}))
		require.NoError(w.t, client.LockNode(w.t.Context(), owner, "old-0", stage))
	}
}

func (w *world) guard() *Guard {
	api := fake.NewSimpleClientset(append(w.others, w.node, w.set, w.broker)...)
	api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, w.trial })
	w.prepare(api)
	strimzi := schema.GroupVersion{Group: "kafka.strimzi.io", Version: "v1"}
	custom := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{strimzi.WithResource("kafkas"): "KafkaList", strimzi.WithResource("kafkanodepools"): "KafkaNodePoolList"})
	for _, server := range []*clienttesting.Fake{&api.Fake, &custom.Fake} {
		server.PrependReactor("list", w.forbidden, func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(schema.GroupResource{Resource: w.forbidden}, "", errors.New("no role"))
		})
	}
	client := kubetest.New(api).WithCustom(custom)
	catalog, err := system.NewCatalog(client, []system.System{w.system}, nil)
	require.NoError(w.t, err)
	return &Guard{Kube: client, Catalog: catalog, Upgrades: w, Clock: clock.RealClock{}, Logger: slog.New(slog.DiscardHandler), Metrics: metrics.New(clock.RealClock{}),
		Secret: func() (string, error) { return "hush", nil }}
}

func (w *world) Status(_ context.Context, id string) (upgrade.Status, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	defer w.onStatus()
	status, known := w.statuses[id]
	if !known && w.outage == nil {
		return status, starter.ErrNotFound
	}
	return status, w.outage
}

func (w *world) Start(_ context.Context, _, _ string, request upgrade.Request) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.started = append(w.started, request)
	return request.Validate()
}

func (w *world) Abort(_ context.Context, id, _ string) error {
	w.aborted = append(w.aborted, id)
	return nil
}

// evict sends the review that the API server would.
func (w *world) evict(pod string, body policyv1.Eviction, timeout string) *admissionv1.AdmissionResponse {
	raw, err := json.Marshal(body)
	require.NoError(w.t, err)
	sent, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "review", Namespace: "streaming", Name: pod, Object: runtime.RawExtension{Raw: raw},
		Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, SubResource: "eviction",
	}})
	require.NoError(w.t, err)
	recorder := httptest.NewRecorder()
	w.guard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/evictions/hush?timeout="+timeout, bytes.NewReader(sent)))
	var review admissionv1.AdmissionReview
	require.NoError(w.t, json.Unmarshal(recorder.Body.Bytes(), &review))
	require.EqualValues(w.t, "review", review.Response.UID)
	return review.Response
}

// fakeSystem has one voter in each cluster.
type fakeSystem struct {
	outage error
	voter  string
}

func (fakeSystem) Name() string { return "test" }

func (fakeSystem) Close() {}

func (fakeSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels["cluster"], pod.Labels["cluster"] != ""
}

func (s fakeSystem) Connect(_ context.Context, site system.ConnectConfig) (system.Cluster, error) {
	s.voter = map[string]string{"broker": "controller-0", "other": "postgres-0"}[site.Ref.Name]
	return s, nil
}

func (s fakeSystem) Observe(context.Context) (observed.Cluster, error) {
	return observed.Cluster{Voters: []model.Voter{{Pod: s.voter}}}, s.outage
}
