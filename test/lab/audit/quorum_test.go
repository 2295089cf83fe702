package audit

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
)

// laggingVoters are the pods that have not caught up.
type laggingVoters map[string]bool

func (l laggingVoters) CaughtUp(_ context.Context, pod string, _ time.Time) bool { return !l[pod] }

// startOnEmptyDisk starts a voter on a folder that does not exist. The folder's name is also the UID of its PVC.
func startOnEmptyDisk(a *Auditor, pod, folder string) {
	a.BeforePodStart(Disk{Pod: pod, Folder: "/absent/" + folder, PVC: "datadir-" + pod, PVCUID: types.UID(folder)})
	a.Quorum.podStarted(pod)
}

func threeVoters(t *testing.T, cluster Observer, dynamic bool) (*Auditor, laggingVoters) {
	pods, behind := []string{"a", "b", "c"}, laggingVoters{}
	a := New(fake.NewClientset(pvcWithUID("a"), pvcWithUID("b"), pvcWithUID("c")), cluster, nil)
	a.Quorum = NewQuorum(pods, behind, dynamic)
	require.Error(t, a.Quorum.Start(t.Context()))
	for _, pod := range pods {
		startOnEmptyDisk(a, pod, pod)
	}
	require.NoError(t, a.Quorum.Start(t.Context()))
	return a, behind
}

func TestQuorumIsLostOnlyWhileMajorityIsDown(t *testing.T) {
	a, _ := threeVoters(t, NoBrokers{}, false)
	a.Quorum.podStopped("a")
	a.Quorum.podStarted("a")
	a.Quorum.podStopped("b")
	require.Empty(t, a.Quorum.violations())

	a.Quorum.podStopped("c")
	a.Quorum.podStarted("c")
	require.Len(t, a.Quorum.violations(), 1)
	assert.Equal(t, "quorum-lost: the 3 voters had no majority while b was down and c was down", a.Quorum.violations()[0].String())
}

func TestVoterOnEmptyDiskCountsOnlyInStaticQuorum(t *testing.T) {
	for _, dynamic := range []bool{false, true} {
		a, behind := threeVoters(t, NoBrokers{}, dynamic)
		behind["a"] = true
		startOnEmptyDisk(a, "a", "a2")
		a.Quorum.podStopped("b")
		assert.Equal(t, dynamic, Report{Violations: a.Quorum.violations()}.Violated(QuorumLost))
	}
}

func TestErasingVoterWhileAnotherIsDownIsViolation(t *testing.T) {
	a, _ := threeVoters(t, NoBrokers{}, false)
	a.Quorum.podStopped("a")
	a.BeforeErase(t.Context(), "/absent/a")
	require.Empty(t, a.Quorum.violations())

	a.onPVCDeleted(t.Context(), pvcWithUID("b"))
	require.Len(t, a.Quorum.violations(), 1)
	assert.Equal(t, "voter-erased: PVC datadir-b was deleted while a was down", a.Quorum.violations()[0].String())
}

func TestErasingVoterBeforeAnotherHasCaughtUpIsViolation(t *testing.T) {
	for _, lagging := range []bool{false, true} {
		a, behind := threeVoters(t, NoBrokers{}, false)
		behind["a"] = lagging
		startOnEmptyDisk(a, "a", "a2")
		a.BeforeErase(t.Context(), "/absent/b")
		assert.Equal(t, lagging, Report{Violations: a.Quorum.violations()}.Violated(VoterErased))
	}
}

func TestCombinedPodIsCheckedAsBrokerAndAsVoter(t *testing.T) {
	a, _ := threeVoters(t, &fakeObserver{replicas: []string{"orders/0"}}, false)
	a.Quorum.podStopped("a")
	a.BeforeErase(t.Context(), "/absent/c")
	assert.True(t, a.checker.report().Violated(DiskErased))
	assert.True(t, Report{Violations: a.Quorum.violations()}.Violated(VoterErased))
}
