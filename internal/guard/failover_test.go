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

const poll = 2 * time.Second

// site is a guard whose mirror stays as it was at the start, so that a test can make it lag.
type site struct {
	*Guard
	api    *fake.Clientset
	mirror *mirror
	clock  *clocktesting.FakeClock
	log    strings.Builder
}

func newSite(t *testing.T, namespaces []string, objects ...runtime.Object) *site {
	mirror, err := newMirror(t.Context(), kubetest.New(fake.NewSimpleClientset(objects...)), namespaces)
	require.NoError(t, err)
	s := &site{api: fake.NewSimpleClientset(objects...), mirror: mirror, clock: clocktesting.NewFakeClock(time.Now())}
	client := kubetest.New(s.api)
	catalog, err := system.NewCatalog(client, []system.System{fakeSystem{}}, nil)
	require.NoError(t, err)
	s.Guard = &Guard{Kube: client, Catalog: catalog, Clock: s.clock, Logger: slog.New(slog.NewTextHandler(&s.log, nil))}
	return s
}

func (s *site) retimer() *retimer { return &retimer{Guard: s.Guard, mirror: s.mirror, poll: poll} }

func (s *site) coroner(witnesses ...*witness) *coroner {
	s.Providers = map[string]provider.Provider{}
	for i, w := range witnesses {
		s.Providers[fmt.Sprint("cloud-", i)] = w
	}
	return &coroner{Guard: s.Guard, mirror: s.mirror, poll: poll}
}

// touched names the pods that have had the verb.
func (s *site) touched(verb string) (names []string) {
	for _, action := range s.api.Actions() {
		if action.Matches(verb, "pods") {
			names = append(names, action.(interface{ GetName() string }).GetName())
		}
	}
	return names
}

type witness struct {
	provider.Provider
	says      provider.State
	err       error
	meanwhile func()
	asked     atomic.Int64
}

func (w *witness) MachineState(context.Context, model.Machine) (provider.State, error) {
	if w.asked.Add(1); w.meanwhile != nil {
		w.meanwhile()
	}
	return w.says, w.err
}

func optedIn(name, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "streaming", Name: name, Annotations: map[string]string{failover.FastFailover: value}}
}

func tolerant(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))}}
	return pod
}

func stuck(name, node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: optedIn(name, "true"), Spec: corev1.PodSpec{NodeName: node}}
	pod.UID, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = types.UID(name), new(metav1.Now()), new(int64(30))
	return pod
}

func nodeThatIs(name string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}}}
}

// onDisk gives the pod a claim, and returns it with that and its volume.
func onDisk(pod *corev1.Pod, source corev1.PersistentVolumeSource) []runtime.Object {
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

func TestOnlyPodsThatHaveOptedInAreRetimed(t *testing.T) {
	elsewhere := tolerant(&corev1.Pod{ObjectMeta: optedIn("elsewhere", "true")})
	elsewhere.Namespace = "other"
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "report", OwnerReferences: pod("nightly-0", "CronJob").OwnerReferences}}
	namesake := &appsv1.StatefulSet{ObjectMeta: optedIn("older", "true")}
	namesake.UID = "not its owner's"
	objects := []runtime.Object{
		&appsv1.StatefulSet{ObjectMeta: optedIn("db", "true")}, &batchv1.CronJob{ObjectMeta: optedIn("nightly", "true")}, job, namesake, elsewhere,
		tolerant(pod("report-0", "Job")), tolerant(pod("older-0", "StatefulSet")), tolerant(pod("web-0", "ReplicaSet")), tolerant(stuck("leaving", "old-0")),
	}
	objects = append(objects, onDisk(tolerant(pod("db-0", "StatefulSet")), networkDisk)...)
	objects = append(objects, onDisk(tolerant(pod("db-1", "StatefulSet")), localDisk)...)
	s := newSite(t, []string{"streaming"}, objects...)
	s.retimer().pass(t.Context())
	assert.ElementsMatch(t, []string{"db-0", "report-0"}, s.touched("patch"))
	assert.Contains(t, s.log.String(), "FailoverLocalDisk")
}

func TestThousandsOfPodsRaiseOneWarningAndNoRequests(t *testing.T) {
	objects := []runtime.Object{&appsv1.StatefulSet{ObjectMeta: optedIn("db", "soon")}}
	for i := range 5000 {
		one := tolerant(pod("db-0", "StatefulSet"))
		one.Name = fmt.Sprint("db-", i)
		objects = append(objects, one)
	}
	s := newSite(t, nil, objects...)
	r := s.retimer()
	for range 3 {
		r.pass(t.Context())
		s.coroner().pass(t.Context())
	}
	assert.Len(t, s.api.Actions(), 1)
	assert.Equal(t, 1, strings.Count(s.log.String(), "\n"))

	s.retimer().pass(t.Context())
	events, err := s.api.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, events.Items, 1, "another worker adds none")
	assert.Equal(t, "StatefulSet", events.Items[0].InvolvedObject.Kind)
	assert.NotContains(t, s.log.String(), "ERROR")
}

func TestARefusedPatchIsNotHammered(t *testing.T) {
	s := newSite(t, nil, tolerant(&corev1.Pod{ObjectMeta: optedIn("web", "true")}))
	s.api.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("a policy says no")
	})
	r := s.retimer()
	for range pollsPerRetry + 1 {
		r.pass(t.Context())
		s.clock.Step(poll)
	}
	assert.Len(t, s.touched("patch"), 2)
	assert.Contains(t, s.log.String(), "pod streaming/web: a policy says no")
}

