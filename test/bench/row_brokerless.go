package main

import (
	"context"
	"strconv"

	"github.com/decant/decant/test/lab"
)

func (s poolSizes) workload(pdb lab.MaxUnavailable) workload {
	return workload{
		machineTime: s.machineTime,
		nodes:       nodeNames("plain", s.nodes),
		options:     lab.Options{System: lab.None, PlainNodes: s.nodes, PlainMaxUnavailable: pdb},
	}
}

func (s poolSizes) flags() []string {
	return []string{"--selector", oldPool, "--max-unavailable", strconv.Itoa(s.nodesAtOnce)}
}

func (b *bench) brokerlessWithPDB(ctx context.Context) error { return b.brokerless(ctx, "1", 0.5) }

func (b *bench) brokerlessWithoutPDB(ctx context.Context) error {
	return b.brokerless(ctx, lab.NoPDB, 1.1)
}

func (b *bench) brokerless(ctx context.Context, pdb lab.MaxUnavailable, limit float64) error {
	work := b.sizes.brokerlessPool.workload(pdb)
	work.options.PodStartTime = b.sizes.podStart
	base, err := b.measure(ctx, "the drain loop", work, drainLoop(b.sizes.brokerlessPool.nodesAtOnce))
	if err != nil {
		return err
	}
	b.table.addWithExtraMachines(base.extraMachines, base.duration("`kubectl drain` loop"))
	result, err := b.measure(ctx, "Decant", work, decant(b.sizes.brokerlessPool.flags()...))
	if err != nil {
		return err
	}
	b.table.addWithExtraMachines(result.extraMachines, timeRatio("Decant: time against the loop", result.elapsed, base.elapsed).atMost(limit, "×"))
	return nil
}
