package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
)

const pollInterval = 2 * time.Second

// failoverFixture is a guard whose cache keeps the initial objects, so that a test can make it lag behind the API
// server.
type failoverFixture struct {
	*Guard
	api   *fake.Clientset
	cache *objectCache
	clock *clocktesting.FakeClock
	log   strings.Builder
}

func newFailoverFixture(t *testing.T, namespaces []string, objects ...runtime.Object) *failoverFixture {
	cache, err := newObjectCache(t.Context(), kubetest.New(fake.NewSimpleClientset(objects...)), namespaces)
	require.NoError(t, err)
	f := &failoverFixture{api: fake.NewSimpleClientset(objects...), cache: cache, clock: clocktesting.NewFakeClock(time.Now())}
	client := kubetest.New(f.api)
	catalog, err := system.NewCatalog(client, []system.System{fakeSystem{}}, nil)
	require.NoError(t, err)
	f.Guard = &Guard{Kube: client, Catalog: catalog, Clock: f.clock, Logger: slog.New(slog.NewTextHandler(&f.log, nil))}
	return f
}

func (f *failoverFixture) newTolerationUpdater() *tolerationUpdater {
	return &tolerationUpdater{Guard: f.Guard, cache: f.cache, interval: pollInterval}
}

func (f *failoverFixture) newForceDeleter(providers ...*fakeProvider) *forceDeleter {
	f.Providers = map[string]provider.Provider{}
	for i, p := range providers {
		f.Providers[fmt.Sprint("cloud-", i)] = p
	}
	return &forceDeleter{Guard: f.Guard, cache: f.cache, interval: pollInterval}
}

// podsWithVerb returns the names of the pods for which the API server got a request with the verb.
func (f *failoverFixture) podsWithVerb(verb string) (names []string) {
	for _, action := range f.api.Actions() {
		if action.Matches(verb, "pods") {
			names = append(names, action.(interface{ GetName() string }).GetName())
		}
	}
	return names
}

type fakeProvider struct {
	provider.Provider
	state   provider.State
	err     error
	onQuery func()
	queries atomic.Int64
}

func (f *fakeProvider) StateIfOwned(context.Context, model.Machine) (provider.State, error) {
	f.queries.Add(1)
	if f.onQuery != nil {
		f.onQuery()
	}
	return f.state, f.err
}

func optedIn(name, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "streaming", Name: name, Annotations: map[string]string{failover.Annotation: value}}
}

func withDefaultToleration(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))}}
	return pod
}

func terminatingPod(name, node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: optedIn(name, "true"), Spec: corev1.PodSpec{NodeName: node}}
	pod.UID, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = types.UID(name), new(metav1.Now()), new(int64(30))
	return pod
}

func newNode(name string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}}
}

// withVolume gives the pod a PVC, and returns the pod, the PVC and its PersistentVolume.
func withVolume(pod *corev1.Pod, source corev1.PersistentVolumeSource) []runtime.Object {
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name}}}}
	return []runtime.Object{
		pod, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: pod.Name}},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: source}},
	}
}

var (
	localDisk   = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	networkDisk = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}
)

func TestOnlyPodsThatHaveOptedInGetNewTolerations(t *testing.T) {
	elsewhere := withDefaultToleration(&corev1.Pod{ObjectMeta: optedIn("elsewhere", "true")})
	elsewhere.Namespace = "other"
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "report", OwnerReferences: newPod("nightly-0", "CronJob").OwnerReferences}}
	sameName := &appsv1.StatefulSet{ObjectMeta: optedIn("older", "true")}
	sameName.UID = "not-the-uid-in-the-owner-reference"
	objects := []runtime.Object{
		&appsv1.StatefulSet{ObjectMeta: optedIn("db", "true")}, &batchv1.CronJob{ObjectMeta: optedIn("nightly", "true")}, job, sameName, elsewhere,
		withDefaultToleration(newPod("report-0", "Job")), withDefaultToleration(newPod("older-0", "StatefulSet")), withDefaultToleration(newPod("web-0", "ReplicaSet")), withDefaultToleration(terminatingPod("leaving", "old-0")),
	}
	objects = append(objects, withVolume(withDefaultToleration(newPod("db-0", "StatefulSet")), networkDisk)...)
	objects = append(objects, withVolume(withDefaultToleration(newPod("db-1", "StatefulSet")), localDisk)...)
	f := newFailoverFixture(t, []string{"streaming"}, objects...)
	f.newTolerationUpdater().poll(t.Context())
	assert.ElementsMatch(t, []string{"db-0", "report-0"}, f.podsWithVerb("patch"))
	assert.Contains(t, f.log.String(), "FailoverLocalDisk")
}

