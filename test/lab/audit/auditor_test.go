package audit

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// fakeObserver is a cluster with one broker, number 0, which owns every disk.
type fakeObserver struct {
	replicas []string
	inSync   []int
	down     bool
}

func (c *fakeObserver) Owner(string) (int, bool) { return 0, true }

func (c *fakeObserver) Observe(context.Context) (Snapshot, error) {
	if c.down {
		return Snapshot{}, errors.New("no broker answers")
	}
	return Snapshot{Replicas: map[int][]string{0: c.replicas}, Partitions: map[string]ReplicaState{"orders/0": {InSync: c.inSync, MinInSync: 2}}}, nil
}

func pvcWithUID(uid types.UID) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "datadir-" + string(uid), UID: uid}}
}

func annotateForRebuild(pvc *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	pvc.Annotations = map[string]string{"decant/rebuild": "upgrade-1"}
	return pvc
}

func auditorWithOneBroker(ctx context.Context) (*Auditor, *fakeObserver) {
	cluster := &fakeObserver{replicas: []string{"orders/0"}, inSync: []int{0, 1, 2}}
	a := New(fake.NewClientset(pvcWithUID("first")), cluster, nil)
	a.BeforePodStart(Disk{Pod: "broker-0", Folder: "/old-1/data", PVC: "datadir-broker-0", PVCUID: "first"})
	a.refreshSnapshot(ctx)
	return a, cluster
}

func TestDiskLossIsCheckedAgainstFreshSnapshot(t *testing.T) {
	a, cluster := auditorWithOneBroker(t.Context())
	cluster.replicas = nil
	a.onPVCDeleted(t.Context(), pvcWithUID("first"))
	a.BeforeErase(t.Context(), "/old-1")
	assert.Empty(t, a.checker.violations)
}

func TestDiskLossIsViolationWhenNoBrokerAnswers(t *testing.T) {
	a, cluster := auditorWithOneBroker(t.Context())
	cluster.down = true
	a.BeforeErase(t.Context(), "/old-1")
	assert.True(t, a.checker.report().Violated(DiskErased))
}

func TestOnlyLatestDiskOfBrokerIsChecked(t *testing.T) {
	a, _ := auditorWithOneBroker(t.Context())
	a.BeforePodStart(Disk{Pod: "broker-0", Folder: "/old-10/data", PVC: "datadir-broker-0", PVCUID: "second"})
	a.onPVCDeleted(t.Context(), pvcWithUID("first"))
	a.BeforeErase(t.Context(), "/old-1")
	assert.Empty(t, a.checker.violations)

	a.onPVCDeleted(t.Context(), pvcWithUID("second"))
	assert.True(t, a.checker.report().Violated(PVCDeleted))
}

func TestDeletingPVCWithReplicasNeedsRebuildAnnotationAndEnoughCopies(t *testing.T) {
	for name, c := range map[string]struct {
		pvc       *corev1.PersistentVolumeClaim
		inSync    []int
		down      bool
		violation string
	}{
		"enough copies":         {pvc: annotateForRebuild(pvcWithUID("first")), inSync: []int{1, 2}},
		"no rebuild annotation": {pvc: pvcWithUID("first"), inSync: []int{1, 2}, violation: "while broker 0 had 1 replicas"},
		"too few other copies": {
			pvc: annotateForRebuild(pvcWithUID("first")), inSync: []int{0, 1},
			violation: "orders/0 had replicas [1] in sync elsewhere, and needs 2",
		},
		"no leader":         {pvc: annotateForRebuild(pvcWithUID("first")), violation: "orders/0 had replicas [] in sync elsewhere"},
		"no broker answers": {pvc: annotateForRebuild(pvcWithUID("first")), down: true, violation: "while broker 0 had 1 replicas"},
	} {
		a, cluster := auditorWithOneBroker(t.Context())
		cluster.inSync, cluster.down = c.inSync, c.down
		a.onPVCDeleted(t.Context(), c.pvc)
		a.BeforeErase(t.Context(), "/old-1")
		if c.violation == "" {
			assert.Empty(t, a.checker.violations, name)
			continue
		}
		require.True(t, a.checker.report().Violated(PVCDeleted), name)
		assert.Contains(t, a.checker.violations[0].Message, c.violation, name)
	}
}

func TestRebuildDoesNotCoverEarlierErasureOrLaterDisk(t *testing.T) {
	early, _ := auditorWithOneBroker(t.Context())
	early.BeforeErase(t.Context(), "/old-1")
	early.onPVCDeleted(t.Context(), annotateForRebuild(pvcWithUID("first")))
	assert.True(t, early.checker.report().Violated(DiskErased))

	late, _ := auditorWithOneBroker(t.Context())
	late.onPVCDeleted(t.Context(), annotateForRebuild(pvcWithUID("first")))
	late.BeforePodStart(Disk{Pod: "broker-0", Folder: "/new-0/data"})
	late.BeforeErase(t.Context(), "/new-0")
	assert.True(t, late.checker.report().Violated(DiskErased))
}

func TestErasureCheckWaitsForPVCDeletionEvent(t *testing.T) {
	a, _ := auditorWithOneBroker(t.Context())
	client, tombstone := fake.NewClientset(), make(chan struct{})
	noteMissing := sync.OnceFunc(func() { close(tombstone) })
	client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		noteMissing()
		return false, nil, nil
	})
	a.client = client
	var watch sync.WaitGroup
	watch.Go(func() {
		<-tombstone
		a.onPVCDeleted(t.Context(), annotateForRebuild(pvcWithUID("first")))
	})
	a.BeforeErase(t.Context(), "/old-1")
	noteMissing()
	watch.Wait()
	assert.Empty(t, a.checker.violations)
}
