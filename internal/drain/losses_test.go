package drain_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// withDatabase adds StatefulSet apps/db, whose one pod has the local PVC data-db-0 on new-0. The request allows its
// loss.
func withDatabase() *plantest.World {
	w := newWorld()
	w.AddAppPod("StatefulSet", "db", "new-0", "local:data:/data")
	w.Request.AllowDataLossOf = []string{"apps/db"}
	return w
}

func database(w *plantest.World) *corev1.Pod { return w.Pod("apps", "db-0") }

func databasePVC(w *plantest.World) *corev1.PersistentVolumeClaim {
	return w.PVC("apps", "data-db-0")
}

func storeDatabaseOn(w *plantest.World, spec corev1.PersistentVolumeSpec) {
	volume := w.VolumeOf(databasePVC(w))
	spec.ClaimRef = volume.Spec.ClaimRef
	volume.Spec = spec
}

func removePod(w *plantest.World, name string) {
	w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == name })
}

func allowances(w *plantest.World) model.Allowances {
	return model.AllowancesOf(w.Request, w.MachineAction)
}

func TestWhichPVCsAreToBeDeleted(t *testing.T) {
	external := func(w *plantest.World) { w.MachineAction = model.MachineExternal }
	on := func(spec corev1.PersistentVolumeSpec) func(*plantest.World) {
		return func(w *plantest.World) { storeDatabaseOn(w, spec) }
	}
	shared := plantest.LocalVolume("new-0")
	shared.NodeAffinity = plantest.CSIVolume("", plantest.NodeSelectorTerm(corev1.LabelHostname, "new-0", "new-1")).NodeAffinity
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		deleted bool
	}{
		"allowed by name":                      {func(*plantest.World) {}, true},
		"allowed with its namespace":           {func(w *plantest.World) { w.Request.AllowDataLossOf = []string{"apps/*"} }, true},
		"allowed with everything":              {func(w *plantest.World) { w.Request.AllowDataLossOf, w.Request.AllowLocalDataLoss = nil, true }, true},
		"not allowed":                          {func(w *plantest.World) { w.Request.AllowDataLossOf, w.Request.AllowEmptyDirLoss = nil, true }, false},
		"the machine is rebooted":              {func(w *plantest.World) { w.MachineAction, w.CanConfirmMachineGone = model.MachineReboot, true }, false},
		"external, with nobody to ask":         {external, false},
		"external, with a provider to ask":     {func(w *plantest.World) { w.MachineAction, w.CanConfirmMachineGone = model.MachineExternal, true }, true},
		"it may be on the network":             {on(plantest.CSIVolume("driver.longhorn.io")), false},
		"another node can mount it too":        {on(shared), false},
		"its driver gives it a disk by itself": {on(plantest.AzureVolume("new-0", "")), false},
	} {
		t.Run(name, func(t *testing.T) {
			w := withDatabase()
			c.arrange(w)
			plan := w.Plan("new-0")
			require.Equal(t, []string{"StatefulSet apps/db [PVC data-db-0]"}, describeLosses(plan))
			require.Equal(t, c.deleted, plan.Losses[0].Volumes[0].Deleted)
			require.Equal(t, c.deleted, len(drain.NamespacesWithDeletedPVCs(plan.Losses)) > 0)
			require.Contains(t, plan.PointOfNoReturn, "the data of apps/db is lost with node new-0")

			recorded, _ := drain.AllowedLossOn(w.Snapshot, w.Node("new-0"), nil, allowances(w))
			// If no proof is possible, the deletion is still attempted, so that it leaves a note for a person.
			tried := c.deleted || w.MachineAction == model.MachineExternal
			require.Equal(t, tried, slices.Contains(recorded.PVCs, model.LostPVC{Namespace: "apps", Name: "data-db-0", UID: "uid-data-db-0", Delete: true}))
		})
	}
}

func TestWhatAnEvictionDestroysIsLostEvenIfTheDisksAreKept(t *testing.T) {
	for name, arrange := range map[string]func(*plantest.World){
		"csi-driver-lvm deletes the PVC": func(w *plantest.World) {
			database(w).Annotations = map[string]string{inventory.LVMEvictionAnnotation: "true"}
		},
		"Azure's driver gives it an empty disk": func(w *plantest.World) { storeDatabaseOn(w, plantest.AzureVolume("new-0", "")) },
		"somebody has deleted the PVC":          func(w *plantest.World) { databasePVC(w).DeletionTimestamp = &metav1.Time{} },
		"an ephemeral volume":                   func(w *plantest.World) { database(w).Spec.Volumes[0].VolumeSource = plantest.Ephemeral },
	} {
		t.Run(name, func(t *testing.T) {
			w := withDatabase()
			w.Request.AllowDataLossOf, w.Request.Disk, w.MachineAction = nil, upgrade.DiskKeep, model.MachineReboot
			require.Empty(t, w.Plan("new-0").Losses)
			arrange(w)
			plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "apps/db"}.Check(t, w.Plan("new-0").Blockers)
		})
	}
}