func TestThousandsOfPodsRaiseOneWarningAndNoRequests(t *testing.T) {
	objects := []runtime.Object{&appsv1.StatefulSet{ObjectMeta: optedIn("db", "soon")}}
	for i := range 5000 {
		replica := withDefaultToleration(newPod("db-0", "StatefulSet"))
		replica.Name = fmt.Sprint("db-", i)
		objects = append(objects, replica)
	}
	f := newFailoverFixture(t, nil, objects...)
	updater := f.newTolerationUpdater()
	for range 3 {
		updater.poll(t.Context())
		f.newForceDeleter().poll(t.Context())
	}
	assert.Len(t, f.api.Actions(), 1)
	assert.Equal(t, 1, strings.Count(f.log.String(), "\n"))

	f.newTolerationUpdater().poll(t.Context())
	events, err := f.api.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, events.Items, 1, "a second worker adds no Event")
	assert.Equal(t, "StatefulSet", events.Items[0].InvolvedObject.Kind)
	assert.NotContains(t, f.log.String(), "ERROR")
}

func TestAFailedPatchIsRetriedOnlyAfterADelay(t *testing.T) {
	f := newFailoverFixture(t, nil, withDefaultToleration(&corev1.Pod{ObjectMeta: optedIn("web", "true")}))
	f.api.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("a policy says no")
	})
	updater := f.newTolerationUpdater()
	for range retryMultiplier + 1 {
		updater.poll(t.Context())
		f.clock.Step(pollInterval)
	}
	assert.Len(t, f.podsWithVerb("patch"), 2)
	assert.Contains(t, f.log.String(), "pod streaming/web: a policy says no")
}

func TestAPodIsForceDeletedOnlyIfItsMachineIsProvenDead(t *testing.T) {
	off := func(changes ...func(*corev1.Node)) func(*failoverFixture) []*fakeProvider {
		return func(f *failoverFixture) []*fakeProvider {
			return []*fakeProvider{{state: provider.Off, onQuery: func() {
				node := newNode("old-0", corev1.ConditionUnknown)
				for _, change := range changes {
					change(node)
				}
				assert.NoError(t, f.api.Tracker().Update(corev1.SchemeGroupVersion.WithResource("nodes"), node, ""))
			}}}
		}
	}
	fakes := func(providers ...*fakeProvider) func(*failoverFixture) []*fakeProvider {
		return func(*failoverFixture) []*fakeProvider { return providers }
	}
	for name, c := range map[string]struct {
		providers       func(*failoverFixture) []*fakeProvider
		tainted, forced bool
	}{
		"NotReady alone":                                 {providers: fakes()},
		"the machine is running":                         {providers: fakes(&fakeProvider{state: provider.Running})},
		"the machine is starting":                        {providers: fakes(&fakeProvider{state: provider.Pending})},
		"no provider knows the machine":                  {providers: fakes(&fakeProvider{state: provider.Foreign})},
		"providers disagree":                             {providers: fakes(&fakeProvider{state: provider.Off}, &fakeProvider{state: provider.Running})},
		"one provider cannot be asked":                   {providers: fakes(&fakeProvider{state: provider.Off}, &fakeProvider{state: provider.Foreign, err: errors.New("down")})},
		"the node becomes Ready queriesDuring the query": {providers: off(func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionTrue })},
		"another node takes the name":                    {providers: off(func(node *corev1.Node) { node.UID = "another" })},
		"the node's provider id changes":                 {providers: off(func(node *corev1.Node) { node.Spec.ProviderID = "cloud://another" })},
		"the machine is off":                             {providers: off(), forced: true},
		"its own provider reports it gone":               {providers: fakes(&fakeProvider{state: provider.Foreign}, &fakeProvider{state: provider.Gone}), forced: true},
		"the out-of-service taint":                       {providers: fakes(), tainted: true, forced: true},
		"the taint, while the provider is down":          {providers: fakes(&fakeProvider{err: errors.New("down")}), tainted: true, forced: true},
	} {
		node := newNode("old-0", corev1.ConditionUnknown)
		if c.tainted {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		}
		f := newFailoverFixture(t, nil, node, terminatingPod("web", "old-0"))
		f.newForceDeleter(c.providers(f)...).poll(t.Context())
		assert.Equal(t, c.forced, len(f.podsWithVerb("delete")) > 0, name)
	}
}

