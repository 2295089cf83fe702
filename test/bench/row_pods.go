package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
)

// podsCost is Decant's time and memory in a Kubernetes cluster with some number of unrelated pods.
type podsCost struct {
	upgradeTime, guardLatency time.Duration
	peakMemory                int
}

// measureOtherPods measures how unrelated pods slow Decant down. It upgrades one broker's node while there are no such
// pods, adds many of them, and then upgrades a second broker's node.
func (b *bench) measureOtherPods(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	work := workload{
		nodes:   nodeNames("old", 2),
		options: lab.Options{System: lab.Redpanda, Brokers: 4, MoveTime: time.Second, Guard: listener.Addr().String()},
	}
	if err := listener.Close(); err != nil {
		return err
	}
	var empty, crowded podsCost
	_, err = b.measure(ctx, "Decant", work, func(ctx context.Context, tb *testbed) (err error) {
		if empty, err = tb.measurePodsCost(ctx, tb.nodes[0]); err == nil {
			err = tb.addPods(ctx, b.sizes.otherPods)
		}
		if err == nil {
			crowded, err = tb.measurePodsCost(ctx, tb.nodes[1])
		}
		return err
	})
	if err != nil {
		return err
	}
	against := fmt.Sprintf(", with %d other pods against none", b.sizes.otherPods)
	b.table.add(
		timeRatio("One node's upgrade"+against, crowded.upgradeTime, empty.upgradeTime),
		ratio("The guard's slowest answer"+against, 1000*crowded.guardLatency.Seconds(), 1000*empty.guardLatency.Seconds(), "%.0f ms"),
		ratio("The worker's peak resident memory"+against, float64(crowded.peakMemory)/mebibyte, float64(empty.peakMemory)/mebibyte, "%.0f MiB"),
	)
	return nil
}

func (tb *testbed) measurePodsCost(ctx context.Context, node string) (cost podsCost, _ error) {
	w, err := tb.startWorker(ctx)
	if err != nil {
		return cost, err
	}
	defer w.stop()
	if cost.guardLatency, err = tb.maxGuardLatency(ctx); err != nil {
		return cost, err
	}
	if err := tb.upgrade(ctx, "--nodes", node, "--surge", "never"); err != nil {
		return cost, err
	}
	cost.upgradeTime = tb.ended.Sub(tb.began)
	cost.peakMemory, err = w.peakMemory()
	return cost, err
}

// maxGuardLatency sends ten dry-run evictions for a broker's pod, and returns the time of the slowest. It first opts
// the broker in to the guard and cordons its node, because the guard then reads the most objects.
func (tb *testbed) maxGuardLatency(ctx context.Context) (time.Duration, error) {
	const node, pod = "old-3", "broker-3"
	until := "decant/on-drain-until=" + time.Now().Add(time.Hour).Format(time.RFC3339)
	annotateErr := tb.kubectl(ctx, "-n", lab.Namespace, "annotate", "--overwrite", "statefulset", lab.BrokerSet, "decant/on-drain=move", until)
	if err := cmp.Or(annotateErr, tb.kubectl(ctx, "cordon", node)); err != nil {
		return 0, err
	}
	var latencies []time.Duration
	err := tb.await(ctx, func() error {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
		start := time.Now()
		response := tb.Client.CoreV1().RESTClient().Post().Namespace(lab.Namespace).Resource("pods").Name(pod).SubResource("eviction").Body(eviction).Do(ctx)
		if strings.Contains(fmt.Sprint(response.Warnings()), "would start an upgrade") {
			latencies = append(latencies, time.Since(start))
		}
		if len(latencies) < 10 {
			return fmt.Errorf("the guard has answered %d times: %v", len(latencies), response.Error()) //nolint:errorlint // it may be nil
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return slices.Max(latencies), tb.kubectl(ctx, "uncordon", node)
}

// addPods creates pods of a typical size on Nodes that have no kubelet, 100 on each Node.
func (tb *testbed) addPods(ctx context.Context, count int) error {
	container := corev1.Container{Name: "app", Image: "registry.example.com/shop/app:1.2.3", Resources: corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
	}}
	for i := range 20 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("v", 40)})
	}
	creating, ctx := errgroup.WithContext(ctx)
	creating.SetLimit(16)
	for i := range count {
		node := fmt.Sprint("other-", i/100)
		if i%100 == 0 {
			if _, err := tb.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, metav1.CreateOptions{}); err != nil {
				return cmp.Or(creating.Wait(), err)
			}
		}
		creating.Go(func() error {
			_, err := tb.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("app-", i), Labels: map[string]string{"app": fmt.Sprint("app-", i%1000)}},
				Spec: corev1.PodSpec{
					NodeName:    node,
					Containers:  []corev1.Container{container},
					Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				},
			}, metav1.CreateOptions{})
			return err
		})
	}
	return creating.Wait()
}
