package inventory_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/plan/plantest"
)

func TestKindOf(t *testing.T) {
	host, zone := plantest.NodeSelectorTerm(corev1.LabelHostname, "old-0"), plantest.NodeSelectorTerm(corev1.LabelTopologyZone, "a")
	both := corev1.NodeSelectorTerm{MatchExpressions: append(zone.MatchExpressions, host.MatchExpressions...)}
	inClass := func(class string, spec corev1.PersistentVolumeSpec) corev1.PersistentVolumeSpec {
		spec.StorageClassName = class
		return spec
	}
	from := func(source corev1.PersistentVolumeSource) corev1.PersistentVolumeSpec {
		return corev1.PersistentVolumeSpec{PersistentVolumeSource: source}
	}
	objects := inventory.Objects{ClassKinds: map[string]inventory.VolumeKind{"nvme": inventory.VolumeLocal, "san": inventory.VolumeNetwork}}
	for name, c := range map[string]struct {
		spec corev1.PersistentVolumeSpec
		want inventory.VolumeKind
	}{
		"local":                          {plantest.LocalVolume("old-0"), inventory.VolumeLocal},
		"hostPath":                       {from(corev1.PersistentVolumeSource{HostPath: plantest.HostPath.HostPath}), inventory.VolumeLocal},
		"tied to a hostname":             {plantest.CSIVolume("x", host), inventory.VolumeLocal},
		"tied by the driver's own key":   {plantest.CSIVolume("topolvm.io", plantest.NodeSelectorTerm("topology.topolvm.io/node", "old-0")), inventory.VolumeLocal},
		"tied to a node within a zone":   {plantest.CSIVolume("x", both), inventory.VolumeLocal},
		"Kubernetes zone":                {plantest.CSIVolume("x", zone), inventory.VolumeNetwork},
		"GKE zones":                      {plantest.CSIVolume("x", plantest.NodeSelectorTerm("topology.gke.io/zone", "a"), plantest.NodeSelectorTerm("topology.gke.io/zone", "b")), inventory.VolumeNetwork},
		"EBS zone":                       {plantest.CSIVolume("x", plantest.NodeSelectorTerm("topology.ebs.csi.aws.com/zone", "a")), inventory.VolumeNetwork},
		"Azure zone":                     {plantest.CSIVolume("x", plantest.NodeSelectorTerm("topology.disk.csi.azure.com/zone", "a")), inventory.VolumeNetwork},
		"NFS":                            {from(corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}), inventory.VolumeNetwork},
		"a driver that is always remote": {plantest.CSIVolume("efs.csi.aws.com"), inventory.VolumeNetwork},
		"a node or else a zone":          {plantest.CSIVolume("x", host, zone), inventory.VolumeUnknown},
		"replicated between nodes":       {plantest.CSIVolume("x", plantest.NodeSelectorTerm(corev1.LabelHostname, "old-0", "old-1")), inventory.VolumeUnknown},
		"an unfamiliar key":              {plantest.CSIVolume("x", plantest.NodeSelectorTerm("example.com/shelf", "1")), inventory.VolumeUnknown},
		"a term that names nothing":      {plantest.CSIVolume("x", corev1.NodeSelectorTerm{}), inventory.VolumeUnknown},
		"a class configured as local":    {inClass("nvme", plantest.CSIVolume("x")), inventory.VolumeLocal},
		"a class configured as network":  {inClass("san", plantest.CSIVolume("x")), inventory.VolumeNetwork},
		"local whatever is configured":   {inClass("san", plantest.LocalVolume("old-0")), inventory.VolumeLocal},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, objects.KindOf(&corev1.PersistentVolume{Spec: c.spec}))
		})
	}
}

