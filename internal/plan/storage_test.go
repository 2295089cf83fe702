package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// azureVolume is as Azure's local-csi-driver makes it while its webhook is on.
func azureVolume(node, failoverMode string) corev1.PersistentVolumeSpec {
	spec := csiVolume("localdisk.csi.acstor.io")
	spec.CSI.VolumeAttributes = map[string]string{"localdisk.csi.acstor.io/selected-initial-node": node}
	if failoverMode != "" {
		spec.CSI.VolumeAttributes["localdisk.csi.acstor.io/failover-mode"] = failoverMode
	}
	return spec
}

func requireNodes(pod *corev1.Pod, terms ...corev1.NodeSelectorTerm) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}

func keepingDisks(arrange func(*world)) func(*world) {
	return func(w *world) {
		w.request.Disk, w.MachineAction = upgrade.DiskKeep, MachineReboot
		arrange(w)
	}
}

func TestAzuresLocalNVMe(t *testing.T) {
	const blank = "any restart would give it an empty one"
	here := term(corev1.LabelHostname, "old-0")
	on := func(mode string, terms ...corev1.NodeSelectorTerm) func(*world) {
		return func(w *world) {
			w.storeOn(azureVolume("old-0", mode))
			if len(terms) > 0 {
				requireNodes(w.pod("broker-0"), terms...)
			}
		}
	}
	checkPlans(t, map[string]situation{
		"the chart's defaults":             {on(""), upgrade.ReasonVolume, blank},
		"the chart's defaults, under keep": {keepingDisks(on("")), upgrade.ReasonVolume, blank},
		"declared network": {func(w *world) {
			on("")(w)
			w.Volumes[0].Spec.StorageClassName, w.ClassKinds = "nvme", map[string]VolumeKind{"nvme": VolumeNetwork}
		}, upgrade.ReasonVolume, blank},
		"durability":             {arrange: on("durability", here)},
		"durability, under keep": {arrange: keepingDisks(on("durability", here))},
		"durability, where the webhook missed the pod":      {on("durability"), upgrade.ReasonVolume, blank},
		"durability, beside an affinity of the pod's own":   {on("durability", term(corev1.LabelTopologyZone, ""), here), upgrade.ReasonVolume, blank},
		"a volume that names no node is not called network": {func(w *world) { w.storeOn(csiVolume(azureLocalDriver)) }, upgrade.ReasonVolume, "no node affinity"},
	})

	t.Run("the PVC is deleted, and the surge broker is not held to the old node", func(t *testing.T) {
		w := threeBrokers()
		on("durability", here)(w)
		planned := w.plan("old-0").Nodes[0].Broker
		require.Equal(t, []string{"datadir-broker-0"}, planned.DeletesClaims)
		require.Equal(t, [2]int{1, 0}, [2]int{planned.SurgeBrokers, planned.SurgeMachines})
	})
	t.Run("the annotation outranks the attribute", func(t *testing.T) {
		w := threeBrokers()
		on("durability", here)(w)
		w.Volumes[0].Annotations = map[string]string{"localdisk.csi.acstor.io/selected-node": "new-0"}
		require.Empty(t, w.ClaimsOn(w.Node("old-0")))
		require.Len(t, w.ClaimsOn(w.Node("new-0")), 1)
	})
}

func TestOnlyAVolumeOfUnknownKindIsToBeDeclared(t *testing.T) {
	w := threeBrokers()
	w.storeOn(csiVolume("x"))
	require.Contains(t, w.decide().Blockers[0].Fix, "storageClasses")
	w.Volumes[0].Spec.StorageClassName, w.ClassKinds = "nvme", map[string]VolumeKind{"nvme": VolumeLocal}
	require.NotContains(t, w.decide().Blockers[0].Fix, "storageClasses")
}

func TestADriverThatDeletesPVCsOnEviction(t *testing.T) {
	set := func(value string, on func(*world) *metav1.ObjectMeta) func(*world) {
		return func(w *world) {
			on(w).Annotations = map[string]string{"metal-stack.io/csi-driver-lvm.is-eviction-allowed": value}
		}
	}
	pod := func(w *world) *metav1.ObjectMeta { return &w.pod("broker-0").ObjectMeta }
	checkPlans(t, map[string]situation{
		"on the pod":      {set("true", pod), upgrade.ReasonRival, "pod streaming/broker-0"},
		"on the PVC":      {set("1", func(w *world) *metav1.ObjectMeta { return &w.claim().ObjectMeta }), upgrade.ReasonRival, "PVC streaming/datadir-broker-0"},
		"on the template": {set("True", func(w *world) *metav1.ObjectMeta { return &w.set().Spec.Template.ObjectMeta }), upgrade.ReasonRival, "StatefulSet streaming/broker"},
		"under keep":      {keepingDisks(set("true", pod)), upgrade.ReasonRival, "csi-driver-lvm"},
		"turned off":      {arrange: set("false", pod)},
	})
}