func TestWhichWorkloadOwnsAnUnmountedPVC(t *testing.T) {
	const uncovered = "while its pod is not"
	owner := []metav1.OwnerReference{{Kind: "KafkaCluster", Name: "events", UID: "operator", Controller: new(true)}}
	unmounted := func(name string, change func(*plantest.World, *corev1.PersistentVolumeClaim)) func(*plantest.World) {
		return func(w *plantest.World) {
			w.AddPVC(name, plantest.LocalVolume("new-1"))
			change(w, w.PVC(plantest.Namespace, name))
		}
	}
	away := func(change func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			w.AddAppPod("StatefulSet", "away", "new-1", "local:data:/data")
			removePod(w, "away-0")
			change(w)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		// whose is the expected loss. It is empty if the PVC may be a member's, which no allowance covers.
		whose string
	}{
		"a StatefulSet's": {away(func(*plantest.World) {}), "StatefulSet apps/away [PVC data-away-0]"},
		"nobody's":        {unmounted("left", func(*plantest.World, *corev1.PersistentVolumeClaim) {}), "PersistentVolumeClaim streaming/left [PVC left]"},
		"an operator's": {unmounted("left", func(_ *plantest.World, pvc *corev1.PersistentVolumeClaim) {
			pvc.OwnerReferences = []metav1.OwnerReference{{Kind: "Cluster", Name: "db", Controller: new(true)}}
		}), "Cluster streaming/db [PVC left]"},
		"a Pending pod's": {func(w *plantest.World) {
			w.AddAppPod("Deployment", "wiki", "new-1", "local:data:/data").Spec.NodeName = ""
		}, "Deployment apps/wiki [PVC data-wiki-0]"},

		"its template looks like a broker's": {arrange: away(func(w *plantest.World) {
			w.StatefulSet("apps", "away").Spec.Template.Spec.Containers = []corev1.Container{{Image: "kafka"}}
		})},
		"nothing can say what its template is": {arrange: away(func(w *plantest.World) { w.LooksLikeMember = nil })},
		"its StatefulSet is beside a cluster, and may make voters": {arrange: unmounted("data-quorum-0", func(w *plantest.World, _ *corev1.PersistentVolumeClaim) {
			w.AddAppPod("StatefulSet", "quorum", "old-0")
			w.StatefulSet("apps", "quorum").Namespace = plantest.Namespace
		})},
		"its siblings are brokers'": {arrange: unmounted("datadir-broker-7", func(w *plantest.World, _ *corev1.PersistentVolumeClaim) { w.StatefulSets = nil })},
		"Koperator has labelled it": {arrange: unmounted("left", func(_ *plantest.World, pvc *corev1.PersistentVolumeClaim) {
			pvc.Labels = map[string]string{"kafka_cr": "events"}
		})},
		"its operator owns a broker's PVC too": {arrange: unmounted("left", func(w *plantest.World, pvc *corev1.PersistentVolumeClaim) {
			pvc.OwnerReferences, w.FirstPVC().OwnerReferences = owner, owner
		})},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.arrange(w)
			require.NotEmpty(t, w.Plan("new-1").Blockers)
			w.Request.AllowLocalDataLoss, w.Request.AllowDataLossOf = true, []string{"apps/*", "streaming/*"}
			plan := w.Plan("new-1")
			_, blockers := drain.AllowedLossOn(w.Snapshot, w.Node("new-1"), nil, allowances(w))
			if c.whose == "" {
				plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: uncovered}.Check(t, plan.Blockers)
				plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: uncovered}.Check(t, blockers)
				return
			}
			require.Empty(t, append(plan.Blockers, blockers...))
			require.Equal(t, []string{c.whose}, describeLosses(plan))
		})
	}
}

func TestAllowDataLossOfNeverCoversABroker(t *testing.T) {
	w := newWorld()
	w.Request.AllowDataLossOf = []string{"streaming/broker", "streaming/*"}
	require.Empty(t, w.Plan("old-0").Losses)
	plantest.Case{WantReason: upgrade.ReasonLayout}.Check(t, plantest.MachineBlockers(w.Snapshot, w.Node("old-0"), allowances(w), nil))
	for _, gone := range [][]string{nil, {"old-0"}} {
		w.DeletedNodes = gone
		recorded, _ := drain.AllowedLossOn(w.Snapshot, w.Node("old-0"), nil, allowances(w))
		require.Empty(t, recorded.PVCs)
	}
}

