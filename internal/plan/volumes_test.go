package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestKindOf(t *testing.T) {
	host, zone := term(corev1.LabelHostname, "old-0"), term(corev1.LabelTopologyZone, "a")
	both := corev1.NodeSelectorTerm{MatchExpressions: append(zone.MatchExpressions, host.MatchExpressions...)}
	inClass := func(class string, spec corev1.PersistentVolumeSpec) corev1.PersistentVolumeSpec {
		spec.StorageClassName = class
		return spec
	}
	from := func(source corev1.PersistentVolumeSource) corev1.PersistentVolumeSpec {
		return corev1.PersistentVolumeSpec{PersistentVolumeSource: source}
	}
	objects := Objects{ClassKinds: map[string]VolumeKind{"nvme": VolumeLocal, "san": VolumeNetwork}}
	for name, c := range map[string]struct {
		spec corev1.PersistentVolumeSpec
		want VolumeKind
	}{
		"local":                          {localVolume("old-0"), VolumeLocal},
		"hostPath":                       {from(corev1.PersistentVolumeSource{HostPath: hostPath.HostPath}), VolumeLocal},
		"tied to a hostname":             {csiVolume("x", host), VolumeLocal},
		"tied by the driver's own key":   {csiVolume("topolvm.io", term("topology.topolvm.io/node", "old-0")), VolumeLocal},
		"tied to a node within a zone":   {csiVolume("x", both), VolumeLocal},
		"Kubernetes zone":                {csiVolume("x", zone), VolumeNetwork},
		"GKE zones":                      {csiVolume("x", term("topology.gke.io/zone", "a"), term("topology.gke.io/zone", "b")), VolumeNetwork},
		"EBS zone":                       {csiVolume("x", term("topology.ebs.csi.aws.com/zone", "a")), VolumeNetwork},
		"Azure zone":                     {csiVolume("x", term("topology.disk.csi.azure.com/zone", "a")), VolumeNetwork},
		"NFS":                            {from(corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}}), VolumeNetwork},
		"a driver that is always remote": {csiVolume("efs.csi.aws.com"), VolumeNetwork},
		"Azure's local disk":             {csiVolume("localdisk.csi.acstor.io"), VolumeUnknown},
		"a node or else a zone":          {csiVolume("x", host, zone), VolumeUnknown},
		"replicated between nodes":       {csiVolume("x", term(corev1.LabelHostname, "old-0", "old-1")), VolumeUnknown},
		"an unfamiliar key":              {csiVolume("x", term("example.com/shelf", "1")), VolumeUnknown},
		"a term that names nothing":      {csiVolume("x", corev1.NodeSelectorTerm{}), VolumeUnknown},
		"a class configured as local":    {inClass("nvme", csiVolume("x")), VolumeLocal},
		"a class configured as network":  {inClass("san", csiVolume("x")), VolumeNetwork},
		"local whatever is configured":   {inClass("san", localVolume("old-0")), VolumeLocal},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, objects.KindOf(&corev1.PersistentVolume{Spec: c.spec}))
		})
	}
}

func TestAReleasedVolumeDoesNotTieALaterClaimOfTheSameNameToItsNode(t *testing.T) {
	w := threeBrokers()
	require.Equal(t, []*corev1.PersistentVolumeClaim{w.claim()}, w.ClaimsOn(w.Node("old-0")))
	w.claim().UID = "replacement"
	require.Empty(t, w.ClaimsOn(w.Node("old-0")))
}
