package brokers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

var (
	kafka          = brokers.Options{Kind: brokers.Kafka}
	orders         = brokerstest.Orders
	firstPartition = brokers.PartitionID{Topic: orders.Name}
)

func TestKafkaFencesACrashedBrokerLateAndAStoppedBrokerAtOnce(t *testing.T) {
	brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, FirstID: 100}, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.Processes["broker-0"].Kill()
		require.Equal(t, []int32{100}, f.Down())
		outage := f.IfStopped("broker-1")
		require.Len(t, outage.BelowMinimum, 6)
		require.Empty(t, outage.KnownToController)
		require.Equal(t, 9*time.Second, f.AdvanceUntil(func() bool { return !f.Metadata().Alive(100) }))
		require.Len(t, f.IfStopped("broker-1").KnownToController, 6)

		f.StartPod("broker-0")
		f.AdvanceUntil(f.Healthy)
		require.Zero(t, f.IfStopped("broker-1"))
		f.StopPod("broker-1")
		require.ElementsMatch(t, []int32{100, 102}, f.Partition(1).InSync)
		require.Empty(t, f.Kafka.Unavailable())
	})
}

func TestKafkaBrokerIsReadyWhileItReplicatesToAnEmptyDisk(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.Wipe("broker-0")
		f.StartPod("broker-0")
		require.GreaterOrEqual(t, f.AdvanceUntil(f.Processes["broker-0"].Ready), 9*time.Second, "the old session must end first")
		require.Len(t, f.Kafka.ContentsOf(f.Disks["broker-0"]).Partial, 6)
		require.Len(t, f.IfLost(f.Disks["broker-1"]).BelowMinimum, 6)
		require.Len(t, f.IfLost(f.Disks["broker-1"], f.Disks["broker-2"]).LastCopy, 6)

		f.AdvanceUntil(f.Healthy)
		require.Len(t, f.Kafka.ContentsOf(f.Disks["broker-0"]).Complete, 6)
		require.Equal(t, 6*orders.Bytes, f.Kafka.BytesCopied())
		require.Zero(t, f.BytesMoved())
		require.Empty(t, f.Lost())
		f.AdvanceUntil(func() bool { return f.Partition(0).Leader == 0 })
	})
}

func TestKafkaLetsTheLastReplicaInSyncLeadFromAnEmptyDisk(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.StopPod("broker-0")
		f.StopPod("broker-1")
		f.Wipe("broker-2")
		require.Empty(t, f.Lost(), "broker 1 has all that was acknowledged")
		f.StartPod("broker-1")
		f.Advance(time.Minute)
		require.Equal(t, brokers.NoBroker, f.Partition(0).Leader)

		f.StartPod("broker-0")
		f.StartPod("broker-2")
		f.AdvanceUntil(f.Healthy)
		require.NoError(t, f.Kafka.DeleteTopic(orders.Name))
		require.Len(t, f.Lost(), 6)
	})
}

func TestKafkaListsOldAndNewReplicasDuringAMoveAndCanCancelIt(t *testing.T) {
	brokerstest.Run(t, kafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		var writes []brokers.Write
		f.BeforeWrite = func(w brokers.Write) {
			require.Equal(t, w.From, f.Partition(0).Replicas)
			writes = append(writes, w)
		}
		require.ErrorIs(t, f.Reassign(brokers.Decant, firstPartition, []int32{7, 1, 2}), brokers.ErrRefused)
		require.NoError(t, f.Reassign(brokers.Person, firstPartition, []int32{3, 1, 2}))
		require.Equal(t, []int32{3, 1, 2, 0}, f.Partition(0).Replicas)
		require.Equal(t, []brokers.ActiveChange{{Verb: brokers.Reassign, Subject: "orders/0", By: brokers.Person}}, f.ActiveChanges())
		require.NoError(t, f.Kafka.CancelMove(brokers.Decant, firstPartition))
		require.Equal(t, []int32{1, 2, 0}, f.Partition(0).Replicas)
		require.Len(t, writes, 1)
		require.Equal(t, brokers.Person, writes[0].Undoes)

		f.FillDisk("broker-3", 100)
		require.NoError(t, f.Reassign(brokers.Decant, firstPartition, []int32{3, 1, 2}))
		f.Advance(time.Minute)
		require.Zero(t, f.BytesMoved())
		f.FillDisk("broker-3", 0)
		f.Kafka.SlowDown("broker-3", 2)
		require.Equal(t, 20*time.Second, f.AdvanceUntil(f.HasNoActiveChanges))
		require.Equal(t, []int32{3, 1, 2}, f.Partition(0).Replicas)
		require.NotContains(t, f.Kafka.ContentsOf(f.Disks["broker-0"]).Complete, firstPartition)
	})
}

