package main

import (
	"context"
	"strconv"

	"github.com/decant/decant/test/lab"
)

func (s plainSizes) course(budget lab.MaxUnavailable) course {
	return course{machineTime: s.machineTime, nodes: nodeNames("plain", s.nodes), options: lab.Options{System: lab.None, PlainNodes: s.nodes, PlainMaxUnavailable: budget}}
}

func (s plainSizes) flags() []string {
	return []string{"--selector", oldPool, "--max-unavailable", strconv.Itoa(s.together)}
}

func (b *bench) plainWithBudget(ctx context.Context) error { return b.plain(ctx, "1", 0.5) }

func (b *bench) plainWithoutBudget(ctx context.Context) error { return b.plain(ctx, lab.NoPDB, 1.1) }

func (b *bench) plain(ctx context.Context, budget lab.MaxUnavailable, limit float64) error {
	c := b.sizes.plain.course(budget)
	c.options.PodStartTime = b.sizes.podStart
	base, err := b.contest(ctx, "the drain loop", c, drainLoop(b.sizes.plain.together))
	if err != nil {
		return err
	}
	b.table.addUsing(base.spares, base.duration("`kubectl drain` loop"))
	result, err := b.contest(ctx, "Decant", c, decant(b.sizes.plain.flags()...))
	if err != nil {
		return err
	}
	b.table.addUsing(result.spares, timeRatio("Decant: time against the loop", result.took, base.took).atMost(limit, "×"))
	return nil
}
