package activities

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/upgrade"
)

// fakeKafka is a cluster in which pod broker-0 was broker 0 and is now broker 7. It counts the writes that it receives.
type fakeKafka struct {
	system.BrokerCluster
	system.Decommissioner
	state                observed.Cluster
	answers              map[string]int32
	copiesErr            error
	replicasLeft, writes int
}

func (k *fakeKafka) Name() string { return "kafka" }

func (k *fakeKafka) Recognize(*corev1.Pod) (string, bool) { return "broker", true }

func (k *fakeKafka) Connect(context.Context, system.ConnectConfig) (system.Cluster, error) {
	return k, nil
}

func (k *fakeKafka) Close() {}

func (k *fakeKafka) Observe(context.Context) (observed.Cluster, error) { return k.state, nil }

func (k *fakeKafka) Identify(_ context.Context, pod *corev1.Pod) (observed.Identity, error) {
	if id, answers := k.answers[pod.Name]; answers {
		return observed.Identity{ClusterID: k.state.ID, BrokerID: id}, nil
	}
	return observed.Identity{}, errors.New("timeout")
}

func (k *fakeKafka) InSyncCopies(context.Context, int32) (observed.Copies, error) {
	return observed.Copies{BrokerDown: true}, k.copiesErr
}

func (k *fakeKafka) ContinueDecommission(context.Context, int32, system.MoveOptions) (system.MoveStatus, error) {
	return system.MoveStatus{Done: k.replicasLeft == 0, ReplicasLeft: k.replicasLeft}, nil
}

func (k *fakeKafka) CheckEmpty(context.Context, int32) (system.EmptyCheck, error) {
	return system.EmptyCheck{Empty: true, OutOfService: true}, nil
}

func (k *fakeKafka) Decommission(context.Context, int32, system.MoveOptions) error {
	k.writes++
	return nil
}

func (k *fakeKafka) Unregister(context.Context, int32) error {
	k.writes, k.state.Fenced = k.writes+1, nil
	return nil
}

// The workflow's proof is old by the time that an activity acts, so each case changes the cluster after that proof.
func TestAGhostIsProvenAgainByTheActivityThatActs(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*fakeKafka)
		acts     int
		returned bool
		blocked  upgrade.Reason
	}{
		"nothing has changed":           {change: func(*fakeKafka) {}, acts: 1},
		"its successor does not answer": {change: func(k *fakeKafka) { delete(k.answers, "broker-0") }, blocked: upgrade.ReasonIdentity},
		"another pod does not answer":   {change: func(k *fakeKafka) { delete(k.answers, "broker-1") }, blocked: upgrade.ReasonBrokersDown},
		"the copies are unknown":        {change: func(k *fakeKafka) { k.copiesErr = errors.New("timeout") }, blocked: upgrade.ReasonUnreachable},
		"fenced brokers are not listed": {change: func(k *fakeKafka) { k.state.Fenced, k.state.WhyFencedUnknown = nil, "too old" }, blocked: upgrade.ReasonIdentity},
		"somebody has removed it":       {change: func(k *fakeKafka) { k.state.Fenced = nil }},
		"its old disk has returned": {change: func(k *fakeKafka) {
			k.state.Brokers[0].ID, k.state.Fenced[0].ID, k.answers["broker-0"] = 0, 7, 0
		}, returned: true},
	} {
		for _, activity := range []string{"DecommissionGhost", "UnregisterGhost"} {
			t.Run(name+"/"+activity, func(t *testing.T) {
				cluster, outcome := runOnGhost(t, activity, c.change)
				assert.Equal(t, c.acts, cluster.writes)
				assert.Equal(t, c.returned, outcome.Value.Returned)
				if assert.Equal(t, c.blocked == "", outcome.Done) && !outcome.Done {
					assert.Equal(t, c.blocked, outcome.Wait.Blockers[0].Reason)
				}
			})
		}
	}
}

func TestAGhostWithAReplicaIsNotUnregistered(t *testing.T) {
	cluster, outcome := runOnGhost(t, "UnregisterGhost", func(k *fakeKafka) { k.replicasLeft = 1 })
	assert.False(t, outcome.Done)
	assert.Zero(t, cluster.writes)
}

// runOnGhost runs an activity until it is done, or waits for anything other than the end of the ghost's listing.
func runOnGhost(t *testing.T, activity string, change func(*fakeKafka)) (*fakeKafka, Outcome[GhostVerdict]) {
	api := fake.NewClientset(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	})
	cluster := &fakeKafka{answers: map[string]int32{}, state: observed.Cluster{
		ID: "id", SystemRules: kafka.Rules{}, Fenced: []observed.Broker{{ID: 0, Host: "broker-0", Pod: "broker-0"}},
	}}
	for ordinal, id := range []int32{7, 1} {
		name := fmt.Sprint("broker-", ordinal)
		require.NoError(t, api.Tracker().Add(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "streaming", Name: name}, Spec: corev1.PodSpec{NodeName: "node"},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"},
		}))
		cluster.answers[name], cluster.state.Brokers = id, append(cluster.state.Brokers, observed.Broker{ID: id, Host: name, Pod: name, Alive: true})
	}
	change(cluster)

	a := &Activities{Kube: kubetest.New(api), Clock: clock.RealClock{}, PollInterval: time.Millisecond}
	t.Cleanup(a.Kube.Close)
	var err error
	a.Catalog, err = system.NewCatalog(a.Kube, []system.System{cluster}, nil)
	require.NoError(t, err)
	call := Call{Owner: Owner{Upgrade: "ghosts", Run: "run"}}
	in := GhostTarget{Cluster: model.ClusterRef{Namespace: "streaming", Name: "broker", System: "kafka", ID: "id"}, Ghost: upgrade.Ghost{ID: 0, Successor: new(int32(7))}}
	require.NoError(t, a.Kube.LockCluster(t.Context(), call.Owner, in.Cluster))

	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.RegisterActivity(a)
	for {
		encoded, err := environment.ExecuteActivity(activity, call, in)
		require.NoError(t, err)
		var outcome Outcome[GhostVerdict]
		require.NoError(t, encoded.Get(&outcome))
		if outcome.Done || !strings.Contains(outcome.Wait.WaitingFor, "to stop listing") {
			return cluster, outcome
		}
	}
}