func TestARecordedPVCStaysAllowedAfterItsPodIsEvicted(t *testing.T) {
	w := newWorld()
	w.AddAppPod("Deployment", "wiki", "new-0", "local:data:/data")
	allow := model.Allowances{Workloads: []string{"apps/wiki"}}
	recorded, blockers := drain.AllowedLossOn(w.Snapshot, w.Node("new-0"), nil, allow)
	require.Empty(t, blockers)
	removePod(w, "wiki-0")
	require.NotEmpty(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), allow, nil))
	allow.PVCs = append(allow.PVCs, recorded.PVCs[0].UID)
	require.Empty(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), allow, nil))
}

func TestANameThatMatchesNothingIsNoted(t *testing.T) {
	w := withDatabase()
	w.Request.AllowDataLossOf = []string{"apps/db", "apps/bd"}
	require.Equal(t, []string{"allowDataLossOf names apps/bd, and no workload of that name would lose data on these nodes."}, w.Plan("new-0").Notes)
}

func TestALargePoolNamesEveryVolumeAndBlocksOnceForAWorkload(t *testing.T) {
	const nodes = 300 // more than the blockers that a plan shows
	w := newWorld()
	var pool []string
	for i := range nodes {
		pool = append(pool, w.AddNode(fmt.Sprintf("n-%03d", i), "").Name)
		w.AddAppPod("Node", "etcd", pool[i], "host:data:/var/lib/etcd", "host:again:/var/lib/etcd/", "emptyDir:tmp:/tmp")
		w.AddAppPVC(fmt.Sprint("data-db-", i+1), plantest.LocalVolume(pool[i]))
	}
	w.AddAppPod("StatefulSet", "db", "new-0")
	plan := w.Plan(pool...)
	require.Len(t, plan.Blockers, 2)
	require.Len(t, plan.Losses[0].Volumes, nodes)
	require.Equal(t, []upgrade.LostVolume{{Type: upgrade.VolumeHostPath, Name: "/var/lib/etcd", Nodes: pool[:3], MoreNodes: nodes - 3}}, plan.Losses[1].Volumes)
	require.Equal(t, []string{"apps/etcd [tmp]"}, describeScratch(plan))
}

func TestAFormat1RunKeepsItsDefaults(t *testing.T) {
	w := newWorld()
	w.Format1Defaults = true
	w.AddAppPod("Node", "etcd", "new-0", "host:data:/var/lib/etcd")
	require.Empty(t, w.Plan("new-0").Blockers)
	w.AddAppPod("Deployment", "addon", "new-0", "emptyDir:tmp:/tmp")
	plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "emptyDir tmp"}.Check(t, w.Plan("new-0").Blockers)
	w.Request.AllowLocalDataLoss = true
	w.AddAppPod("StatefulSet", "db", "new-0", "local:data:/data")
	require.Empty(t, w.Plan("new-0").Blockers)
	removePod(w, "db-0")
	plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "while its pod is not"}.Check(t, drain.PlanFor(w.Snapshot, w.Node("new-0"), nil, allowances(w)).Blockers)
}

func TestASurplusMachineMayLoseOnlyTheAllowedDataOfDaemons(t *testing.T) {
	w := newWorld()
	w.AddAppPod("Deployment", "addon", "new-0", "emptyDir:tmp:/tmp")
	require.Empty(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.SurplusMachineAllowances(w.Request)))
	w.AddAppPod("DaemonSet", "cache", "new-0", "host:data:/mnt/cache")
	require.Contains(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.SurplusMachineAllowances(w.Request)), "apps/cache")
	w.Request.AllowLocalDataLoss = true
	require.Empty(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.SurplusMachineAllowances(w.Request)))
	w.AddAppPod("StatefulSet", "db", "new-0", "local:data:/data")
	require.Contains(t, safety.WhyMachineIsInUse(w.Snapshot, w.Node("new-0"), model.SurplusMachineAllowances(w.Request)), "apps/db")
}

func TestAProvisionersHelperPodIsLeftToFinish(t *testing.T) {
	w := newWorld()
	pod := w.AddPod("helper-pod-delete-pvc-0b3f7a52-6c1d-4e8f-9a27-5d4c3b2a1f00", "new-0", "")
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	plantest.Mount(pod, "data", plantest.HostPath)
	for _, allow := range []model.Allowances{{}, {BarePods: true, LocalData: true}} {
		require.Equal(t, drain.Plan{VolumeHelpers: []*corev1.Pod{pod}}, drain.PlanFor(w.Snapshot, w.Node("new-0"), nil, allow))
	}
	pod.Status.Phase = corev1.PodSucceeded
	require.Zero(t, drain.PlanFor(w.Snapshot, w.Node("new-0"), nil, model.Allowances{}))
	pod.Name, pod.Status.Phase = "helper-pod", corev1.PodRunning
	require.Len(t, drain.PlanFor(w.Snapshot, w.Node("new-0"), nil, model.Allowances{}).Blockers, 2)
}

