package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
)

// runbookRun follows the usual manual runbook for Kafka, with no pauses between steps. In the lab, the broker with id i
// runs in the pod broker-i, which is at first on workload.nodes[i].
type runbookRun struct {
	*testbed
	client   *kgo.Client
	admin    *kadm.Client
	brokers  []int32
	throttle int64 // in bytes per second; zero means none
}

// runbook returns the upgrader that Decant is compared with on nodes with brokers. It upgrades atOnce nodes at a time.
func runbook(atOnce int) upgrader {
	return func(ctx context.Context, tb *testbed) error {
		client, err := tb.KafkaClient()
		if err != nil {
			return err
		}
		defer client.Close()
		r := runbookRun{testbed: tb, client: client, admin: kadm.NewClient(client), throttle: tb.throttleRate()}
		for id := range int32(len(tb.nodes)) {
			r.brokers = append(r.brokers, id)
		}
		return tb.timed(func() error {
			for batch := range slices.Chunk(r.brokers, atOnce) {
				if err := r.upgradeBatch(ctx, batch); err != nil {
					return fmt.Errorf("brokers %v: %w", batch, err)
				}
			}
			return nil
		})
	}
}

func (r runbookRun) upgradeBatch(ctx context.Context, batch []int32) error {
	cordon := []string{"cordon"}
	for _, id := range batch {
		cordon = append(cordon, r.nodes[id])
	}
	if err := r.kubectl(ctx, cordon...); err != nil {
		return err
	}
	staying := slices.DeleteFunc(slices.Clone(r.brokers), func(id int32) bool { return slices.Contains(batch, id) })
	if err := r.reassign(ctx, func(target assignment) { target.moveAllTo(staying) }); err != nil {
		return err
	}
	if err := forEach(ctx, batch, len(batch), r.replaceDisk); err != nil {
		return err
	}
	return r.reassign(ctx, func(target assignment) { target.balance(r.brokers) })
}

// replaceDisk deletes the PVC of a broker that has been emptied, and drains and reboots the broker's node. Meanwhile
// the broker starts with a new disk on a free node.
func (r runbookRun) replaceDisk(ctx context.Context, id int32) error {
	name := fmt.Sprintf("%s-%d", lab.BrokerSet, id)
	old, err := r.Client.CoreV1().Pods(lab.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := r.kubectl(ctx, "delete", "pvc", pvcName(old), "--namespace", lab.Namespace, "--wait=false"); err != nil {
		return err
	}
	steps := []func(context.Context) error{
		func(ctx context.Context) error { return r.drainAndReboot(ctx, old.Spec.NodeName) },
		func(ctx context.Context) error {
			return r.await(ctx, func() error { return r.pollReplacementPod(ctx, old, id) })
		},
	}
	return forEach(ctx, steps, len(steps), func(ctx context.Context, step func(context.Context) error) error { return step(ctx) })
}

// pollReplacementPod returns an error until the old pod's replacement is ready and its broker has joined the cluster.
// It deletes a replacement pod that is stuck without a PVC.
func (r runbookRun) pollReplacementPod(ctx context.Context, old *corev1.Pod, id int32) error {
	pod, err := r.Client.CoreV1().Pods(lab.Namespace).Get(ctx, old.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return err
	case pod.Spec.NodeName == "":
		return r.recreateIfPVCIsMissing(ctx, pod)
	case pod.UID == old.UID || !podReady(pod):
		return fmt.Errorf("pod %s has no ready replacement", old.Name)
	}
	_, live, err := readMetadata(ctx, r.client)
	if err == nil && !slices.Contains(live, id) {
		return fmt.Errorf("broker %d has not joined", id)
	}
	return err
}

// recreateIfPVCIsMissing deletes an unscheduled pod if its PVC does not exist. That happens if the pod was created just
// before the old PVC disappeared, and the StatefulSet controller does not notice it. The method always returns an
// error, so that the caller keeps waiting.
func (r runbookRun) recreateIfPVCIsMissing(ctx context.Context, pod *corev1.Pod) error {
	_, err := r.Client.CoreV1().PersistentVolumeClaims(lab.Namespace).Get(ctx, pvcName(pod), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = r.Client.CoreV1().Pods(lab.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("pod %s is not scheduled", pod.Name)
}

func pvcName(pod *corev1.Pod) string { return lab.DataVolume + "-" + pod.Name }

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
