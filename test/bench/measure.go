package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

const oldPool = "pool=old"

// workload is the cluster and the task that all the upgraders of a row are given.
type workload struct {
	options     lab.Options
	machineTime time.Duration
	nodes       []string // the nodes to upgrade
	// brokersAtOnce raises maxUnavailable in the brokers' PodDisruptionBudget from its default of one.
	brokersAtOnce int
}

// upgrader upgrades the workload's nodes, with Decant or with a baseline. It wraps the part to be measured in
// testbed.timed.
type upgrader func(context.Context, *testbed) error

// measurement is the result of an upgrader that finished.
type measurement struct {
	elapsed                     time.Duration
	extraMachines               int
	report                      audit.Report
	idleLatency, upgradeLatency audit.Latency
}

// measure runs one upgrader in a fresh lab. It keeps the lab's files only after a failure.
func (b *bench) measure(ctx context.Context, name string, c workload, upgrade upgrader) (result measurement, err error) {
	log.Printf("%s: %s starts", b.table.row, name)
	ctx, cancel := context.WithTimeout(ctx, b.sizes.timeout)
	defer cancel()
	if c.options.Dir, err = os.MkdirTemp("", "decant-bench-"); err != nil {
		return result, err
	}
	defer func() {
		if err == nil {
			err = os.RemoveAll(c.options.Dir)
			return
		}
		err = fmt.Errorf("%s: %w (the logs are under %s)", name, err, c.options.Dir)
		log.Print(err)
	}()
	l, err := lab.Up(ctx, c.options)
	if err != nil {
		return result, err
	}
	defer l.Down()
	l.Cloud.SetMachineTime(c.machineTime)

	if l.Kafka != nil {
		if result.idleLatency, err = measureIdleLatency(ctx, l, b.sizes.idleLatencyWindow); err != nil {
			return result, err
		}
	}
	a := &testbed{Lab: l, workload: c, program: b.program, poll: b.poll}
	if c.brokersAtOnce > 1 {
		patch := fmt.Sprintf(`{"spec":{"maxUnavailable":%d}}`, c.brokersAtOnce)
		if err := a.kubectl(ctx, "--namespace", lab.Namespace, "patch", "pdb", lab.BrokerSet, "--patch", patch); err != nil {
			return result, err
		}
	}
	if err := upgrade(ctx, a); err != nil {
		return result, errors.Join(err, ctx.Err())
	}
	if err := a.checkUpgraded(ctx); err != nil {
		return result, err
	}
	if result.report, err = l.Audit(ctx); err != nil {
		return result, err
	}
	if !result.report.IsClean() || result.report.LostRecords > 0 {
		return result, fmt.Errorf("the audit found %d lost records and these violations: %v", result.report.LostRecords, result.report.Violations)
	}
	result.elapsed, result.upgradeLatency, result.extraMachines = a.ended.Sub(a.began), l.ProduceLatency(a.began, a.ended), a.countExtraMachines()
	log.Printf("%s: %s took %.1f s", b.table.row, name, result.elapsed.Seconds())
	return result, nil
}

func measureIdleLatency(ctx context.Context, l *lab.Lab, window time.Duration) (audit.Latency, error) {
	from := time.Now()
	select {
	case to := <-time.After(window):
		return l.ProduceLatency(from, to), nil
	case <-ctx.Done():
		return audit.Latency{}, ctx.Err()
	}
}

// checkUpgraded verifies that every node was upgraded, instead of trusting the upgrader's exit status.
func (a *testbed) checkUpgraded(ctx context.Context) error {
	for _, name := range a.nodes {
		node, err := a.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.Status.NodeInfo.KubeletVersion != lab.NewVersion || !nodeReady(node) || node.Spec.Unschedulable {
			return fmt.Errorf("node %s was not left upgraded, ready and uncordoned", name)
		}
	}
	return nil
}

// countExtraMachines counts the machines outside the old pool, including any that were requested from the cloud.
func (a *testbed) countExtraMachines() int {
	count := a.options.SpareNodes + a.options.SecondSet
	for _, call := range a.Cloud.Calls() {
		if call.Added != "" && !call.Repeated {
			count++
		}
	}
	return count
}

func nodeNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%d", prefix, i))
	}
	return names
}