func TestKafkaThrottlesOnlyListedReplicasAndTakesLongSteps(t *testing.T) {
	brokerstest.Run(t, kafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		require.NoError(t, f.Throttle(brokers.Decant, 3, 1<<10))
		require.NoError(t, alterTopic(t, f, followerReplicasKey, kmsg.IncrementalAlterConfigOpAppend, "0:3"))
		require.NoError(t, f.Reassign(brokers.Decant, firstPartition, []int32{3, 1, 2}))
		time.Sleep(7 * 24 * time.Hour)
		f.Step()
		require.EqualValues(t, 7*24*3600<<10, f.BytesMoved())

		require.NoError(t, alterTopic(t, f, followerReplicasKey, kmsg.IncrementalAlterConfigOpDelete, ""))
		f.Advance(5 * time.Second)
		require.Equal(t, orders.Bytes, f.BytesMoved())

		require.NoError(t, f.Throttle(brokers.Person, 3, 5))
		require.Equal(t, []brokers.ActiveChange{{Verb: brokers.Throttle, Subject: "broker 3", By: brokers.Person}}, f.ActiveChanges())
		require.NoError(t, f.Throttle(brokers.Decant, 3, 0))
		require.Equal(t, []brokers.ActiveChange{{Verb: brokers.Throttle, Subject: "broker 3", By: brokers.Decant}}, f.ActiveChanges())
	})
}

func TestKafkaDropsALaggingFollowerAndTakesItBack(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.SetLagging("broker-1", true)
		require.Equal(t, 30*time.Second, f.AdvanceUntil(func() bool { return !f.Healthy() }))
		f.Advance(time.Second)
		require.Len(t, f.Kafka.ContentsOf(f.Disks["broker-1"]).Partial, 4, "it leads the other two")
		f.ClearFaults()
		f.AdvanceUntil(f.Healthy)
	})
}

func TestKafkaPlacesTopicsOnAFencedBrokerUntilItIsUnregistered(t *testing.T) {
	brokerstest.Run(t, kafka, 4, func(t *testing.T, f *brokerstest.Fixture) {
		f.StopPod("broker-3")
		require.NoError(t, f.CreateTopic(brokers.Topic{Name: "wide", Partitions: 1, Replicas: 4}))
		require.NoError(t, f.Kafka.Unregister(brokers.Person, 3))
		contents := f.Kafka.ContentsOf(f.Disks["broker-3"])
		require.False(t, contents.Registered)
		require.Contains(t, contents.Assigned, brokers.PartitionID{Topic: "wide"})
		require.ErrorIs(t, f.CreateTopic(brokers.Topic{Name: "wider", Partitions: 1, Replicas: 4}), brokers.ErrRefused)

		require.NoError(t, f.CreateTopic(brokers.Topic{Name: "lone", Partitions: 1, Replicas: 1}))
		lone := f.Partition(7)
		pod := f.Metadata().Members[lone.Leader].Pod
		require.Equal(t, []brokers.PartitionID{lone.PartitionID}, f.IfLost(f.Disks[pod]).LastCopy)
		f.Wipe(pod)
		require.Equal(t, []brokers.PartitionID{lone.PartitionID}, f.Lost())
	})
}

func TestAWipedVoterAndALaggingOneElectALeaderWithoutTheMetadata(t *testing.T) {
	for prefix, voting := range map[string]brokers.VoterPlacement{"controller-": brokers.SeparateVoters, "broker-": brokers.CombinedVoters} {
		brokerstest.Run(t, brokers.Options{Kind: brokers.Kafka, VoterPlacement: voting}, 3, func(t *testing.T, f *brokerstest.Fixture) {
			require.True(t, f.Kafka.ContentsOf(f.Disks[prefix+"1"]).Voter)
			f.Wipe(prefix + "1")
			f.StartPod(prefix + "1")
			require.True(t, f.IfStopped(prefix+"0").LosesMajority)
			f.AdvanceUntil(f.Healthy)
			require.False(t, f.IfStopped(prefix+"0").LosesMajority)
			require.Empty(t, f.Lost())

			f.SetLagging(prefix+"2", true)
			f.Advance(time.Second)
			require.False(t, f.Voters()[2].CaughtUp)
			require.Contains(t, f.IfLost(f.Disks[prefix+"1"]).BelowMinimum, brokers.MetadataLog)
			f.Wipe(prefix + "1")
			f.Processes[prefix+"0"].Isolate(true)
			require.ErrorIs(t, f.Kafka.DeleteTopic(orders.Name), brokers.ErrNoController)
			f.StartPod(prefix + "1")
			f.Advance(5 * time.Second)
			require.Contains(t, f.Lost(), brokers.MetadataLog)
		})
	}
}

func TestBrokerMetadataMayBeStaleButNeverGoesBackwards(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		f.Advance(time.Minute)
		f.StopPod("broker-0")
		broker, err := f.Kafka.DialBroker(1)
		require.NoError(t, err)
		require.True(t, broker.Metadata(5*time.Second).Alive(0))
		require.False(t, broker.Metadata(0).Alive(0))
		require.False(t, broker.Metadata(5*time.Second).Alive(0))

		f.Processes["broker-1"].Isolate(true)
		f.Processes["broker-2"].Kill()
		_, err = f.Kafka.DialAny()
		require.Error(t, err)
	})
}
