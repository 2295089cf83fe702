package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/redpanda"
)

const sampleInterval = 10 * time.Millisecond

// measureIdleTime measures how much time Decant wastes while it upgrades the node of one of four brokers. The other
// three brokers have room for all the data, so Decant empties one broker and adds no surge broker.
func (b *bench) measureIdleTime(ctx context.Context) error {
	work := workload{machineTime: b.sizes.brokerMachineTime, nodes: nodeNames("old", 1), options: lab.Options{
		System: lab.Redpanda, Brokers: 4, SpareNodes: 1, MoveTime: b.sizes.idleRowMoveTime,
	}}
	var idle time.Duration
	result, err := b.measure(ctx, "Decant", work, func(ctx context.Context, tb *testbed) error {
		w, err := tb.startWorker(ctx)
		if err != nil {
			return err
		}
		defer w.stop()
		idle, err = tb.idleDuring(ctx, func() error { return tb.upgrade(ctx, "--nodes", tb.nodes[0], "--surge", "never") })
		return err
	})
	if err != nil {
		return err
	}
	idlePercent := 100 * idle.Seconds() / b.sizes.idleRowMoveTime.Seconds()
	b.table.addWithExtraMachines(result.extraMachines, figure{
		Measure: fmt.Sprintf("Decant: idle time against a %.0f s move", b.sizes.idleRowMoveTime.Seconds()), Value: idlePercent,
		Measured: fmt.Sprintf("%.1f %% (%.1f s of %.1f s in all)", idlePercent, idle.Seconds(), result.elapsed.Seconds()),
	}.atMost(5, "%"))
	return nil
}

// idleDuring runs work, and returns for how much of that time nothing was happening in the lab.
func (tb *testbed) idleDuring(ctx context.Context, work func() error) (idle time.Duration, err error) {
	ctx, stop := context.WithCancel(ctx)
	watches := informers.NewSharedInformerFactoryWithOptions(tb.Client, 0, informers.WithNamespace(lab.Namespace))
	defer watches.Shutdown()
	defer stop()
	s := sampler{testbed: tb, pods: watches.Core().V1().Pods().Lister(), everReady: map[types.UID]bool{}}
	watches.Start(ctx.Done())
	for _, synced := range watches.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return 0, errors.New("cannot watch the broker pods")
		}
	}
	var sampling sync.WaitGroup
	sampling.Go(func() { idle = s.sumIdle(ctx) })
	err = work()
	stop()
	sampling.Wait()
	return idle, err
}

// sampler observes what is happening in the lab, without asking Decant.
type sampler struct {
	*testbed
	pods      listers.PodLister
	everReady map[types.UID]bool // a decommissioned pod becomes unready again, but must not count as starting
}

const idleState = "idle"

// sumIdle adds up the idle time until ctx ends. It also logs how long the lab stayed in each state, which shows where
// the time went.
func (s sampler) sumIdle(ctx context.Context) (idle time.Duration) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	state, since := s.labState(), time.Now()
	for ended := false; !ended; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			ended = true
		}
		if next, now := s.labState(), time.Now(); next != state || ended {
			log.Printf("%7.2f s %s", now.Sub(since).Seconds(), state)
			if state == idleState {
				idle += now.Sub(since)
			}
			state, since = next, now
		}
	}
	return idle
}

// labState describes what the lab is busy with, or returns idleState. It also updates everReady.
func (s sampler) labState() string {
	var stopping, starting bool
	pods, _ := s.pods.List(labels.Everything()) // listing a cache cannot fail
	for _, pod := range pods {
		s.everReady[pod.UID] = s.everReady[pod.UID] || podReady(pod)
		stopping = stopping || pod.DeletionTimestamp != nil
		starting = starting || pod.Spec.NodeName != "" && !s.everReady[pod.UID]
	}
	switch {
	case len(s.Redpanda.MovesInFlight()) > 0:
		return "data moves"
	case stopping:
		return "a broker stops"
	case starting:
		return "a broker starts"
	case slices.ContainsFunc(s.Redpanda.Members(), func(m redpanda.Member) bool { return m.Alive && !m.InSync }):
		return "a broker catches up"
	case s.Cloud.State(s.nodes[0], "") != cloud.Running:
		return "the machine is off"
	}
	return idleState
}
