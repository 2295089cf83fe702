package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// The cluster's own throttle stalls the move, while a topic is created on the broker and its pod is killed.
func TestKafkaLateTopicAndPodKilledMidMove(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1, FirstBrokerID: 7})
	placement, disk := k.placement(), k.diskUID("broker-0")
	assert.Contains(t, blockerOf(t, k.plan(3, "--nodes", "old-0", "--surge", "never"), upgrade.ReasonReplicationFactor).Message, "__consumer_offsets")
	k.setLeaderRate(1, 7, 8, 9)
	k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab")
	progress := k.awaitMove()
	assert.Positive(t, progress.ReplicasLeft)
	assert.Positive(t, progress.BytesLeft)

	require.NoError(t, k.createTopic("late", 7, 8, 9))
	placement["late/0"] = []int32{7, 8, 9}
	k.eventually("the late topic to move", func(context.Context) bool { return slices.Equal(k.placement()["late/0"], []int32{10, 8, 9}) })
	assert.Equal(t, "old-0", k.killPod("broker-0").Spec.NodeName)
	assert.Equal(t, disk, k.diskUID("broker-0"))

	k.setLeaderRate(1<<30, 7, 8, 9)
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.NotEqual(t, disk, k.diskUID("broker-0"))
	k.requirePlacement(placement)
	assert.Equal(t, []int32{7, 8, 9}, k.registeredBrokers(), "the surge broker is unregistered")
}

func TestKafkaAbortRestoresLayoutAndThrottles(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1})
	// The lab's topics throttle every replica. Here one topic gets no list of throttled replicas, and another gets
	// somebody else's list.
	k.alterTopic("orders", kadm.AlterConfig{Op: kadm.DeleteConfig, Name: leaderThrottledReplicas}, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: followerThrottledReplicas})
	k.alterTopic("payments", kadm.AlterConfig{Op: kadm.SetConfig, Name: leaderThrottledReplicas, Value: new("0:1")})
	k.eventually("the lists to change", func(context.Context) bool {
		now := k.throttles()
		return now["orders "+leaderThrottledReplicas] == "" && now["payments "+leaderThrottledReplicas] == "0:1"
	})
	placement, throttles, disk := k.placement(), k.throttles(), k.diskUID("broker-0")
	k.withShortStallAfter().startWorker()
	k.start("--nodes", "old-0", "--throttle", "1KiB")
	k.awaitBlocker(upgrade.ReasonStalled, "no progress")
	during := k.throttles()
	assert.Equal(t, "1024", during["0 "+leaderRate])
	assert.Regexp(t, `^\d+:3`, during["orders "+followerThrottledReplicas])

	k.decant(0, "abort", id)
	k.await("the moves to be cancelled", func(status upgrade.Status) bool { return status.Nodes[0].State == upgrade.TaskAborted })

	// The replicas that had already moved would return just as slowly, so a person raises the rates. Decant must leave
	// those new rates in place.
	raised := new("100000000")
	raise := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: leaderRate, Value: raised}, {Op: kadm.SetConfig, Name: followerRate, Value: raised}}
	_, _ = k.admin.AlterBrokerConfigs(t.Context(), raise, 3) // The surge broker is already gone if nothing had moved.
	k.requireAltered(k.admin.AlterBrokerConfigs(t.Context(), raise, 0, 1, 2))
	for id := range 3 {
		throttles[fmt.Sprint(id, " ", leaderRate)], throttles[fmt.Sprint(id, " ", followerRate)] = *raised, *raised
	}

	assert.Equal(t, upgrade.AbortRolledBack, k.awaitCleanEnd(upgrade.PhaseAborted).Abort)
	assert.Equal(t, disk, k.diskUID("broker-0"))
	k.requirePlacement(placement)
	assert.Equal(t, throttles, k.throttles())
	assert.Len(t, k.brokerPods(), 3)
}
