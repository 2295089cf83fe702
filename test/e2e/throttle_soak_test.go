//go:build soak

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/prometheus"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

func (r *runner) awaitThrottle(reason string, causes ...upgrade.ThrottleCause) upgrade.Progress {
	r.t.Helper()
	return *r.await(fmt.Sprint("a throttle that is ", causes, " with ", reason), func(status upgrade.Status) bool {
		return status.Progress != nil && slices.Contains(causes, status.Progress.ThrottleCause) && strings.Contains(status.Progress.ThrottleReason, reason)
	}).Progress
}

// A firing gate keeps the move slow, while the worker is killed and a follower restarts. Kafka 3.9 hides the rates that
// are set on its brokers.
func TestTheDefaultThrottleOnKafka(t *testing.T) {
	for _, version := range []string{"4.1", "3.9"} {
		t.Run(version, func(t *testing.T) {
			k := newKafkaRunner(t, lab.Options{SpareNodes: 1, NoThrottle: true, BytesPerBroker: 200 << 20, KafkaVersion: version})
			programs, err := tools.Find()
			require.NoError(t, err)
			monitor, err := prometheus.Start(t.Context(), programs, t.TempDir())
			require.NoError(t, err)
			t.Cleanup(monitor.Stop)
			const gate = `gates: {latency: {prometheus: {url: %q, query: 'count(ALERTS{alertname="Slow"}) or vector(0)', limit: 0.5}}}`
			k.runner = k.withConfig(fmt.Sprintf(gate, monitor.URL))
			placement, throttles := k.placement(), k.throttles()
			worker := k.startWorker()
			k.start("--nodes", "old-0", "--provider", "lab", "--gates", "latency")
			assert.Less(t, k.awaitMove().Throttle, upgrade.Bytes(10<<20), "the move starts gently")

			require.NoError(t, monitor.Fire(t.Context(), "Slow", nil))
			slow := k.awaitThrottle("above its limit", upgrade.ThrottleFloor)
			for name, value := range k.throttles() {
				assert.Regexp(t, `^\S+ `+followerThrottledReplicas+`=(\d+:3,?)*$`, name+"="+value, "only the new replicas are throttled")
			}

			worker.stop(syscall.SIGKILL)
			k.startWorker()
			next := k.await("the next worker to report", func(status upgrade.Status) bool {
				return status.Progress != nil && status.Progress.BytesLeft < slow.BytesLeft-20<<20
			})
			assert.Less(t, next.Progress.Throttle, upgrade.Bytes(3<<20), "the next worker keeps the rate")

			allowStart := k.BlockPodStart("broker-1")
			require.NoError(t, k.Client.CoreV1().Pods(lab.Namespace).Delete(t.Context(), "broker-1", metav1.DeleteOptions{}))
			assert.Zero(t, k.awaitThrottle("broker 1 is down", upgrade.ThrottleLifted).Throttle)
			allowStart()
			k.awaitInSync(1)
			require.NoError(t, monitor.Resolve(t.Context(), "Slow"))

			k.awaitThrottle("clients are well", upgrade.ThrottleRaised)
			k.awaitCleanEnd(upgrade.PhaseSucceeded)
			k.requirePlacement(placement)
			assert.Equal(t, throttles, k.throttles())
		})
	}
}

func (k kafkaRunner) awaitInSync(broker int32) {
	k.t.Helper()
	k.eventually(fmt.Sprintf("broker %d to be in sync", broker), func(ctx context.Context) bool {
		metadata, err := k.admin.Metadata(ctx)
		inSync := err == nil && slices.Contains(metadata.Brokers.NodeIDs(), broker)
		for _, topic := range metadata.Topics {
			for _, p := range topic.Partitions {
				inSync = inSync && (!slices.Contains(p.Replicas, broker) || slices.Contains(p.ISR, broker))
			}
		}
		return inSync
	})
}

// With no worker to lift the limit, the rate stays at the cluster's ceiling, which is below the rate of writes.
func TestARestartedFollowerRejoinsUnderTheDefaultThrottle(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1, NoThrottle: true, BytesPerBroker: 48 << 20})
	k.setLeaderRate(1024, 0, 1, 2) // no topic lists a replica, so this is only a ceiling
	k.eventually("the plan to show the ceiling", func(context.Context) bool {
		return strings.Contains(fmt.Sprint(k.plan(0, "--nodes", "old-0").Notes), "own throttle of 1")
	})
	worker := k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab")
	assert.EqualValues(t, 1024, k.awaitThrottle("own throttle", upgrade.ThrottleCeiling, upgrade.ThrottleFloor).Throttle)
	worker.stop(syscall.SIGKILL)

	k.killPod("broker-1")
	k.awaitInSync(1)
	moves, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(t.Context(), k.client)
	require.NoError(t, err)
	require.NotEmpty(t, moves.Topics, "the move is still held back")

	k.setLeaderRate(1<<30, 0, 1, 2)
	k.startWorker()
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestThePlanNamesAConsumerGroupThatDecantMayNotRead(t *testing.T) {
	k := newKafkaRunnerWithACLs(t)
	limited := k.withListener(kafka.PlainPort, "auth: {secret: broker-admin, mechanism: PLAIN, username: "+kafka.LimitedUser+"}")
	consumer, err := k.KafkaClient(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
	require.NoError(t, err)
	defer consumer.Close()
	require.NoError(t, consumer.PollRecords(k.ctx, 1).Err())

	acls := documentedACLs(t)
	k.setACLs(acls...)
	assert.Contains(t, fmt.Sprint(limited.plan(0, "--nodes", "old-0").Notes), "without the consumer lag of billing")

	describeGroups := acls[0]
	describeGroups.ResourceType, describeGroups.ResourceName, describeGroups.Operation = kmsg.ACLResourceTypeGroup, "*", kmsg.ACLOperationDescribe
	k.setACLs(append(acls, describeGroups)...)
	assert.NotContains(t, fmt.Sprint(limited.plan(0, "--nodes", "old-0").Notes), "consumer lag")
}

func TestACloudsDrainLiftsTheLimitOfAnUpgradeThatIsAlreadyEmptyingTheNode(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4}).withConfig("guard: {drainLimit: 1h}")
	r.startWorker()
	r.startWithMovesPaused("--provider", "lab-reboot")
	r.awaitThrottle("", upgrade.ThrottleStarting)

	// The node has Decant's cordon already, so only a taint shows that somebody else drains it.
	setTaints := func(taints string) {
		_, err := r.Client.CoreV1().Nodes().Patch(t.Context(), "old-0", types.MergePatchType, []byte(`{"spec":{"taints":`+taints+`}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	setTaints(`[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]`)
	// Start the upgrade as the guard does. The command line would refuse a node that is locked.
	require.NoError(t, r.upgrades.Start(t.Context(), "drain-old-0", upgrade.Request{Nodes: []string{"old-0"}, Trigger: upgrade.TriggerDrain}))
	r.awaitThrottle("the cloud limits the time", upgrade.ThrottleLifted)
	setTaints("null")
	r.awaitThrottle("", upgrade.ThrottleStarting)
	r.Redpanda.ResumeMoves()
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}
