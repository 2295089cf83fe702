package safety_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

func TestWhatChangedBetweenThePlanAndTheDecommission(t *testing.T) {
	const identity = upgrade.ReasonIdentity
	for name, s := range map[string]plantest.Case{
		"the pod restarted on its disk": {Arrange: func(w *plantest.World) { w.PodNamed("broker-0").UID = "restarted" }},
		"the PVC was replaced":          {Arrange: func(w *plantest.World) { w.FirstPVC().UID = "replacement" }, WantReason: identity, WantText: "no longer broker 10"},
		"the pod mounts another PVC":    {Arrange: func(w *plantest.World) { w.SetFirstVolumeSource(w.AddPVC("other", plantest.LocalVolume("old-0"))) }, WantReason: identity, WantText: "no longer broker 10"},
		"the broker has another id":     {Arrange: func(w *plantest.World) { w.SetFirstBrokerID(20) }, WantReason: identity, WantText: "no longer broker 10"},
		"the broker stopped answering":  {Arrange: func(w *plantest.World) { delete(w.Cluster.Identities, "broker-0") }, WantReason: identity, WantText: "not running"},
		"the cluster stopped answering": {Arrange: func(w *plantest.World) { w.Cluster.Err = errors.New("refused") }, WantReason: upgrade.ReasonUnreachable, WantText: "refused"},
		"a peer is terminating":         {Arrange: func(w *plantest.World) { w.PodNamed("broker-1").DeletionTimestamp = &metav1.Time{} }, WantReason: upgrade.ReasonUnhealthy, WantText: "broker-1"},
		"a peer's PVC is being deleted": {Arrange: func(w *plantest.World) {
			w.PVC(plantest.Namespace, "datadir-broker-1").DeletionTimestamp = &metav1.Time{}
		}, WantReason: upgrade.ReasonUnhealthy, WantText: "datadir-broker-1"},
		"the receiving disk filled up": {Arrange: func(w *plantest.World) { w.Cluster.State.Brokers[3].Disk.Free = 150 }, WantReason: upgrade.ReasonDiskSpace, WantText: "orders"},
		"a new topic is on every broker": {Arrange: func(w *plantest.World) {
			w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, plantest.Partition("late", 0, 10, 11, 12, 13))
		}, WantReason: upgrade.ReasonReplicationFactor, WantText: "late"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.NewWorld("", "", "", "")
			member := w.RecordFirstMember(t)
			s.Arrange(w)
			s.Check(t, plantest.DecommissionBlockers(w.Snapshot, w.Cluster, member, plantest.EvacuationOf(member.ID)))
		})
	}
}

func TestAnEmptyDirIsTheRecordedDiskOnlyInTheRecordedPod(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.UseRedpandaRules()
	w.SetFirstVolumeSource(plantest.EmptyDir)
	member, pod := w.RecordFirstMember(t), w.PodNamed("broker-0")
	require.True(t, w.IsOnRecordedDisk(member, pod))
	pod.UID = "restarted"
	require.False(t, w.IsOnRecordedDisk(member, pod))
	require.False(t, w.IsOnRecordedDisk(member, nil))
}

func TestALateDeleteFindsNothingToDelete(t *testing.T) {
	for name, change := range map[string]func(*plantest.World){
		"the PVC is terminating": func(w *plantest.World) { w.FirstPVC().DeletionTimestamp = &metav1.Time{} },
		"the PVC is gone":        func(w *plantest.World) { w.PVCs = w.PVCs[1:] },
		"the replacement exists": func(w *plantest.World) { w.FirstPVC().UID = "replacement" },
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			member := w.RecordFirstMember(t)
			require.Equal(t, member.PVCs, w.UndeletedPVCs(member))
			change(w)
			require.Empty(t, w.UndeletedPVCs(member))
		})
	}
}

