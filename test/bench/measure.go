package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

const oldPoolSelector = "pool=old"

// workload describes the lab in which an upgrader is measured, and the nodes that it must upgrade.
type workload struct {
	options     lab.Options
	machineTime time.Duration // how long a reboot keeps a machine off
	nodes       []string      // the nodes to upgrade
	// brokersAtOnce raises maxUnavailable in the brokers' PodDisruptionBudget from its default of one.
	brokersAtOnce int
	// defaultThrottle leaves the throttle to Decant. Otherwise Decant gets the runbook's rate on Kafka, and leaves the
	// cluster's own rate on Redpanda.
	defaultThrottle bool
	// replacesMachines selects the provider that adds a machine for each node, and removes the old one.
	replacesMachines bool
	// idleWindow is how long latency is sampled before the upgrade. The default is sizes.idleLatencyWindow.
	idleWindow time.Duration
	// prepare runs between that window and the upgrade. It may be nil.
	prepare func(context.Context, *testbed) error
}

// upgrader upgrades the workload's nodes, either with Decant or with a baseline, which is a conventional procedure that
// Decant is compared with. An upgrader wraps the part to be measured in testbed.timed.
type upgrader func(context.Context, *testbed) error

// measurement is the result of an upgrader that finished.
type measurement struct {
	elapsed                     time.Duration
	extraMachines               int
	storedBefore                int64       // the size of all replicas before the upgrade
	replicaCounts               map[int]int // by broker, after the upgrade
	report                      audit.Report
	idleLatency, upgradeLatency audit.Latency // the produce latency before the upgrade, and during it
}

// measure runs one upgrader in a fresh lab. It keeps the lab's files only after a failure.
func (b *bench) measure(ctx context.Context, name string, work workload, upgrade upgrader) (result measurement, err error) {
	log.Printf("%s: %s starts", b.table.row, name)
	ctx, cancel := context.WithTimeout(ctx, b.sizes.timeout)
	defer cancel()
	if work.options.Dir, err = makeLabDir(work.options); err != nil {
		return result, err
	}
	defer func() {
		if err == nil {
			err = os.RemoveAll(work.options.Dir)
			return
		}
		err = fmt.Errorf("%s: %w (the logs are under %s)", name, err, work.options.Dir)
		log.Print(err)
		keepOnlyLogs(work.options.Dir)
	}()
	l, err := lab.Up(ctx, work.options)
	if err != nil {
		return result, err
	}
	defer l.Down()
	l.Cloud.SetMachineTime(work.machineTime)

	if l.Kafka != nil {
		if result.idleLatency, err = measureIdleLatency(ctx, l, cmp.Or(work.idleWindow, b.sizes.idleLatencyWindow)); err != nil {
			return result, err
		}
		if result.report, err = l.Audit(ctx); err != nil {
			return result, err
		}
		result.storedBefore = result.report.BytesStored
	}
	tb := &testbed{Lab: l, workload: work, decantPath: b.decantPath, pollInterval: b.pollInterval}
	if work.brokersAtOnce > 1 {
		patch := fmt.Sprintf(`{"spec":{"maxUnavailable":%d}}`, work.brokersAtOnce)
		if err := tb.kubectl(ctx, "--namespace", lab.Namespace, "patch", "pdb", lab.BrokerSet, "--patch", patch); err != nil {
			return result, err
		}
	}
	if work.prepare != nil {
		if err := work.prepare(ctx, tb); err != nil {
			return result, err
		}
	}
	if err := upgrade(ctx, tb); err != nil {
		return result, errors.Join(err, ctx.Err())
	}
	if err := tb.checkUpgraded(ctx); err != nil {
		return result, err
	}
	if result.report, err = l.Audit(ctx); err != nil {
		return result, err
	}
	if !result.report.IsClean() || result.report.LostRecords > 0 {
		return result, fmt.Errorf("the audit found %d lost records and these violations: %v", result.report.LostRecords, result.report.Violations)
	}
	result.elapsed, result.upgradeLatency, result.extraMachines = tb.ended.Sub(tb.began), l.ProduceLatency(tb.began, tb.ended), tb.countExtraMachines()
	result.replicaCounts = l.ReplicaCounts()
	log.Printf("%s: %s took %.1f s", b.table.row, name, result.elapsed.Seconds())
	return result, nil
}

func measureIdleLatency(ctx context.Context, l *lab.Lab, window time.Duration) (audit.Latency, error) {
	from := time.Now()
	if err := sleep(ctx, window); err != nil {
		return audit.Latency{}, err
	}
	to := time.Now()
	err := l.AwaitWrites(ctx)
	return l.ProduceLatency(from, to), err
}

// checkUpgraded verifies that every node was upgraded, instead of trusting the upgrader's exit status.
func (tb *testbed) checkUpgraded(ctx context.Context) error {
	if tb.replacesMachines {
		return tb.checkReplaced(ctx)
	}
	for _, name := range tb.nodes {
		node, err := tb.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.Status.NodeInfo.KubeletVersion != lab.NewVersion || !nodeReady(node) || node.Spec.Unschedulable {
			return fmt.Errorf("node %s was not left upgraded, ready and uncordoned", name)
		}
	}
	return nil
}

// checkReplaced verifies that only new machines are left, and that each zone has as many as it had.
func (tb *testbed) checkReplaced(ctx context.Context) error {
	nodes, err := tb.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	before, after := map[string]int{}, map[string]int{}
	for i := range tb.nodes {
		before[lab.Zone(i%tb.options.Racks)]++
	}
	for _, node := range nodes.Items {
		if node.Status.NodeInfo.KubeletVersion != lab.NewVersion || !nodeReady(&node) || node.Spec.Unschedulable {
			return fmt.Errorf("node %s was not left upgraded, ready and uncordoned", node.Name)
		}
		after[node.Labels[corev1.LabelTopologyZone]]++
	}
	if !maps.Equal(before, after) {
		return fmt.Errorf("the zones had these numbers of machines: %v; now they have %v", before, after)
	}
	return nil
}

// countExtraMachines returns the most machines that existed at one time beyond the size of the pool that is being
// upgraded, including any that the upgrader asked the cloud to add.
func (tb *testbed) countExtraMachines() int {
	count := tb.options.SpareNodes + tb.options.SecondSet
	most := count
	for _, call := range tb.Cloud.Calls() {
		switch {
		case call.Repeated:
		case call.Added != "":
			count++
		case call.Path == "/remove" && call.Status < http.StatusMultipleChoices:
			count--
		}
		most = max(most, count)
	}
	return most
}

func nodeNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%d", prefix, i))
	}
	return names
}
