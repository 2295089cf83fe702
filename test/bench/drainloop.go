package main

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// drainLoop returns the upgrader that Decant is compared with on nodes without brokers. It drains and reboots atOnce
// nodes at a time. Like `xargs -P`, it starts the next node as soon as any node finishes.
func drainLoop(atOnce int) upgrader {
	return func(ctx context.Context, tb *testbed) error {
		return tb.timed(func() error { return forEach(ctx, tb.nodes, atOnce, tb.drainAndReboot) })
	}
}

func (tb *testbed) drainAndReboot(ctx context.Context, name string) error {
	nodes := tb.Client.CoreV1().Nodes()
	before, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := tb.kubectl(ctx, "drain", name, "--ignore-daemonsets"); err != nil { // drain also cordons the node
		return err
	}
	if err := tb.Cloud.Reboot(ctx, name); err != nil {
		return err
	}
	if err := tb.await(ctx, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err == nil && (node.Status.NodeInfo.BootID == before.Status.NodeInfo.BootID || !nodeReady(node)) {
			return fmt.Errorf("node %s has not come back", name)
		}
		return err
	}); err != nil {
		return err
	}
	return tb.kubectl(ctx, "uncordon", name)
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// forEach calls work for every item, with at most atOnce calls running concurrently. It returns the first error.
func forEach[T any](ctx context.Context, items []T, atOnce int, work func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}