// Each case has the source and the affinity that the real provisioner writes.
func TestKindOfVolumesFromRealProvisioners(t *testing.T) {
	allOf := func(terms ...corev1.NodeSelectorTerm) (joined corev1.NodeSelectorTerm) {
		for _, term := range terms {
			joined.MatchExpressions = append(joined.MatchExpressions, term.MatchExpressions...)
		}
		return joined
	}
	localPath := plantest.LocalVolume("old-0")
	localPath.PersistentVolumeSource = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/opt/local-path-provisioner/pvc-1"}}
	declaredNetwork := plantest.AzureVolume("old-0", "")
	declaredNetwork.StorageClassName = "san"
	node := &corev1.Node{ObjectMeta: plantest.ObjectMeta("", "old-0")}
	node.Labels = map[string]string{}
	for _, key := range []string{corev1.LabelHostname, "openebs.io/nodename", "topology.topolvm.io/node", "topology.lvm.csi/node", "topology.localdisk.csi.acstor.io/node"} {
		node.Labels[key] = "old-0"
	}
	for name, c := range map[string]struct {
		spec corev1.PersistentVolumeSpec
		want inventory.VolumeKind
	}{
		"local-static-provisioner":             {plantest.LocalVolume("old-0"), inventory.VolumeLocal},
		"local-path":                           {localPath, inventory.VolumeLocal},
		"OpenEBS LVM":                          {plantest.CSIVolume("local.csi.openebs.io", plantest.NodeSelectorTerm("openebs.io/nodename", "old-0")), inventory.VolumeLocal},
		"TopoLVM":                              {plantest.CSIVolume("topolvm.io", plantest.NodeSelectorTerm("topology.topolvm.io/node", "old-0")), inventory.VolumeLocal},
		"csi-driver-lvm":                       {plantest.CSIVolume("lvm.csi.metal-stack.io", plantest.NodeSelectorTerm("topology.lvm.csi/node", "old-0")), inventory.VolumeLocal},
		"Azure's local NVMe":                   {plantest.AzureVolume("old-0", ""), inventory.VolumeLocal},
		"Azure's local NVMe, declared network": {declaredNetwork, inventory.VolumeLocal},
		"Azure's local NVMe, with no webhook":  {plantest.CSIVolume(inventory.AzureLocalDriver, plantest.NodeSelectorTerm("topology.localdisk.csi.acstor.io/node", "old-0")), inventory.VolumeLocal},
		"EBS":                                  {plantest.CSIVolume("ebs.csi.aws.com", plantest.NodeSelectorTerm(corev1.LabelTopologyZone, "a")), inventory.VolumeNetwork},
		"EKS Auto Mode":                        {plantest.CSIVolume("ebs.csi.eks.amazonaws.com", plantest.NodeSelectorTerm(corev1.LabelTopologyZone, "a")), inventory.VolumeNetwork},
		"Azure Disk":                           {plantest.CSIVolume("disk.csi.azure.com", plantest.NodeSelectorTerm("topology.disk.csi.azure.com/zone", "a")), inventory.VolumeNetwork},
		"PD":                                   {plantest.CSIVolume("pd.csi.storage.gke.io", plantest.NodeSelectorTerm("topology.gke.io/zone", "a")), inventory.VolumeNetwork},
		"PD with its disk topology":            {plantest.CSIVolume("pd.csi.storage.gke.io", allOf(plantest.NodeSelectorTerm("topology.gke.io/zone", "a"), plantest.NodeSelectorTerm("disk-type.gke.io/pd-ssd", "true"))), inventory.VolumeNetwork},
		"Ceph RBD":                             {plantest.CSIVolume("rbd.csi.ceph.com"), inventory.VolumeNetwork},
		"Ceph RBD under Rook, in one rack":     {plantest.CSIVolume("rook-ceph.rbd.csi.ceph.com", plantest.NodeSelectorTerm("topology.rook-ceph.rbd.csi.ceph.com/rack", "1")), inventory.VolumeNetwork},
		"CephFS under Rook":                    {plantest.CSIVolume("rook-ceph.cephfs.csi.ceph.com"), inventory.VolumeNetwork},
		"vSphere":                              {plantest.CSIVolume("csi.vsphere.vmware.com"), inventory.VolumeNetwork},
		"vSphere with zones":                   {plantest.CSIVolume("csi.vsphere.vmware.com", plantest.NodeSelectorTerm("topology.csi.vmware.com/k8s-zone", "a")), inventory.VolumeNetwork},
		"vSphere's host-local storage":         {plantest.CSIVolume("csi.vsphere.vmware.com", plantest.NodeSelectorTerm(corev1.LabelHostname, "old-0")), inventory.VolumeLocal},
		"vSphere on several hosts":             {plantest.CSIVolume("csi.vsphere.vmware.com", plantest.NodeSelectorTerm(corev1.LabelHostname, "old-0"), plantest.NodeSelectorTerm(corev1.LabelHostname, "old-1")), inventory.VolumeUnknown},
		"Longhorn":                             {plantest.CSIVolume("driver.longhorn.io"), inventory.VolumeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			volume := &corev1.PersistentVolume{Spec: c.spec}
			require.Equal(t, c.want, inventory.Objects{ClassKinds: map[string]inventory.VolumeKind{"san": inventory.VolumeNetwork}}.KindOf(volume))
			if c.want == inventory.VolumeLocal {
				require.True(t, inventory.IsTiedTo(volume, node))
			}
		})
	}
}

func TestReleasedVolumeDoesNotTieNewPVCOfSameNameToItsNode(t *testing.T) {
	w := plantest.ThreeBrokers()
	require.Equal(t, []*corev1.PersistentVolumeClaim{w.FirstPVC()}, w.PVCsOn(w.Node("old-0")))
	w.FirstPVC().UID = "replacement"
	require.Empty(t, w.PVCsOn(w.Node("old-0")))
}
