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

// fixture is a cluster that has opted in to move, with broker-0 and controller-0 on the cordoned node old-0. It is also
// the fake for Upgrades. A test changes its fields before the first request.
type fixture struct {
	t            *testing.T
	node         *corev1.Node
	set          *appsv1.StatefulSet
	broker       *corev1.Pod
	otherObjects []runtime.Object
	system       fakeSystem
	prepare      func(*fake.Clientset)
	// dryRunErr is the API server's answer to a dry-run eviction.
	dryRunErr error
	// forbidden is a resource that may not be listed.
	forbidden string

	mutex       sync.Mutex
	statuses    map[string]upgrade.Status
	temporalErr error
	started     []upgrade.Request
	aborted     []string
	onStatus    func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, statuses: map[string]upgrade.Status{}, prepare: func(*fake.Clientset) {}, onStatus: func() {}}
	f.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "old-0", UID: "old-0"}, Spec: corev1.NodeSpec{Unschedulable: true, ProviderID: "cloud://old-0"},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	f.set = &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker", Annotations: map[string]string{
		onDrainAnnotation: "move", onDrainUntilAnnotation: time.Now().Add(time.Hour).Format(time.RFC3339),
	}}}
	f.broker = newPod("broker-0", "StatefulSet")
	f.broker.Labels = map[string]string{"cluster": "broker"}
	f.otherObjects = []runtime.Object{newPod("controller-0", "StatefulSet"), newPod("postgres-0", "StatefulSet"), newPod("web-0", "ReplicaSet")}
	return f
}

func newPod(name, ownerKind string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: name, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: ownerKind, Name: name[:len(name)-2], Controller: new(true)},
		}},
		Spec: corev1.PodSpec{NodeName: "old-0"}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

// lock makes an upgrade lock the cluster, and take old-0 at the given stage.
func (f *fixture) lock(status upgrade.Status, stage kube.Stage) {
	f.statuses[status.ID] = status
	f.prepare = func(api *fake.Clientset) {
		client, owner := kubetest.New(api), kube.Owner{Upgrade: status.ID, Run: "run"}
		require.NoError(f.t, client.LockCluster(f.t.Context(), owner, model.ClusterRef{Namespace: "streaming", Name: "broker", ID: "id"}))
		require.NoError(f.t, client.LockNode(f.t.Context(), owner, "old-0", stage))
	}
}

func (f *fixture) newGuard() *Guard {
	api := fake.NewSimpleClientset(append(f.otherObjects, f.node, f.set, f.broker)...)
	api.PrependReactor("create", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, f.dryRunErr })
	f.prepare(api)
	strimzi := schema.GroupVersion{Group: "kafka.strimzi.io", Version: "v1"}
	custom := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{strimzi.WithResource("kafkas"): "KafkaList", strimzi.WithResource("kafkanodepools"): "KafkaNodePoolList"})
	for _, server := range []*clienttesting.Fake{&api.Fake, &custom.Fake} {
		server.PrependReactor("list", f.forbidden, func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(schema.GroupResource{Resource: f.forbidden}, "", errors.New("no role"))
		})
	}
	client := kubetest.New(api).WithCustom(custom)
	catalog, err := system.NewCatalog(client, []system.System{f.system}, nil)
	require.NoError(f.t, err)
	return &Guard{Kube: client, Catalog: catalog, Upgrades: f, Clock: clock.RealClock{}, Logger: slog.New(slog.DiscardHandler), Metrics: metrics.New(clock.RealClock{}),
		Secret: func() (string, error) { return "hush", nil }}
}

func (f *fixture) Status(_ context.Context, id string) (upgrade.Status, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	defer f.onStatus()
	status, known := f.statuses[id]
	if !known && f.temporalErr == nil {
		return status, starter.ErrNotFound
	}
	return status, f.temporalErr
}

func (f *fixture) Start(_ context.Context, _, _ string, request upgrade.Request) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.started = append(f.started, request)
	return request.Validate()
}

func (f *fixture) Abort(_ context.Context, id, _ string) error {
	f.aborted = append(f.aborted, id)
	return nil
}

// evict sends the admission review that the API server would send for an eviction.
func (f *fixture) evict(pod string, body policyv1.Eviction, timeout string) *admissionv1.AdmissionResponse {
	raw, err := json.Marshal(body)
	require.NoError(f.t, err)
	sent, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "review", Namespace: "streaming", Name: pod, Object: runtime.RawExtension{Raw: raw},
		Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, SubResource: "eviction",
	}})
	require.NoError(f.t, err)
	recorder := httptest.NewRecorder()
	f.newGuard().ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/evictions/hush?timeout="+timeout, bytes.NewReader(sent)))
	var review admissionv1.AdmissionReview
	require.NoError(f.t, json.Unmarshal(recorder.Body.Bytes(), &review))
	require.EqualValues(f.t, "review", review.Response.UID)
	return review.Response
}

// fakeSystem is a broker system with one voter in each cluster.
type fakeSystem struct {
	observeErr error
	voter      string
}

func (fakeSystem) Name() string { return "test" }

func (fakeSystem) Close() {}

func (fakeSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels["cluster"], pod.Labels["cluster"] != ""
}

func (s fakeSystem) Connect(_ context.Context, config system.ConnectConfig) (system.Cluster, error) {
	s.voter = map[string]string{"broker": "controller-0", "other": "postgres-0"}[config.Ref.Name]
	return s, nil
}

func (s fakeSystem) Observe(context.Context) (observed.Cluster, error) {
	return observed.Cluster{Voters: []model.Voter{{Pod: s.voter}}}, s.observeErr
}
