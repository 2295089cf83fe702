package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func keepingDisks(arrange func(*plantest.World)) func(*plantest.World) {
	return func(w *plantest.World) {
		w.Request.Disk, w.MachineAction = upgrade.DiskKeep, model.MachineReboot
		arrange(w)
	}
}

func TestAzuresLocalNVMe(t *testing.T) {
	const emptyDisk = "any restart would give the pod an empty disk"
	here := plantest.NodeSelectorTerm(corev1.LabelHostname, "old-0")
	on := func(mode string, terms ...corev1.NodeSelectorTerm) func(*plantest.World) {
		return func(w *plantest.World) {
			w.SetFirstPersistentVolume(plantest.AzureVolume("old-0", mode))
			if len(terms) > 0 {
				plantest.SetNodeAffinity(w.PodNamed("broker-0"), terms...)
			}
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the chart's defaults":             {Arrange: on(""), WantReason: upgrade.ReasonVolume, WantText: emptyDisk},
		"the chart's defaults, under keep": {Arrange: keepingDisks(on("")), WantReason: upgrade.ReasonVolume, WantText: emptyDisk},
		"the class is declared to be a network class": {Arrange: func(w *plantest.World) {
			on("")(w)
			w.Volumes[0].Spec.StorageClassName, w.ClassKinds = "nvme", map[string]inventory.VolumeKind{"nvme": inventory.VolumeNetwork}
		}, WantReason: upgrade.ReasonVolume, WantText: emptyDisk},
		"durability":             {Arrange: on("durability", here)},
		"durability, under keep": {Arrange: keepingDisks(on("durability", here))},
		"durability, where the webhook missed the pod":      {Arrange: on("durability"), WantReason: upgrade.ReasonVolume, WantText: emptyDisk},
		"durability, beside an affinity of the pod's own":   {Arrange: on("durability", plantest.NodeSelectorTerm(corev1.LabelTopologyZone, ""), here), WantReason: upgrade.ReasonVolume, WantText: emptyDisk},
		"a volume that names no node is not called network": {Arrange: func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.CSIVolume(inventory.AzureLocalDriver)) }, WantReason: upgrade.ReasonVolume, WantText: "no node affinity"},
	})

	t.Run("the PVC is deleted, and the surge broker is not tied to the old node", func(t *testing.T) {
		w := plantest.ThreeBrokers()
		on("durability", here)(w)
		planned := w.Plan("old-0").Nodes[0].Broker
		require.Equal(t, []string{"datadir-broker-0"}, planned.DeletesClaims)
		require.Equal(t, [2]int{1, 0}, [2]int{planned.SurgeBrokers, planned.SurgeMachines})
	})
	t.Run("the annotation overrides the attribute", func(t *testing.T) {
		w := plantest.ThreeBrokers()
		on("durability", here)(w)
		w.Volumes[0].Annotations = map[string]string{"localdisk.csi.acstor.io/selected-node": "new-0"}
		require.Empty(t, w.PVCsOn(w.Node("old-0")))
		require.Len(t, w.PVCsOn(w.Node("new-0")), 1)
	})
}

func TestTheFixMentionsStorageClassesOnlyForAVolumeOfUnknownKind(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.SetFirstPersistentVolume(plantest.CSIVolume("x"))
	require.Contains(t, w.DecideFirstNode().Blockers[0].Fix, "storageClasses")
	w.Volumes[0].Spec.StorageClassName, w.ClassKinds = "nvme", map[string]inventory.VolumeKind{"nvme": inventory.VolumeLocal}
	require.NotContains(t, w.DecideFirstNode().Blockers[0].Fix, "storageClasses")
}

func TestADriverThatDeletesPVCsOnEviction(t *testing.T) {
	set := func(value string, on func(*plantest.World) *metav1.ObjectMeta) func(*plantest.World) {
		return func(w *plantest.World) {
			on(w).Annotations = map[string]string{"metal-stack.io/csi-driver-lvm.is-eviction-allowed": value}
		}
	}
	pod := func(w *plantest.World) *metav1.ObjectMeta { return &w.PodNamed("broker-0").ObjectMeta }
	plantest.CheckPlans(t, map[string]plantest.Case{
		"on the pod":      {Arrange: set("true", pod), WantReason: upgrade.ReasonRival, WantText: "pod streaming/broker-0"},
		"on the PVC":      {Arrange: set("1", func(w *plantest.World) *metav1.ObjectMeta { return &w.FirstPVC().ObjectMeta }), WantReason: upgrade.ReasonRival, WantText: "PVC streaming/datadir-broker-0"},
		"on the template": {Arrange: set("True", func(w *plantest.World) *metav1.ObjectMeta { return &w.FirstStatefulSet().Spec.Template.ObjectMeta }), WantReason: upgrade.ReasonRival, WantText: "StatefulSet streaming/broker"},
		"under keep":      {Arrange: keepingDisks(set("true", pod)), WantReason: upgrade.ReasonRival, WantText: "csi-driver-lvm"},
		"turned off":      {Arrange: set("false", pod)},
	})
}

func TestALocalClassMustWaitForThePod(t *testing.T) {
	const early = "before the pod is scheduled"
	class := func(mode storagev1.VolumeBindingMode, then ...func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: plantest.ObjectMeta("", "lvm"), Provisioner: "local.csi.openebs.io", VolumeBindingMode: &mode}}
			w.PVCTemplate().Spec.StorageClassName = new("lvm")
			for _, more := range then {
				more(w)
			}
		}
	}
	const immediate, waits = storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer
	plantest.CheckPlans(t, map[string]plantest.Case{
		"it waits":                 {Arrange: class(waits)},
		"move":                     {Arrange: class(immediate), WantReason: upgrade.ReasonVolume, WantText: early},
		"rebuild":                  {Arrange: class(immediate, func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }), WantReason: upgrade.ReasonVolume, WantText: early},
		"keep makes no new volume": {Arrange: keepingDisks(class(immediate))},
		"a network volume":         {Arrange: class(immediate, func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.NetworkVolume()) })},
		"no such class":            {Arrange: class(waits, func(w *plantest.World) { w.StorageClasses, w.Request.Disk = nil, upgrade.DiskRebuild }), WantReason: upgrade.ReasonVolume, WantText: "no such class"},
		"the StatefulSet has since been given a class that waits": {Arrange: class(waits, func(w *plantest.World) {
			w.FirstPVC().Spec.StorageClassName, w.FirstStatefulSet().Spec.VolumeClaimTemplates[0].Spec.StorageClassName = new("former"), new("lvm")
		})},
	})

	t.Run("a surge", func(t *testing.T) {
		w := plantest.ThreeBrokers()
		first := w.RecordFirstMember(t)
		require.Empty(t, plan.BlockersOfOneSurgeBroker(w.Request, w.Snapshot, first))
		class(immediate)(w)
		blockers := plan.BlockersOfOneSurgeBroker(w.Request, w.Snapshot, first)
		plantest.Case{WantReason: upgrade.ReasonVolume, WantText: early}.Check(t, blockers)
	})
}
