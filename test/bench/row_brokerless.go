package main

import (
	"context"
	"strconv"

	"github.com/decant/decant/test/lab"
)

// workload describes a lab with a pool of this many nodes without brokers.
func (s poolSizes) workload(pdb lab.MaxUnavailable) workload {
	return workload{
		machineTime: s.machineTime,
		nodes:       nodeNames("plain", s.nodes),
		options:     lab.Options{System: lab.None, PlainNodes: s.nodes, PlainMaxUnavailable: pdb},
	}
}

// flags returns the flags of `decant upgrade` for this pool.
func (s poolSizes) flags() []string {
	return []string{"--selector", oldPoolSelector, "--max-unavailable", strconv.Itoa(s.nodesAtOnce)}
}

func (b *bench) measureBrokerlessWithPDB(ctx context.Context) error {
	return b.measureBrokerless(ctx, "1", 0.5)
}

func (b *bench) measureBrokerlessWithoutPDB(ctx context.Context) error {
	return b.measureBrokerless(ctx, lab.NoPDB, 1.1)
}

// measureBrokerless upgrades a pool of nodes without brokers twice: with a loop of `kubectl drain`, and with Decant.
// The target is that Decant takes at most maxTimeRatio times as long as the loop.
func (b *bench) measureBrokerless(ctx context.Context, pdb lab.MaxUnavailable, maxTimeRatio float64) error {
	work := b.sizes.brokerlessPool.workload(pdb)
	work.options.PodStartTime = b.sizes.podStartTime
	base, err := b.measure(ctx, "the drain loop", work, drainLoop(b.sizes.brokerlessPool.nodesAtOnce))
	if err != nil {
		return err
	}
	b.table.addWithExtraMachines(base.extraMachines, base.timeFigure("`kubectl drain` loop"))
	result, err := b.measure(ctx, "Decant", work, decant(b.sizes.brokerlessPool.flags()...))
	if err != nil {
		return err
	}
	b.table.addWithExtraMachines(result.extraMachines,
		timeRatio("Decant: time against the loop", result.elapsed, base.elapsed).atMost(maxTimeRatio, "×"))
	return nil
}