// The machine of new-0 is gone, and the database's next pod is Pending.
func TestTheNextStepForALostPVC(t *testing.T) {
	deleted := func(w *plantest.World) { w.PVCs = w.PVCs[:len(w.PVCs)-1] }
	replaced := func(w *plantest.World) { databasePVC(w).UID = "next" }
	terminating := func(w *plantest.World) { databasePVC(w).DeletionTimestamp = &metav1.Time{} }
	sameName := func(w *plantest.World) { w.AddNode("new-0", "").UID = "next" }
	scheduled := func(w *plantest.World) { database(w).Spec.NodeName = "new-0" }
	running := func(w *plantest.World) { database(w).Status.Phase = corev1.PodRunning }
	initializing := func(w *plantest.World) {
		database(w).Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	}
	ownedBy := func(kind string) func(*plantest.World) {
		return func(w *plantest.World) { database(w).OwnerReferences[0].Kind = kind }
	}
	type steps = []func(*plantest.World)
	for name, c := range map[string]struct {
		arrange                steps
		delete, recreate, gone bool
		note                   string
	}{
		"nothing has changed":                   {delete: true},
		"its volume has been removed":           {arrange: steps{func(w *plantest.World) { w.Volumes = nil }}, delete: true},
		"a pod still shows on the dead machine": {arrange: steps{scheduled, running}, delete: true},
		"it is terminating":                     {arrange: steps{terminating}},
		"it has gone":                           {arrange: steps{deleted}, gone: true, recreate: true},
		"it has been recreated":                 {arrange: steps{replaced}, gone: true},
		"a webhook tied the pod to the old node": {arrange: steps{replaced, func(w *plantest.World) {
			plantest.SetNodeAffinity(database(w), plantest.NodeSelectorTerm(corev1.LabelHostname, "new-0"))
		}}, gone: true, recreate: true},
		"an operator's pod":           {arrange: steps{deleted, ownedBy("Cluster")}, gone: true, recreate: true},
		"no controller recreates it":  {arrange: steps{deleted, ownedBy("ReplicaSet")}, gone: true, note: "Apply its manifest again"},
		"a bare pod is never deleted": {arrange: steps{deleted, func(w *plantest.World) { database(w).OwnerReferences = nil }}, gone: true, note: "Apply its manifest again"},

		"the pod cannot start on a machine of the same name": {arrange: steps{sameName, scheduled}, delete: true},
		"that pod keeps the terminating PVC from going":      {arrange: steps{sameName, scheduled, terminating}, recreate: true},
		"the pod has started there":                          {arrange: steps{sameName, scheduled, running}, note: "has since started"},
		"its init container has started there":               {arrange: steps{sameName, scheduled, initializing, terminating}, note: "has since started"},
		"a pod may have come and gone there":                 {arrange: steps{sameName, func(w *plantest.World) { removePod(w, "db-0") }}, note: "a new machine has the node's name"},
		"its volume is now on another node":                  {arrange: steps{func(w *plantest.World) { storeDatabaseOn(w, plantest.LocalVolume("new-1")) }}, note: "no longer tied"},
		"it now looks like a broker's": {arrange: steps{func(w *plantest.World) {
			w.StatefulSet("apps", "db").Spec.Template.Labels = map[string]string{"app": "kafka"}
		}}, note: "a broker's"},
	} {
		t.Run(name, func(t *testing.T) {
			w := withDatabase()
			machine := model.MachineOf(w.Node("new-0"))
			recorded, _ := drain.AllowedLossOn(w.Snapshot, w.Node("new-0"), nil, allowances(w))
			w.Nodes = slices.DeleteFunc(w.Nodes, func(node corev1.Node) bool { return node.Name == "new-0" })
			database(w).Spec.NodeName, database(w).Status.Phase = "", corev1.PodPending
			for _, arrange := range c.arrange {
				arrange(w)
			}
			step := drain.NextPVCStep(w.Snapshot, recorded.PVCs[0], machine)
			require.Equal(t, [4]bool{c.delete, c.recreate, c.gone, c.note != ""}, [4]bool{step.Delete != nil, len(step.PodsToRecreate) > 0, step.Gone, step.Note != ""})
			require.Contains(t, step.Note, c.note)
		})
	}
}
