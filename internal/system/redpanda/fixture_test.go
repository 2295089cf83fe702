package redpanda_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/redpanda"
	simulator "github.com/decant/decant/test/lab/redpanda"
)

const (
	waitTimeout  = 20 * time.Second
	pollInterval = 5 * time.Millisecond
)

// fixture is a simulated cluster, with the Kubernetes objects that the chart would create for it.
type fixture struct {
	system.Kubernetes
	*simulator.Simulator
	t          *testing.T
	template   corev1.PodTemplateSpec
	secrets    map[string]map[string][]byte
	configMaps map[string]map[string]string
	brokers    map[int]*simulator.Broker
	disks      map[int]simulator.Pod
	settings   []system.Settings
	// port is the Admin API port that the pods appear to listen on.
	port int

	// listings counts the calls of Pods.
	listings atomic.Int32

	mutex sync.Mutex
	pods  map[string]*corev1.Pod
}

func newFixture(t *testing.T, options simulator.Options) *fixture {
	t.Helper()
	options.SimulatedSecond, options.MoveTime = 2*time.Millisecond, 50*time.Millisecond
	sim, err := simulator.New(options)
	require.NoError(t, err)
	set, objects := sim.Chart()
	f := &fixture{
		Simulator: sim, t: t, template: set.Spec.Template, port: simulator.AdminPort,
		secrets: map[string]map[string][]byte{}, configMaps: map[string]map[string]string{},
		brokers: map[int]*simulator.Broker{}, disks: map[int]simulator.Pod{}, pods: map[string]*corev1.Pod{},
	}
	f.template.Spec.Subdomain = set.Spec.ServiceName
	for _, object := range objects {
		switch object := object.(type) {
		case *corev1.Secret:
			f.secrets[object.Name] = object.Data
		case *corev1.ConfigMap:
			f.configMaps[object.Name] = object.Data
		}
	}
	for ordinal := range int(*set.Spec.Replicas) {
		f.startEmpty(ordinal)
	}
	t.Cleanup(sim.Close)
	require.Eventually(t, sim.Healthy, waitTimeout, pollInterval)
	return f
}

// startEmpty starts a broker on an empty disk. It picks a loopback address outside the labs' range, and another one if
// a concurrent run uses that address.
func (f *fixture) startEmpty(ordinal int) {
	pod := &corev1.Pod{ObjectMeta: *f.template.ObjectMeta.DeepCopy(), Spec: *f.template.Spec.DeepCopy()}
	pod.Namespace, pod.Name, pod.Status.Phase = simulator.Namespace, simulator.PodName(ordinal), corev1.PodRunning
	var err error = syscall.EADDRINUSE
	for errors.Is(err, syscall.EADDRINUSE) {
		pod.Status.PodIP = fmt.Sprintf("127.%d.%d.%d", 252+rand.N(3), rand.N(256), 1+rand.N(254))
		f.disks[ordinal] = simulator.Pod{Name: pod.Name, IP: pod.Status.PodIP, DataDir: f.t.TempDir()}
		f.brokers[ordinal], err = f.Start(f.disks[ordinal])
	}
	require.NoError(f.t, err)
	f.editPods(func() { f.pods[pod.Name] = pod })
}

func (f *fixture) kill(ordinal int) {
	f.editPods(func() { f.pods[simulator.PodName(ordinal)].Status = corev1.PodStatus{Phase: corev1.PodPending} })
	f.brokers[ordinal].Kill()
}

func (f *fixture) editPods(edit func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	edit()
}

func (f *fixture) pod(ordinal int) *corev1.Pod {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.pods[simulator.PodName(ordinal)].DeepCopy()
}

func (f *fixture) Pods(context.Context, string) ([]corev1.Pod, error) {
	f.listings.Add(1)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var pods []corev1.Pod
	for _, pod := range f.pods {
		pods = append(pods, *pod.DeepCopy())
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, nil
}

func (f *fixture) Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	if pod.Status.PodIP == "" || port != f.port {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(simulator.AdminPort)))
}

func (f *fixture) Secret(_ context.Context, _, name string) (map[string][]byte, error) {
	if f.secrets[name] == nil {
		return nil, fmt.Errorf("secrets %q not found", name)
	}
	return f.secrets[name], nil
}

func (f *fixture) ConfigMap(_ context.Context, _, name string) (map[string]string, error) {
	if f.configMaps[name] == nil {
		return nil, fmt.Errorf("configmaps %q not found", name)
	}
	return f.configMaps[name], nil
}

func (f *fixture) configure(settings system.Settings) {
	settings.Name, settings.Namespace, settings.System = simulator.Release, simulator.Namespace, "redpanda"
	f.settings = []system.Settings{settings}
}

// tryConnect finds the cluster as a worker does, and connects with its id recorded.
func (f *fixture) tryConnect() (system.Connection, error) {
	f.t.Helper()
	catalog, err := system.NewCatalog(f, []system.System{redpanda.System{}}, f.settings)
	require.NoError(f.t, err)
	ref, found := catalog.Locate(f.pod(0))
	require.True(f.t, found)
	require.Equal(f.t, model.ClusterRef{Namespace: simulator.Namespace, Name: simulator.Release, System: "redpanda"}, ref)
	ref.ID = f.ClusterUUIDs()[0]
	cluster, err := catalog.Connect(f.t.Context(), ref)
	if err == nil {
		f.t.Cleanup(cluster.Close)
	}
	return cluster, err
}

func (f *fixture) connect() system.Connection {
	f.t.Helper()
	cluster, err := f.tryConnect()
	require.NoError(f.t, err)
	return cluster
}

// retry repeats a call until it succeeds, as an activity does, because brokers take a moment to show a write.
func (f *fixture) retry(pass func() error) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(t *assert.CollectT) { assert.NoError(t, pass()) }, waitTimeout, pollInterval)
}

func (f *fixture) decommission(cluster system.Connection, id int32, options system.MoveOptions) {
	f.t.Helper()
	f.retry(func() error { return cluster.Decommission(f.t.Context(), id, options) })
}

func (f *fixture) awaitMovement(cluster system.Connection, id int32, wanted func(system.MoveStatus) bool) (movement system.MoveStatus) {
	f.t.Helper()
	f.retry(func() (err error) {
		if movement, err = cluster.ContinueDecommission(f.t.Context(), id, system.MoveOptions{}); err == nil && !wanted(movement) {
			err = fmt.Errorf("the movement is %+v", movement)
		}
		return err
	})
	return movement
}

func (f *fixture) remove(cluster system.Connection, id int32) {
	f.t.Helper()
	f.decommission(cluster, id, system.MoveOptions{})
	f.awaitMovement(cluster, id, func(m system.MoveStatus) bool { return m.Done })
}

func (f *fixture) draining() (ids []int) {
	for _, member := range f.Members() {
		if member.Draining {
			ids = append(ids, member.ID)
		}
	}
	return ids
}

// answers are canned replies by "METHOD path", or by "pod METHOD path".
type answers map[string]http.HandlerFunc

func (f *fixture) answer(canned answers) (remove func()) {
	return f.Intercept(func(pod string, w http.ResponseWriter, r *http.Request, next http.Handler) {
		for _, key := range []string{pod + " " + r.Method + " " + r.URL.Path, r.Method + " " + r.URL.Path} {
			if handler := canned[key]; handler != nil {
				handler(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func body(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(text)) }
}

func refusal(status int, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { simulator.WriteError(w, status, message) }
}
