package membership_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestRecordUsesTheReportedIDAndEveryLocalPVC(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.PodNamed("broker-0").Annotations = map[string]string{"operator.redpanda.com/node-id": "0"}
	w.Volumes[0].Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	plantest.Mount(w.PodNamed("broker-0"), "cache", w.AddPVC("cache", plantest.LocalVolume("old-0")))
	plantest.Mount(w.PodNamed("broker-0"), "backup", w.AddPVC("backup", plantest.NetworkVolume()))
	plantest.Mount(w.PodNamed("broker-0"), "data", plantest.EmptyDir) // a prefix of /datadir, but not its parent

	require.Equal(t, model.Member{
		Cluster: w.Cluster.Ref, StatefulSet: "broker", Pod: "broker-0", PodUID: "uid-broker-0", ID: 10,
		Node: "old-0", NodeUID: "uid-old-0", Storage: model.StorageLocalPVC,
		PVCs: []model.PVC{
			{Name: "datadir-broker-0", UID: "uid-datadir-broker-0", Volume: "pv-datadir-broker-0", VolumeUID: "uid-pv-datadir-broker-0", Retained: true},
			{Name: "cache", UID: "uid-cache", Volume: "pv-cache", VolumeUID: "uid-pv-cache"},
		},
	}, w.RecordFirstMember(t))
}

func TestABrokerOfUnconfirmedIdentityBlocksThePlan(t *testing.T) {
	const identity = upgrade.ReasonIdentity
	plantest.CheckPlans(t, map[string]plantest.Case{
		"the id lookup fails": {Arrange: func(w *plantest.World) {
			w.Cluster.Identities["broker-0"] = observed.IdentityResult{Err: errors.New("timed out")}
		}, WantReason: identity, WantText: "timed out"},
		"it was not asked":         {Arrange: func(w *plantest.World) { delete(w.Cluster.Identities, "broker-0") }, WantReason: identity, WantText: "not running"},
		"it is in another cluster": {Arrange: func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.ClusterID = "other" }) }, WantReason: identity, WantText: "cluster other"},
		"it reports a peer's id":   {Arrange: func(w *plantest.World) { w.ChangeFirstIdentity(func(i *observed.Identity) { i.BrokerID = 11 }) }, WantReason: identity, WantText: "broker 11"},
		"a ghost shares its address": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Brokers = append(w.Cluster.State.Brokers, observed.Broker{ID: 7, Pod: "broker-0"})
		}, WantReason: identity, WantText: "ghosts"},
		"no StatefulSet owns it": {Arrange: func(w *plantest.World) { w.PodNamed("broker-0").OwnerReferences[0].Kind = "ReplicaSet" }, WantReason: upgrade.ReasonLayout, WantText: "add a broker or create a new PVC"},
	})
}

func TestUnsafeStorageBlocksThePlan(t *testing.T) {
	const volume = upgrade.ReasonVolume
	ephemeralOn := func(spec corev1.PersistentVolumeSpec) func(*plantest.World) {
		return func(w *plantest.World) {
			w.SetFirstVolumeSource(plantest.Ephemeral)
			w.AddPVC("broker-0-datadir", spec)
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"a volume of unknown kind":       {Arrange: func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.CSIVolume("x")) }, WantReason: volume, WantText: "cannot tell"},
		"an unbound PVC":                 {Arrange: func(w *plantest.World) { w.FirstPVC().Spec.VolumeName = "" }, WantReason: volume, WantText: "cannot tell"},
		"a local volume tied to no node": {Arrange: func(w *plantest.World) { w.Volumes[0].Spec.NodeAffinity = nil }, WantReason: volume, WantText: "no node affinity"},
		"hostPath":                       {Arrange: func(w *plantest.World) { w.SetFirstVolumeSource(plantest.HostPath) }, WantReason: volume, WantText: "hostPath"},
		"an inline CSI volume":           {Arrange: func(w *plantest.World) { w.SetFirstVolumeSource(corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{}}) }, WantReason: volume, WantText: "cannot tell"},
		"Kafka on emptyDir":              {Arrange: func(w *plantest.World) { w.SetFirstVolumeSource(plantest.EmptyDir) }, WantReason: volume, WantText: "an eviction erases"},
		"Kafka on an ephemeral PVC":      {Arrange: ephemeralOn(plantest.LocalVolume("old-0")), WantReason: volume, WantText: "an eviction erases"},
		"Kafka on an ephemeral EBS disk": {Arrange: ephemeralOn(plantest.NetworkVolume()), WantReason: volume, WantText: "an eviction erases"},
		"Kafka on an emptyDir inside its PVC": {Arrange: func(w *plantest.World) {
			plantest.Mount(w.PodNamed("broker-0"), "datadir/log", plantest.EmptyDir)
		}, WantReason: volume, WantText: "an eviction erases"},
		"data in the container itself": {Arrange: func(w *plantest.World) {
			w.SetFirstVolumeSource(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}})
			w.ChangeFirstIdentity(func(i *observed.Identity) { i.DataDirs = []string{"/tmp/logs"} })
		}, WantReason: volume, WantText: "/tmp/logs"},
		"Redpanda on a network disk with a local cache": {Arrange: func(w *plantest.World) {
			w.UseRedpandaRules()
			w.SetFirstPersistentVolume(plantest.NetworkVolume())
			plantest.Mount(w.PodNamed("broker-0"), "cache", w.AddPVC("cache", plantest.LocalVolume("old-0")))
		}, WantReason: volume, WantText: "network volume datadir"},
	})
}

func TestRedpandaOnEmptyDirIsMovedAndHasNoPVCToDelete(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.UseRedpandaRules()
	w.SetFirstVolumeSource(plantest.EmptyDir)
	decision := w.DecideFirstNode()
	require.Empty(t, decision.Blockers)
	require.Equal(t, model.StorageEmptyDir, decision.Members[0].Storage)
	require.Empty(t, decision.Members[0].PVCs)
	require.Contains(t, decision.Plan.Steps, upgrade.StepMove)
}
