package plan_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
)

// BenchmarkPlan plans a whole pool of 100 brokers in three racks, at replication factor 3.
func BenchmarkPlan(b *testing.B) {
	for _, partitions := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			w := largeCluster(partitions)
			decision := measureDecide(b, w)
			wave := w.NextWave(w.OldNodes()...)
			require.NotEmpty(b, wave.Nodes)
			reportPayload(b, decision, wave)
		})
	}
}

// BenchmarkNodesWithoutBrokers plans 1,000 nodes of 20 pods each. The early cordon also has to place each pod on 1,000 other
// nodes.
func BenchmarkNodesWithoutBrokers(b *testing.B) {
	w := &plantest.World{Snapshot: observed.Snapshot{Objects: inventory.Objects{Kinds: kinds.All}, MachineAction: model.MachineExternal}, Request: upgrade.Request{}.WithDefaults()}
	for i := range 1000 {
		w.AddNode(fmt.Sprint("new-", i), "a")
		node := w.AddNode(fmt.Sprint("old-", i), "a")
		node.Labels["pool"] = "old"
		for j := range 20 {
			w.AddPod(fmt.Sprint("app-", i, "-", j), node.Name, "ReplicaSet")
		}
	}
	decision := measureDecide(b, w)
	require.True(b, decision.Plan.EarlyCordon)
	reportPayload(b, decision)
}

func largeCluster(partitions int) *plantest.World {
	const brokers, partitionsPerTopic = 100, 50
	racks, inRack := make([]string, brokers), [3][]int32{}
	for i := range racks {
		racks[i], inRack[i%3] = fmt.Sprint("zone-", i%3), append(inRack[i%3], int32(10+i))
	}
	w := plantest.NewWorld(racks...)
	w.MachineAction = model.MachineReplace
	state, random := &w.Cluster.State, rand.New(rand.NewPCG(1, 2))
	for i := range state.Brokers {
		state.Brokers[i].Disk = &observed.Disk{Free: 4 << 40, Total: 8 << 40}
	}
	state.Partitions = nil
	for i := range partitions {
		p := plantest.Partition(fmt.Sprint("events.topic-", i/partitionsPerTopic), random.Int64N(1<<30))
		p.Index = int32(i % partitionsPerTopic)
		for position := range inRack {
			rack := inRack[(i+position)%3]
			p.Replicas = append(p.Replicas, rack[random.IntN(len(rack))])
		}
		state.Partitions = append(state.Partitions, p)
	}
	return w
}

// measureDecide samples the heap while it plans. The peak includes the snapshot, and garbage not yet collected.
func measureDecide(b *testing.B, w *plantest.World) model.Decision {
	runtime.GC()
	stop, peak := make(chan struct{}), make(chan uint64)
	go func() {
		heap, highest := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}, uint64(0)
		for {
			metrics.Read(heap)
			highest = max(highest, heap[0].Value.Uint64())
			select {
			case <-stop:
				peak <- highest
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	var decision model.Decision
	for pool := w.OldNodes(); b.Loop(); {
		decision = plan.Decide(w.Request, pool, w.Snapshot)
	}
	close(stop)
	b.ReportMetric(float64(<-peak)/(1<<20), "peak-heap-MiB")
	require.Empty(b, decision.Plan.Blockers)
	return decision
}

func reportPayload(b *testing.B, payloads ...any) {
	largest := 0
	for _, payload := range payloads {
		encoded, err := json.Marshal(payload)
		require.NoError(b, err)
		largest = max(largest, len(encoded))
	}
	b.ReportMetric(float64(largest)/(1<<10), "payload-KiB")
}