func TestWhichPodsOfADeadNodeAreForceDeleted(t *testing.T) {
	notOptedIn, running, finalizing, broker := terminatingPod("notOptedIn", "old-0"), terminatingPod("running", "old-0"), terminatingPod("finalizing", "old-0"), terminatingPod("broker-0", "old-0")
	notOptedIn.Annotations, running.DeletionTimestamp, finalizing.DeletionGracePeriodSeconds = nil, nil, new(int64(0))
	broker.Labels = map[string]string{"cluster": "broker"}
	objects := []runtime.Object{
		newNode("old-0", corev1.ConditionUnknown), newNode("old-1", corev1.ConditionTrue), terminatingPod("web", "old-0"), terminatingPod("alive", "old-1"), notOptedIn, running, finalizing,
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker-1", Labels: broker.Labels}},
	}
	objects = append(objects, withVolume(broker, networkDisk)...)
	objects = append(objects, withVolume(terminatingPod("local", "old-0"), localDisk)...)
	objects = append(objects, withVolume(terminatingPod("network", "old-0"), networkDisk)...)
	objects = append(objects, withVolume(terminatingPod("rebound", "old-0"), networkDisk)...)
	f := newFailoverFixture(t, nil, objects...)
	_, err := f.api.CoreV1().PersistentVolumes().Update(t.Context(), withVolume(terminatingPod("rebound", ""), localDisk)[2].(*corev1.PersistentVolume), metav1.UpdateOptions{})
	require.NoError(t, err)

	f.newForceDeleter(&fakeProvider{state: provider.Off}).poll(t.Context())
	assert.ElementsMatch(t, []string{"web", "network"}, f.podsWithVerb("delete"))
	assert.Contains(t, f.log.String(), "several members of streaming/broker are down: broker-0, broker-1")
}

func TestProviderQueriesAreRateLimitedWhenManyNodesFail(t *testing.T) {
	const failed = 25
	objects := []runtime.Object{newNode("no-stuck-pod", corev1.ConditionUnknown)}
	for i := range failed {
		name := fmt.Sprint("old-", i)
		objects = append(objects, newNode(name, corev1.ConditionUnknown), terminatingPod(name, name), terminatingPod(name+"-too", name))
	}
	f, cloud := newFailoverFixture(t, nil, objects...), &fakeProvider{state: provider.Running}
	deleter := f.newForceDeleter(cloud)
	queriesDuring := func(length time.Duration) int64 {
		before := cloud.queries.Load()
		for range length / (machineCheckMultiplier * pollInterval) {
			deleter.poll(t.Context())
			f.clock.Step(machineCheckMultiplier * pollInterval)
		}
		return cloud.queries.Load() - before
	}
	assert.EqualValues(t, maxMachineChecksPerPoll, queriesDuring(10*time.Second))
	queriesDuring(5 * time.Minute)
	assert.EqualValues(t, failed, queriesDuring(time.Minute))
	assert.Equal(t, failed, strings.Count(f.log.String(), "not proven dead"), "each node is asked about, and logged once")

	cloud.state = provider.Off
	queriesDuring(time.Minute)
	assert.Len(t, f.podsWithVerb("delete"), 2*failed)
}

func TestEvictionsOutsideTheNamespacesAreAllowed(t *testing.T) {
	for namespace, judged := range map[string]bool{"streaming": true, "other": false} {
		f := newFixture(t)
		g := f.newGuard()
		g.Namespaces = []string{namespace}
		answer := g.review(t.Context(), &admissionv1.AdmissionRequest{
			Namespace: "streaming", Name: "broker-0", Object: runtime.RawExtension{Raw: []byte("{}")},
			Resource: metav1.GroupVersionResource{Resource: "pods"}, SubResource: "eviction",
		})
		assert.Equal(t, judged, answer != allow(), namespace)
		assert.Equal(t, judged, len(f.started) > 0, namespace)
	}
}
