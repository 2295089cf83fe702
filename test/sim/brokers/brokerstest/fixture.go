// Package brokerstest runs a simulated broker cluster without Kubernetes. It is for the tests of packages brokers and
// link.
package brokerstest

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
)

// Orders is the topic that every fixture starts with. A broker copies one of its partitions in ten seconds.
var Orders = brokers.Topic{Name: "orders", Partitions: 6, Replicas: 3, Bytes: 1000 << 20}

// Fixture is a broker cluster, with its processes and disks by pod name.
type Fixture struct {
	*brokers.Cluster
	Processes map[string]wire.Process
	Disks     map[string]*wire.Disk

	t    *testing.T
	pods map[string]corev1.Pod
}

// Run calls test with a healthy cluster on a fake clock. The brokers run in the pods broker-0 and up, and separate
// voters in controller-0 to controller-2.
func Run(t *testing.T, options brokers.Options, size int, test func(*testing.T, *Fixture)) {
	synctest.Test(t, func(t *testing.T) {
		options.Namespace, options.Name, options.Brokers = "streaming", "broker", size
		f := &Fixture{Cluster: brokers.New(options), Processes: map[string]wire.Process{}, Disks: map[string]*wire.Disk{}, t: t, pods: map[string]corev1.Pod{}}
		for i := 0; options.VoterPlacement == brokers.SeparateVoters && i < 3; i++ {
			f.StartPod(fmt.Sprint("controller-", i))
		}
		for i := range size {
			f.StartPod(fmt.Sprint("broker-", i))
		}
		f.AdvanceUntil(f.Healthy)
		require.NoError(t, f.CreateTopic(Orders))
		f.Advance(15 * time.Second) // until every broker knows the topic
		test(t, f)
	})
}

// StartPod starts a pod on its previous disk, or on an empty disk if the pod is new. The pod's ordinal modulo 3 is its
// zone.
func (f *Fixture) StartPod(name string) {
	labels := f.Labels()
	if name[0] == 'c' {
		labels = f.ControllerLabels()
	}
	if f.Disks[name] == nil {
		f.Disks[name] = &wire.Disk{Name: name, Bytes: 100 << 30}
	}
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name, Labels: labels},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.0.0.1"},
	}
	f.pods[name], f.Processes[name] = pod, f.Start(&pod, fmt.Sprint("zone-", (name[len(name)-1]-'0')%3), f.Disks[name])
}

// StopPod stops a pod gracefully, and deletes it.
func (f *Fixture) StopPod(name string) {
	f.t.Helper()
	f.AdvanceUntil(f.Processes[name].Stop)
	delete(f.pods, name)
}

// Wipe kills a pod's process, and erases its disk.
func (f *Fixture) Wipe(name string) {
	f.Processes[name].Kill()
	f.Disks[name].Data = nil
}

// Pods lists the pods, sorted by name.
func (f *Fixture) Pods() []corev1.Pod {
	var pods []corev1.Pod
	for _, name := range slices.Sorted(maps.Keys(f.pods)) {
		pods = append(pods, f.pods[name])
	}
	return pods
}

// Advance lets simulated time pass, and calls Step once for each second.
func (f *Fixture) Advance(d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		f.Step()
	}
}

// AdvanceUntil lets time pass until the condition is true, and returns how long that took. It fails the test after an
// hour.
func (f *Fixture) AdvanceUntil(condition func() bool) time.Duration {
	f.t.Helper()
	began := time.Now()
	for !condition() {
		require.Less(f.t, time.Since(began), time.Hour, "the condition never held")
		f.Advance(time.Second)
	}
	return time.Since(began)
}

// Partition returns the controller's view of a partition of Orders.
func (f *Fixture) Partition(index int) *brokers.Partition { return &f.Metadata().Partitions[index] }

// HasNoActiveChanges reports whether no move, maintenance flag or throttle is in effect.
func (f *Fixture) HasNoActiveChanges() bool { return len(f.ActiveChanges()) == 0 }