func TestOnlyProofOfDeathForcesAPod(t *testing.T) {
	off := func(meanwhile ...func(*corev1.Node)) func(*site) []*witness {
		return func(s *site) []*witness {
			return []*witness{{says: provider.Off, meanwhile: func() {
				node := nodeThatIs("old-0", corev1.ConditionUnknown)
				for _, change := range meanwhile {
					change(node)
				}
				assert.NoError(t, s.api.Tracker().Update(corev1.SchemeGroupVersion.WithResource("nodes"), node, ""))
			}}}
		}
	}
	these := func(witnesses ...*witness) func(*site) []*witness { return func(*site) []*witness { return witnesses } }
	for name, c := range map[string]struct {
		witnesses       func(*site) []*witness
		tainted, forced bool
	}{
		"NotReady alone":            {witnesses: these()},
		"it runs":                   {witnesses: these(&witness{says: provider.Running})},
		"it is starting":            {witnesses: these(&witness{says: provider.Pending})},
		"nobody's machine":          {witnesses: these(&witness{says: provider.Foreign})},
		"providers disagree":        {witnesses: these(&witness{says: provider.Off}, &witness{says: provider.Running})},
		"one cannot be asked":       {witnesses: these(&witness{says: provider.Off}, &witness{says: provider.Foreign, err: errors.New("down")})},
		"the node returns":          {witnesses: off(func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionTrue })},
		"another takes its name":    {witnesses: off(func(node *corev1.Node) { node.UID = "another" })},
		"it gets a provider id":     {witnesses: off(func(node *corev1.Node) { node.Spec.ProviderID = "cloud://another" })},
		"it is off":                 {witnesses: off(), forced: true},
		"its own provider: gone":    {witnesses: these(&witness{says: provider.Foreign}, &witness{says: provider.Gone}), forced: true},
		"a person has said so":      {witnesses: these(), tainted: true, forced: true},
		"a person, and no provider": {witnesses: these(&witness{err: errors.New("down")}), tainted: true, forced: true},
	} {
		node := nodeThatIs("old-0", corev1.ConditionUnknown)
		if c.tainted {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		}
		s := newSite(t, nil, node, stuck("web", "old-0"))
		s.coroner(c.witnesses(s)...).pass(t.Context())
		assert.Equal(t, c.forced, len(s.touched("delete")) > 0, name)
	}
}

func TestWhichPodsOfADeadNodeAreForced(t *testing.T) {
	silent, running, finalizing, broker := stuck("silent", "old-0"), stuck("running", "old-0"), stuck("finalizing", "old-0"), stuck("broker-0", "old-0")
	silent.Annotations, running.DeletionTimestamp, finalizing.DeletionGracePeriodSeconds = nil, nil, new(int64(0))
	broker.Labels = map[string]string{"cluster": "broker"}
	objects := []runtime.Object{
		nodeThatIs("old-0", corev1.ConditionUnknown), nodeThatIs("old-1", corev1.ConditionTrue), stuck("web", "old-0"), stuck("alive", "old-1"), silent, running, finalizing,
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: "broker-1", Labels: broker.Labels}},
	}
	objects = append(objects, onDisk(broker, networkDisk)...)
	objects = append(objects, onDisk(stuck("local", "old-0"), localDisk)...)
	objects = append(objects, onDisk(stuck("network", "old-0"), networkDisk)...)
	objects = append(objects, onDisk(stuck("rebound", "old-0"), networkDisk)...)
	s := newSite(t, nil, objects...)
	_, err := s.api.CoreV1().PersistentVolumes().Update(t.Context(), onDisk(stuck("rebound", ""), localDisk)[2].(*corev1.PersistentVolume), metav1.UpdateOptions{})
	require.NoError(t, err)

	s.coroner(&witness{says: provider.Off}).pass(t.Context())
	assert.ElementsMatch(t, []string{"web", "network"}, s.touched("delete"))
	assert.Contains(t, s.log.String(), "several members of streaming/broker are down: broker-0, broker-1")
}

func TestAnOutageSparesTheCloud(t *testing.T) {
	const failed = 25
	objects := []runtime.Object{nodeThatIs("no-stuck-pod", corev1.ConditionUnknown)}
	for i := range failed {
		name := fmt.Sprint("old-", i)
		objects = append(objects, nodeThatIs(name, corev1.ConditionUnknown), stuck(name, name), stuck(name+"-too", name))
	}
	s, cloud := newSite(t, nil, objects...), &witness{says: provider.Running}
	c := s.coroner(cloud)
	during := func(length time.Duration) int64 {
		before := cloud.asked.Load()
		for range length / (pollsPerInquest * poll) {
			c.pass(t.Context())
			s.clock.Step(pollsPerInquest * poll)
		}
		return cloud.asked.Load() - before
	}
	assert.EqualValues(t, mostInquests, during(10*time.Second))
	during(5 * time.Minute)
	assert.EqualValues(t, failed, during(time.Minute))
	assert.Equal(t, failed, strings.Count(s.log.String(), "not proven dead"), "each node is asked about, and logged once")

	cloud.says = provider.Off
	during(time.Minute)
	assert.Len(t, s.touched("delete"), 2*failed)
}

func TestEvictionsOutsideTheNamespacesPass(t *testing.T) {
	for namespace, judged := range map[string]bool{"streaming": true, "other": false} {
		w := newWorld(t)
		g := w.guard()
		g.Namespaces = []string{namespace}
		answer := g.review(t.Context(), &admissionv1.AdmissionRequest{
			Namespace: "streaming", Name: "broker-0", Object: runtime.RawExtension{Raw: []byte("{}")},
			Resource: metav1.GroupVersionResource{Resource: "pods"}, SubResource: "eviction",
		})
		assert.Equal(t, judged, answer != allow(), namespace)
		assert.Equal(t, judged, len(w.started) > 0, namespace)
	}
}
