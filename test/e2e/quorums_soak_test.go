//go:build soak

package e2e

// These tests run brokers with real KRaft controllers and a real ZooKeeper ensemble. The auditor checks their quorums.

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func (k kafkaRunner) quorum() kmsg.DescribeQuorumResponseTopicPartition {
	k.t.Helper()
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}
	answer, err := request.RequestWith(k.t.Context(), k.client)
	require.NoError(k.t, err)
	return answer.Topics[0].Partitions[0]
}

// leaderNode is the node of the active controller. The lab numbers controllers in the order of their nodes.
func (k kafkaRunner) leaderNode() string {
	quorum, before := k.quorum(), 0
	for _, voter := range quorum.CurrentVoters {
		if voter.ReplicaID < quorum.LeaderID {
			before++
		}
	}
	return fmt.Sprint("old-", before)
}

func TestColocatedWithZooKeeper(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{ZooKeeper: true, SharedPDB: true})
	disks := []any{k.diskUID("broker-0"), k.diskUID("zookeeper-0")}
	k.startWorker()
	k.start("--nodes", "old-0", "--disk", "keep", "--disk-survives")
	k.awaitHandover("old-0")
	assert.Empty(t, k.pod("broker-0").Spec.NodeName+k.pod("zookeeper-0").Spec.NodeName, "both have stopped")
	require.NoError(t, k.RebootNode(t.Context(), "old-0"))
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, disks, []any{k.diskUID("broker-0"), k.diskUID("zookeeper-0")})
}

func TestZooKeeperMembersAreRebuiltOneAtATime(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{ZooKeeper: true, Traces: true}).withShortStallAfter()
	leader := slices.IndexFunc([]string{"zookeeper-0", "zookeeper-1", "zookeeper-2"}, func(pod string) bool {
		answer, err := r.ZooKeeper.SendCommand(t.Context(), pod, "srvr")
		return err == nil && strings.Contains(answer, "Mode: leader")
	})
	disk := r.diskUID("zookeeper-0")
	r.startWorker()
	r.start("-l", "pool=old", "--provider", "lab", "--max-unavailable", "3")
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, fmt.Sprint("old-", leader), r.nodesInCloudCalls("/remove")[2], "the leader goes last")
	assert.NotEqual(t, disk, r.diskUID("zookeeper-0"))
	assert.Contains(t, fmt.Sprint(taskOf(status, "old-0").Proofs), "are caught up with the leader")
	r.requireTraced("zookeeper ")
}

// The test upgrades the leader's node, so that the voter is replaced just after an election.
func TestARebuiltVoterRejoinsADynamicQuorum(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, Colocate: true, DynamicQuorum: true, MoveTime: fastMove})
	directories := func() (all [][16]byte) {
		for _, voter := range k.quorum().CurrentVoters {
			all = append(all, voter.ReplicaDirectoryID)
		}
		return all
	}
	before := directories()
	k.startWorker()
	k.start("--nodes", k.leaderNode(), "--provider", "lab-reboot")
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	after := directories()
	require.Len(t, after, 3)
	assert.Len(t, slices.DeleteFunc(after, func(directory [16]byte) bool { return slices.Contains(before, directory) }), 1)
}

func TestACombinedNodeIsEmptiedAndItsStaticVoterRebuilt(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Combined: true, SpareNodes: 1, MoveTime: fastMove})
	placement, disk := k.placement(), k.diskUID("broker-0")
	assert.Regexp(t, "second StatefulSet.*rebuild", blockerOf(t, k.plan(3, "--nodes", "old-0"), upgrade.ReasonVoter).Fix)
	k.shell("kubectl -n streaming annotate statefulset broker decant/surge-roles=broker")
	k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab-reboot")
	status := k.awaitPhase(upgrade.PhaseSucceeded)
	k.requireCleanAudit()
	assert.Equal(t, []string{"broker has decant/surge-roles"}, k.leftovers())
	assert.NotEqual(t, disk, k.diskUID("broker-0"))
	assert.Regexp(t, "show it fenced; voters", fmt.Sprint(status.Nodes[0].Proofs))
	k.requirePlacement(placement)
}

// The second node comes back with empty disks. Kafka itself would hide that, because the broker keeps its id and copies
// its data again.
func TestColocatedWithKRaftAndRebootWipedDisk(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Colocate: true, SharedPDB: true})
	placement := k.placement()
	plan := k.plan(0, keepAll...)
	assert.Contains(t, fmt.Sprint(plan.Notes), "Decant deletes controller-")
	require.Len(t, plan.Nodes, 3)
	assert.Equal(t, k.leaderNode(), plan.Nodes[2].Name, "the leader goes last")
	first, second := plan.Nodes[0], plan.Nodes[1]
	pods := []any{k.pod(first.Broker.Pod).UID, k.pod(first.Others[0].Pod).UID}
	disks := []any{k.diskUID(first.Broker.Pod), k.diskUID(first.Others[0].Pod)}

	k.startWorker()
	k.start(append(keepAll, "--canary", "1", "--max-unavailable", "3")...)
	k.awaitPhase(upgrade.PhaseAwaitingApproval)
	assert.NotContains(t, pods, k.pod(first.Broker.Pod).UID)
	assert.NotContains(t, pods, k.pod(first.Others[0].Pod).UID)
	assert.Equal(t, disks, []any{k.diskUID(first.Broker.Pod), k.diskUID(first.Others[0].Pod)})
	k.requirePlacement(placement)
	k.requireCleanAudit()

	k.Cloud.WipeOnReboot(second.Name)
	k.decant(0, "approve", id)
	k.awaitBlocker(upgrade.ReasonDiskLost, second.Broker.Pod)
	k.decant(0, "abort", id)
	k.awaitPhase(upgrade.PhaseAborted)
	assert.Equal(t, []string{first.Name, second.Name}, k.nodesInCloudCalls("/reboot"))
	assert.Empty(t, k.leftovers())
	k.replayHistories()
}
