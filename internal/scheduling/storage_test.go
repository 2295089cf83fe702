package scheduling_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/scheduling"
)

// The broker asks for 10Gi of a class whose driver makes volumes on the nodes.
func TestAFreeNodeNeedsRoomForTheVolume(t *testing.T) {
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
		"the class has no restrictions":     {func(*plantest.World) {}, true},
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
			require.Equal(t, c.fits, scheduling.Fits(w.Objects, w.Node("new-0"), w.PodNamed("broker-0")))
		})
	}
}
