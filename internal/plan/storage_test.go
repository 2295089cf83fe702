package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

func keepingDisks(arrange func(*plantest.World)) func(*plantest.World) {
	return func(w *plantest.World) {
		w.Request.Disk, w.MachineAction = upgrade.DiskKeep, model.MachineReboot
		arrange(w)
	}
}

func TestAzuresLocalNVMe(t *testing.T) {
	const blank = "any restart would give it an empty one"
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
		"the chart's defaults":             {on(""), upgrade.ReasonVolume, blank},
		"the chart's defaults, under keep": {keepingDisks(on("")), upgrade.ReasonVolume, blank},
		"declared network": {func(w *plantest.World) {
			on("")(w)
			w.Volumes[0].Spec.StorageClassName, w.ClassKinds = "nvme", map[string]inventory.VolumeKind{"nvme": inventory.VolumeNetwork}
		}, upgrade.ReasonVolume, blank},
		"durability":             {Arrange: on("durability", here)},
		"durability, under keep": {Arrange: keepingDisks(on("durability", here))},
		"durability, where the webhook missed the pod":      {on("durability"), upgrade.ReasonVolume, blank},
		"durability, beside an affinity of the pod's own":   {on("durability", plantest.NodeSelectorTerm(corev1.LabelTopologyZone, ""), here), upgrade.ReasonVolume, blank},
		"a volume that names no node is not called network": {func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.CSIVolume(inventory.AzureLocalDriver)) }, upgrade.ReasonVolume, "no node affinity"},
	})

	t.Run("the PVC is deleted, and the surge broker is not held to the old node", func(t *testing.T) {
		w := plantest.ThreeBrokers()
		on("durability", here)(w)
		planned := w.Plan("old-0").Nodes[0].Broker
		require.Equal(t, []string{"datadir-broker-0"}, planned.DeletesClaims)
		require.Equal(t, [2]int{1, 0}, [2]int{planned.SurgeBrokers, planned.SurgeMachines})
	})
	t.Run("the annotation outranks the attribute", func(t *testing.T) {
		w := plantest.ThreeBrokers()
		on("durability", here)(w)
		w.Volumes[0].Annotations = map[string]string{"localdisk.csi.acstor.io/selected-node": "new-0"}
		require.Empty(t, w.PVCsOn(w.Node("old-0")))
		require.Len(t, w.PVCsOn(w.Node("new-0")), 1)
	})
}

func TestOnlyAVolumeOfUnknownKindIsToBeDeclared(t *testing.T) {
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
		"on the pod":      {set("true", pod), upgrade.ReasonRival, "pod streaming/broker-0"},
		"on the PVC":      {set("1", func(w *plantest.World) *metav1.ObjectMeta { return &w.FirstPVC().ObjectMeta }), upgrade.ReasonRival, "PVC streaming/datadir-broker-0"},
		"on the template": {set("True", func(w *plantest.World) *metav1.ObjectMeta { return &w.FirstStatefulSet().Spec.Template.ObjectMeta }), upgrade.ReasonRival, "StatefulSet streaming/broker"},
		"under keep":      {keepingDisks(set("true", pod)), upgrade.ReasonRival, "csi-driver-lvm"},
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
		"move":                     {class(immediate), upgrade.ReasonVolume, early},
		"rebuild":                  {class(immediate, func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }), upgrade.ReasonVolume, early},
		"keep makes no new volume": {Arrange: keepingDisks(class(immediate))},
		"a network volume":         {Arrange: class(immediate, func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.NetworkVolume()) })},
		"no such class":            {class(waits, func(w *plantest.World) { w.StorageClasses, w.Request.Disk = nil, upgrade.DiskRebuild }), upgrade.ReasonVolume, "no such class"},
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

// The broker asks for 10Gi of a class whose driver makes volumes on the nodes.
func TestASpareNodeNeedsRoomForTheVolume(t *testing.T) {
	const driver = "topolvm.io"
	allowed := func(nodes ...string) func(*plantest.World) {
		return func(w *plantest.World) {
			w.StorageClasses[0].AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelHostname, Values: nodes}}}}
		}
	}
	registered := func(node, name string) func(*plantest.World) {
		return func(w *plantest.World) {
			w.CSINodes = []storagev1.CSINode{{ObjectMeta: plantest.ObjectMeta("", node), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: name}}}}}
		}
	}
	capacity := func(node, class, free, largest string) func(*plantest.World) {
		return func(w *plantest.World) {
			offer := storagev1.CSIStorageCapacity{StorageClassName: class, NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: node}}}
			offer.Capacity = new(resource.MustParse(free))
			if largest != "" {
				offer.MaximumVolumeSize = new(resource.MustParse(largest))
			}
			w.Capacities = append(w.Capacities, offer)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		fits    bool
	}{
		"nothing is known against it":       {func(*plantest.World) {}, true},
		"in the allowed topologies":         {allowed("old-0", "new-0"), true},
		"outside the allowed topologies":    {allowed("old-0"), false},
		"the driver runs there":             {registered("new-0", driver), true},
		"the driver runs only elsewhere":    {registered("old-0", driver), false},
		"the provisioner is no CSI driver":  {registered("old-0", "ebs.csi.aws.com"), true},
		"just enough room":                  {capacity("new-0", "lvm", "10Gi", ""), true},
		"too little room":                   {capacity("new-0", "lvm", "9Gi", ""), false},
		"room, but not in one piece":        {capacity("new-0", "lvm", "20Gi", "5Gi"), false},
		"no volume group":                   {capacity("old-0", "lvm", "10Gi", ""), false},
		"only another class publishes room": {capacity("old-0", "other", "10Gi", ""), true},
		"room for one of two volumes": {func(w *plantest.World) {
			capacity("new-0", "lvm", "15Gi", "")(w)
			plantest.Mount(w.PodNamed("broker-0"), "second", w.AddPVC("second-broker-0", plantest.LocalVolume("old-0")))
			w.FirstStatefulSet().Spec.VolumeClaimTemplates = append(w.FirstStatefulSet().Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: plantest.ObjectMeta("", "second"), Spec: w.PVCTemplate().Spec})
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: plantest.ObjectMeta("", "lvm"), Provisioner: driver}}
			w.PVCTemplate().Spec.StorageClassName, w.PVCTemplate().Spec.Resources.Requests = new("lvm"), corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
			c.arrange(w)
			require.Equal(t, c.fits, scheduling.Fits(w.Snapshot.Objects, w.Node("new-0"), w.PodNamed("broker-0")))
		})
	}
}
