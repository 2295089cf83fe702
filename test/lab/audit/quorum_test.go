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

// laggards are the pods that have not caught up.
type laggards map[string]bool

func (l laggards) CaughtUp(_ context.Context, pod string, _ time.Time) bool { return !l[pod] }

// startBlank starts a voter on a folder that does not exist, which also names its claim.
func startBlank(a *Auditor, pod, folder string) {
	a.Mounted(Disk{Pod: pod, Folder: "/absent/" + folder, Claim: "datadir-" + pod, ClaimUID: types.UID(folder)})
	a.Quorum.Started(pod)
}

func threeVoters(t *testing.T, cluster Cluster, dynamic bool) (*Auditor, laggards) {
	pods, behind := []string{"a", "b", "c"}, laggards{}
	a := New(fake.NewClientset(claimOf("a"), claimOf("b"), claimOf("c")), cluster, nil)
	a.Quorum = NewQuorum(pods, behind, dynamic)
	require.Error(t, a.Quorum.Begin(t.Context()))
	for _, pod := range pods {
		startBlank(a, pod, pod)
	}
	require.NoError(t, a.Quorum.Begin(t.Context()))
	return a, behind
}

func TestAQuorumIsLostOnlyWhileAMajorityIsDown(t *testing.T) {
	a, _ := threeVoters(t, NoBrokers{}, false)
	a.Quorum.Stopped("a")
	a.Quorum.Started("a")
	a.Quorum.Stopped("b")
	require.Empty(t, a.Quorum.violations())

	a.Quorum.Stopped("c")
	a.Quorum.Started("c")
	require.Len(t, a.Quorum.violations(), 1)
	assert.Equal(t, "quorum-lost: the 3 voters had no majority while b was down and c was down", a.Quorum.violations()[0].String())
}

func TestABlankMemberVotesOnlyInAStaticQuorum(t *testing.T) {
	for _, dynamic := range []bool{false, true} {
		a, behind := threeVoters(t, NoBrokers{}, dynamic)
		behind["a"] = true
		startBlank(a, "a", "a2")
		a.Quorum.Stopped("b")
		assert.Equal(t, dynamic, Report{Violations: a.Quorum.violations()}.Broke(QuorumLost))
	}
}

func TestAVoterMayNotBeErasedWhileAnotherIsDown(t *testing.T) {
	a, _ := threeVoters(t, NoBrokers{}, false)
	a.Quorum.Stopped("a")
	a.Erasing(t.Context(), "/absent/a")
	require.Empty(t, a.Quorum.violations())

	a.claimDeleted(t.Context(), claimOf("b"))
	require.Len(t, a.Quorum.violations(), 1)
	assert.Equal(t, "voter-erased: claim datadir-b was deleted while a was down", a.Quorum.violations()[0].String())
}

func TestAVoterMayNotBeErasedBeforeABlankOneHasCaughtUp(t *testing.T) {
	for _, lagging := range []bool{false, true} {
		a, behind := threeVoters(t, NoBrokers{}, false)
		behind["a"] = lagging
		startBlank(a, "a", "a2")
		a.Erasing(t.Context(), "/absent/b")
		assert.Equal(t, lagging, Report{Violations: a.Quorum.violations()}.Broke(VoterErased))
	}
}

func TestACombinedPodIsJudgedAsBrokerAndAsVoter(t *testing.T) {
	a, _ := threeVoters(t, &scriptedCluster{replicas: []string{"orders/0"}}, false)
	a.Quorum.Stopped("a")
	a.Erasing(t.Context(), "/absent/c")
	assert.True(t, a.judge.report().Broke(DiskErased))
	assert.True(t, Report{Violations: a.Quorum.violations()}.Broke(VoterErased))
}