func TestAMachineMayBeRemovedOnlyOnceItIsDrained(t *testing.T) {
	for name, s := range map[string]plantest.Case{
		"a DaemonSet's pod remains": {Arrange: func(w *plantest.World) { w.AddPod("agent", "new-0", "DaemonSet") }},
		"a pod that tolerates the cordon is back": {Arrange: func(w *plantest.World) {
			w.AddPod("app", "new-0", "ReplicaSet").Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}},
		"a pod arrived late":      {Arrange: func(w *plantest.World) { w.AddPod("app", "new-0", "ReplicaSet") }, WantReason: upgrade.ReasonInterference, WantText: "app"},
		"a broker arrived":        {Arrange: func(w *plantest.World) { w.PodNamed("broker-1").Spec.NodeName = "new-0" }, WantReason: upgrade.ReasonLayout, WantText: "broker-1"},
		"a broker's disk is here": {Arrange: func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.LocalVolume("new-0")) }, WantReason: upgrade.ReasonLayout, WantText: "broker-0"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			s.Arrange(w)
			s.Check(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), model.Allowances{BarePods: true, LocalData: true}, nil))
		})
	}
}

func TestRecordUnplannedRecordsOnlyThePVCsThatTheStatefulSetCreated(t *testing.T) {
	w := plantest.NewWorld("", "", "", "")
	pod := w.PodNamed("broker-3")
	plantest.Mount(pod, "shared", w.AddPVC("shared", plantest.NetworkVolume()))
	member := membership.RecordUnplanned(w.Snapshot, w.Cluster, w.WorkloadsIn(plantest.Namespace)[0], pod)
	require.False(t, member.IDUnknown)
	require.Equal(t, int32(13), member.ID)
	require.Equal(t, []model.PVC{{Name: "datadir-broker-3", UID: "uid-datadir-broker-3", Volume: "pv-datadir-broker-3", VolumeUID: "uid-pv-datadir-broker-3"}}, member.PVCs)

	w.Cluster.Identities["broker-3"] = observed.IdentityResult{Identity: observed.Identity{ClusterID: w.Cluster.Ref.ID, BrokerID: 10}}
	require.True(t, membership.RecordUnplanned(w.Snapshot, w.Cluster, w.WorkloadsIn(plantest.Namespace)[0], pod).IDUnknown, "it gives a peer's id")
	delete(w.Cluster.Identities, "broker-3")
	require.True(t, membership.RecordUnplanned(w.Snapshot, w.Cluster, w.WorkloadsIn(plantest.Namespace)[0], pod).IDUnknown, "it never started")
}

func TestAnUnregisteredBrokerIsProvenEmptyOnlyIfAllBrokersRunElsewhere(t *testing.T) {
	require.True(t, plantest.ThreeBrokers().Cluster.State.AllBrokersAliveInOtherPods("broker-3"))
	for name, change := range map[string]func(*observed.Cluster){
		"the member list is empty":           func(c *observed.Cluster) { *c = observed.Cluster{} },
		"a member is at the pod's address":   func(c *observed.Cluster) { c.Brokers[0].Pod = "broker-3" },
		"a member is at an unknown address":  func(c *observed.Cluster) { c.Brokers[0].Pod = "" },
		"a member is dead":                   func(c *observed.Cluster) { c.Brokers[0].Alive = false },
		"a replica is on an unlisted broker": func(c *observed.Cluster) { c.Partitions[0].Replicas[0] = 13 },
	} {
		t.Run(name, func(t *testing.T) {
			cluster := plantest.ThreeBrokers().Cluster.State
			change(&cluster)
			require.False(t, cluster.AllBrokersAliveInOtherPods("broker-3"))
		})
	}
}

func TestASurplusMachineStaysForAPodThatMayBeAVoter(t *testing.T) {
	w := plantest.ThreeBrokers()
	require.Empty(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.Allowances{}))
	pod := w.AddPod("controller-0", "new-0", "StatefulSet")
	pod.OwnerReferences = w.PodNamed("broker-0").OwnerReferences
	require.Contains(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.Allowances{}), "may be a voter")
}