func TestALocalClassMustWaitForThePod(t *testing.T) {
	const early = "before the pod is scheduled"
	class := func(mode storagev1.VolumeBindingMode, then ...func(*world)) func(*world) {
		return func(w *world) {
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: meta("", "lvm"), Provisioner: "local.csi.openebs.io", VolumeBindingMode: &mode}}
			w.template().Spec.StorageClassName = new("lvm")
			for _, more := range then {
				more(w)
			}
		}
	}
	const immediate, waits = storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer
	checkPlans(t, map[string]situation{
		"it waits":                 {arrange: class(waits)},
		"move":                     {class(immediate), upgrade.ReasonVolume, early},
		"rebuild":                  {class(immediate, func(w *world) { w.request.Disk = upgrade.DiskRebuild }), upgrade.ReasonVolume, early},
		"keep makes no new volume": {arrange: keepingDisks(class(immediate))},
		"a network volume":         {arrange: class(immediate, func(w *world) { w.storeOn(networkVolume()) })},
		"no such class":            {class(waits, func(w *world) { w.StorageClasses, w.request.Disk = nil, upgrade.DiskRebuild }), upgrade.ReasonVolume, "no such class"},
		"the StatefulSet has since been given a class that waits": {arrange: class(waits, func(w *world) {
			w.claim().Spec.StorageClassName, w.set().Spec.VolumeClaimTemplates[0].Spec.StorageClassName = new("former"), new("lvm")
		})},
	})

	t.Run("a surge", func(t *testing.T) {
		w := threeBrokers()
		r := roomMaker{planner: newPlanner(w.request, Budget{Nodes: 1}, w.Snapshot), found: w.found, first: w.pin(t), leaving: []int32{10}}
		r.outlook = r.outlooks[w.found]
		_, blockers := r.surge(1, 1)
		require.Empty(t, blockers)
		class(immediate)(w)
		r.s = w.Snapshot
		_, blockers = r.surge(1, 1)
		situation{reason: upgrade.ReasonVolume, says: early}.check(t, blockers)
	})
}

// The broker asks for 10Gi of a class whose driver makes volumes on the nodes.
func TestASpareNodeNeedsRoomForTheVolume(t *testing.T) {
	const driver = "topolvm.io"
	allowed := func(nodes ...string) func(*world) {
		return func(w *world) {
			w.StorageClasses[0].AllowedTopologies = []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelHostname, Values: nodes}}}}
		}
	}
	registered := func(node, name string) func(*world) {
		return func(w *world) {
			w.CSINodes = []storagev1.CSINode{{ObjectMeta: meta("", node), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: name}}}}}
		}
	}
	capacity := func(node, class, free, largest string) func(*world) {
		return func(w *world) {
			offer := storagev1.CSIStorageCapacity{StorageClassName: class, NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: node}}}
			offer.Capacity = new(resource.MustParse(free))
			if largest != "" {
				offer.MaximumVolumeSize = new(resource.MustParse(largest))
			}
			w.Capacities = append(w.Capacities, offer)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*world)
		fits    bool
	}{
		"nothing is known against it":       {func(*world) {}, true},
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
		"room for one of two volumes": {func(w *world) {
			capacity("new-0", "lvm", "15Gi", "")(w)
			mount(w.pod("broker-0"), "second", w.addClaim("second-broker-0", localVolume("old-0")))
			w.set().Spec.VolumeClaimTemplates = append(w.set().Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{ObjectMeta: meta("", "second"), Spec: w.template().Spec})
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			w.StorageClasses = []storagev1.StorageClass{{ObjectMeta: meta("", "lvm"), Provisioner: driver}}
			w.template().Spec.StorageClassName, w.template().Spec.Resources.Requests = new("lvm"), corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")}
			c.arrange(w)
			require.Equal(t, c.fits, w.fits(w.Node("new-0"), w.pod("broker-0")))
		})
	}
}
