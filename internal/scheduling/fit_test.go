package scheduling_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/scheduling"
)

func TestWhetherOneMoreBrokerFitsOnTheFreeNode(t *testing.T) {
	taint := func(effect corev1.TaintEffect, tolerations ...corev1.Toleration) func(*plantest.World) {
		return func(w *plantest.World) {
			w.Node("new-0").Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: effect}}
			w.PodNamed("broker-0").Spec.Tolerations = tolerations
		}
	}
	// The node has 4 cores and the broker asks for 3.
	neighbour := func(cores string, phase corev1.PodPhase) func(*plantest.World) {
		cpu := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
		}
		return func(w *plantest.World) {
			w.Node("new-0").Status.Allocatable = cpu("4")
			w.PodNamed("broker-0").Spec.Containers[0].Resources.Requests = cpu("3")
			pod := w.AddPod("app", "new-0", "Job")
			pod.Spec.Containers[0].Resources.Requests, pod.Status.Phase = cpu(cores), phase
		}
	}
	// The broker asks for 10Gi of a class that provisions nothing.
	staticVolume := func(node, size string, phase corev1.PersistentVolumePhase) func(*plantest.World) {
		storage := func(amount string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(amount)}
		}
		return func(w *plantest.World) {
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: plantest.ObjectMeta("", "nvme"), Provisioner: "kubernetes.io/no-provisioner"}}
			w.PVCTemplate().Spec.StorageClassName, w.PVCTemplate().Spec.Resources.Requests = new("nvme"), storage("10Gi")
			volume := corev1.PersistentVolume{ObjectMeta: plantest.ObjectMeta("", "free"), Spec: plantest.LocalVolume(node)}
			volume.Spec.StorageClassName, volume.Spec.Capacity, volume.Status.Phase = "nvme", storage(size), phase
			w.Volumes = append(w.Volumes, volume)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		fits    bool
	}{
		"an empty node":             {func(*plantest.World) {}, true},
		"cordoned":                  {func(w *plantest.World) { w.Node("new-0").Spec.Unschedulable = true }, false},
		"not Ready":                 {func(w *plantest.World) { w.Node("new-0").Status.Conditions = nil }, false},
		"outside the node selector": {func(w *plantest.World) { w.PodNamed("broker-0").Spec.NodeSelector = map[string]string{"pool": "old"} }, false},
		"another broker is there":   {func(w *plantest.World) { w.AddPod("x", "new-0", "").Labels = map[string]string{"app": "broker"} }, false},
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
			w := plantest.ThreeBrokers()
			c.arrange(w)
			require.Equal(t, c.fits, scheduling.Fits(w.Objects, w.Node("new-0"), w.PodNamed("broker-0")))
		})
	}
}
