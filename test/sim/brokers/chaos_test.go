package brokers_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
)

// As long as no disk is lost, random faults lose no data, the cluster recovers, and a second run ends in the same
// state.
func TestFaultsThatKeepTheDisksLoseNoDataAndAreRepeatable(t *testing.T) {
	kinds := []brokers.Options{
		kafka, {Kind: brokers.Kafka, VoterPlacement: brokers.CombinedVoters, Racks: true}, redpanda, {Kind: brokers.Redpanda, Racks: true},
	}
	for seed := range uint64(100) {
		var ends []string
		for range 2 {
			brokerstest.Run(t, kinds[seed%4], 5, func(t *testing.T, f *brokerstest.Fixture) {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 30 {
					injectRandomFault(f, rng)
					f.Advance(time.Duration(rng.IntN(15)) * time.Second)
					require.Empty(t, f.Lost(), "seed %d", seed)
				}
				f.ClearFaults()
				for _, pod := range f.Pods() {
					f.Processes[pod.Name].Kill()
					f.StartPod(pod.Name)
				}
				f.AdvanceUntil(func() bool { return f.Healthy() && f.HasNoActiveChanges() })
				require.Empty(t, f.Lost(), "seed %d", seed)
				ends = append(ends, fmt.Sprint(f.Metadata().Version, f.Metadata().Partitions, f.BytesMoved()))
			})
		}
		require.Equal(t, ends[0], ends[1], "seed %d", seed)
	}
}

// injectRandomFault injects one random fault or change. The cluster may refuse a change.
func injectRandomFault(f *brokerstest.Fixture, rng *rand.Rand) {
	pod, topic := fmt.Sprint("broker-", rng.IntN(5)), fmt.Sprint("topic-", rng.IntN(3))
	partition := f.Partition(rng.IntN(len(f.Metadata().Partitions))).PartitionID
	switch rng.IntN(10) {
	case 0:
		f.Processes[pod].Stop()
	case 1, 2:
		f.Processes[pod].Kill()
		f.StartPod(pod)
	case 3:
		f.Processes[pod].Isolate(rng.IntN(2) == 0)
	case 4:
		f.SetLagging(pod, rng.IntN(2) == 0)
	case 5:
		f.FillDisk(pod, 100*rng.IntN(2))
	case 6:
		if f.Kafka == nil || f.Kafka.DeleteTopic(topic) != nil {
			_ = f.CreateTopic(brokers.Topic{Name: topic, Partitions: 2, Replicas: 1 + rng.IntN(3)})
		}
	case 7:
		if f.Kafka != nil {
			_ = f.Kafka.CancelMove(brokers.Person, partition)
		}
	default:
		var target []int32
		for _, id := range rng.Perm(5)[:1+rng.IntN(3)] {
			target = append(target, int32(id))
		}
		_ = f.Reassign(brokers.Person, partition, target)
	}
}
