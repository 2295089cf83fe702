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

// scriptedCluster has one broker, number 0, which owns every disk.
type scriptedCluster struct {
	replicas []string
	inSync   []int
	down     bool
}

func (c *scriptedCluster) Owner(string) (int, bool) { return 0, true }

func (c *scriptedCluster) Observe(context.Context) (View, error) {
	if c.down {
		return View{}, errors.New("no broker answers")
	}
	return View{Replicas: map[int][]string{0: c.replicas}, Copies: map[string]Copies{"orders/0": {InSync: c.inSync, Minimum: 2}}}, nil
}

func claimOf(uid types.UID) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "datadir-" + string(uid), UID: uid}}
}

func toRebuild(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Annotations = map[string]string{"decant/rebuild": "upgrade-1"}
	return claim
}

func fullBroker(ctx context.Context) (*Auditor, *scriptedCluster) {
	cluster := &scriptedCluster{replicas: []string{"orders/0"}, inSync: []int{0, 1, 2}}
	a := New(fake.NewClientset(claimOf("first")), cluster, nil)
	a.Mounted(Disk{Pod: "broker-0", Folder: "/old-1/data", Claim: "datadir-broker-0", ClaimUID: "first"})
	a.observe(ctx)
	return a, cluster
}

func TestALossIsJudgedByAFreshView(t *testing.T) {
	a, cluster := fullBroker(t.Context())
	cluster.replicas = nil
	a.claimDeleted(t.Context(), claimOf("first"))
	a.Erasing(t.Context(), "/old-1")
	assert.Empty(t, a.judge.violations)
}

func TestSilenceDoesNotExcuseALoss(t *testing.T) {
	a, cluster := fullBroker(t.Context())
	cluster.down = true
	a.Erasing(t.Context(), "/old-1")
	assert.True(t, a.judge.report().Broke(DiskErased))
}

func TestOnlyABrokersLatestDiskCounts(t *testing.T) {
	a, _ := fullBroker(t.Context())
	a.Mounted(Disk{Pod: "broker-0", Folder: "/old-10/data", Claim: "datadir-broker-0", ClaimUID: "second"})
	a.claimDeleted(t.Context(), claimOf("first"))
	a.Erasing(t.Context(), "/old-1")
	assert.Empty(t, a.judge.violations)

	a.claimDeleted(t.Context(), claimOf("second"))
	assert.True(t, a.judge.report().Broke(ClaimDeleted))
}

func TestCopiesExcuseOnlyTheLossOfAClaimMarkedForARebuild(t *testing.T) {
	for name, c := range map[string]struct {
		claim     *corev1.PersistentVolumeClaim
		inSync    []int
		down      bool
		violation string
	}{
		"enough copies":        {claim: toRebuild(claimOf("first")), inSync: []int{1, 2}},
		"a move cut short":     {claim: claimOf("first"), inSync: []int{1, 2}, violation: "while broker 0 had 1 replicas"},
		"its own copy counted": {claim: toRebuild(claimOf("first")), inSync: []int{0, 1}, violation: "orders/0 had replicas [1] in sync elsewhere, and needs 2"},
		"no leader":            {claim: toRebuild(claimOf("first")), violation: "orders/0 had replicas [] in sync elsewhere"},
		"no broker answers":    {claim: toRebuild(claimOf("first")), down: true, violation: "while broker 0 had 1 replicas"},
	} {
		a, cluster := fullBroker(t.Context())
		cluster.inSync, cluster.down = c.inSync, c.down
		a.claimDeleted(t.Context(), c.claim)
		a.Erasing(t.Context(), "/old-1")
		if c.violation == "" {
			assert.Empty(t, a.judge.violations, name)
			continue
		}
		require.True(t, a.judge.report().Broke(ClaimDeleted), name)
		assert.Contains(t, a.judge.violations[0].Message, c.violation, name)
	}
}

func TestARebuildExcusesNoEarlierLossAndNoLaterDisk(t *testing.T) {
	early, _ := fullBroker(t.Context())
	early.Erasing(t.Context(), "/old-1")
	early.claimDeleted(t.Context(), toRebuild(claimOf("first")))
	assert.True(t, early.judge.report().Broke(DiskErased))

	late, _ := fullBroker(t.Context())
	late.claimDeleted(t.Context(), toRebuild(claimOf("first")))
	late.Mounted(Disk{Pod: "broker-0", Folder: "/new-0/data"})
	late.Erasing(t.Context(), "/new-0")
	assert.True(t, late.judge.report().Broke(DiskErased))
}

func TestAnErasureWaitsForTheNewsOfItsClaim(t *testing.T) {
	a, _ := fullBroker(t.Context())
	client, missed := fake.NewClientset(), make(chan struct{})
	noteMissing := sync.OnceFunc(func() { close(missed) })
	client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		noteMissing()
		return false, nil, nil
	})
	a.client = client
	var watch sync.WaitGroup
	watch.Go(func() {
		<-missed
		a.claimDeleted(t.Context(), toRebuild(claimOf("first")))
	})
	a.Erasing(t.Context(), "/old-1")
	noteMissing()
	watch.Wait()
	assert.Empty(t, a.judge.violations)
}
