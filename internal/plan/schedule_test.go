package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestWhetherOneMoreBrokerFitsOnTheSpareNode(t *testing.T) {
	taint := func(effect corev1.TaintEffect, tolerations ...corev1.Toleration) func(*world) {
		return func(w *world) {
			w.Node("new-0").Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: effect}}
			w.pod("broker-0").Spec.Tolerations = tolerations
		}
	}
	// The node has 4 cores and the broker asks for 3.
	neighbour := func(cores string, phase corev1.PodPhase) func(*world) {
		cpu := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
		}
		return func(w *world) {
			w.Node("new-0").Status.Allocatable = cpu("4")
			w.pod("broker-0").Spec.Containers[0].Resources.Requests = cpu("3")
			pod := w.addPod("app", "new-0", "Job")
			pod.Spec.Containers[0].Resources.Requests, pod.Status.Phase = cpu(cores), phase
		}
	}
	// The broker asks for 10Gi of a class that provisions nothing.
	staticVolume := func(node, size string, phase corev1.PersistentVolumePhase) func(*world) {
		storage := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(amount)}
		}
		return func(w *world) {
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: meta("", "nvme"), Provisioner: "kubernetes.io/no-provisioner"}}
			w.template().Spec.StorageClassName, w.template().Spec.Resources.Requests = new("nvme"), storage("10Gi")
			volume := corev1.PersistentVolume{ObjectMeta: meta("", "spare"), Spec: localVolume(node)}
			volume.Spec.StorageClassName, volume.Spec.Capacity, volume.Status.Phase = "nvme", storage(size), phase
			w.Volumes = append(w.Volumes, volume)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*world)
		fits    bool
	}{
		"an empty node":             {func(*world) {}, true},
		"cordoned":                  {func(w *world) { w.Node("new-0").Spec.Unschedulable = true }, false},
		"not Ready":                 {func(w *world) { w.Node("new-0").Status.Conditions = nil }, false},
		"outside the node selector": {func(w *world) { w.pod("broker-0").Spec.NodeSelector = map[string]string{"pool": "old"} }, false},
		"another broker is there":   {func(w *world) { w.addPod("x", "new-0", "").Labels = map[string]string{"app": "broker"} }, false},
		"tainted":                   {taint(corev1.TaintEffectNoSchedule), false},
		"tainted but tolerated":     {taint(corev1.TaintEffectNoSchedule, corev1.Toleration{Key: "dedicated"}), true},
		"tainted as a preference":   {taint(corev1.TaintEffectPreferNoSchedule), true},
		"just enough cores":         {neighbour("1", corev1.PodRunning), true},
		"too few cores":             {neighbour("1001m", corev1.PodRunning), false},
		"cores of a finished pod":   {neighbour("4", corev1.PodSucceeded), true},
		"a free volume":             {staticVolume("new-0", "10Gi", corev1.VolumeAvailable), true},
		"a volume that is small":    {staticVolume("new-0", "9Gi", corev1.VolumeAvailable), false},
		"a released volume":         {staticVolume("new-0", "10Gi", corev1.VolumeReleased), false},
		"a free volume elsewhere":   {staticVolume("old-1", "10Gi", corev1.VolumeAvailable), false},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			c.arrange(w)
			require.Equal(t, c.fits, w.fits(w.Node("new-0"), w.pod("broker-0")))
		})
	}
}
