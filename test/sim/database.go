package sim

import (
	"encoding/json"
	"slices"

	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/upgrade"
)

// A scenario can run a database on one of the nodes to upgrade, to check that Decant protects another workload's data
// (safety rule 10).

const (
	databaseNamespace, databaseSet = "shop", "db"
	// databaseName is the name to list in a request's allowDataLossOf.
	databaseName = databaseNamespace + "/" + databaseSet
)

// Database is a StatefulSet with one pod. The zero value means that there is no database.
type Database struct {
	Node    string
	Storage kubernetes.Storage
}

// drawDatabase adds a database to some scenarios at random, on one of the nodes to upgrade. In most of those scenarios
// it also makes the request allow the loss of the database's data.
func drawDatabase(rng timeline.Stream, s *Scenario) {
	if !rng.Chance(0.15) {
		return
	}
	s.Database = Database{Node: "old-0", Storage: timeline.Pick(rng, kubernetes.Local, kubernetes.Local, kubernetes.Local, kubernetes.EmptyDir)}
	if len(s.Request.Nodes) > 0 {
		s.Database.Node = timeline.Pick(rng, s.Request.Nodes...)
	}
	if rng.Chance(0.8) {
		s.Request.AllowDataLossOf = []string{databaseName}
	}
}

func (w *world) addDatabase(database Database) {
	if database.Node != "" {
		w.kube.AddStatefulSet(kubernetes.StatefulSet{
			Storage: database.Storage, Workload: kubernetes.Workload{Namespace: databaseNamespace, Name: databaseSet, Replicas: 1, Nodes: []string{database.Node}},
		})
	}
}

// databaseData describes the database's PVC or emptyDir for the checker.
func (w *world) databaseData() (all []check.WorkloadData) {
	add := func(data check.WorkloadData) {
		power := w.kube.Machine(data.Node).Power()
		data.Workload, data.MachineGone, data.MachineOff = databaseName, power == kubernetes.Destroyed, power == kubernetes.Off
		all = append(all, data)
	}
	for _, pvc := range w.kube.PVCs() {
		if pvc.Namespace != databaseNamespace {
			continue
		}
		for _, disk := range w.kube.Disks() {
			if disk.Name == pvc.Spec.VolumeName {
				add(check.WorkloadData{Name: pvc.Name, UID: string(pvc.UID), Node: disk.Node, IsPVC: true, Deleted: pvc.DeletionTimestamp != nil})
			}
		}
	}
	if pod := w.kube.Pod(databaseNamespace, databaseSet+"-0"); pod != nil && pod.Spec.NodeName != "" && pod.Spec.Volumes[0].EmptyDir != nil {
		add(check.WorkloadData{Name: pod.Spec.Volumes[0].Name, UID: string(pod.UID), Node: pod.Spec.NodeName, Deleted: pod.DeletionTimestamp != nil})
	}
	return all
}

// recordListedLosses passes to the checker the volumes that an activity's result lists as about to be destroyed. The
// list is either the whole plan's or one node's.
func (r *run) recordListedLosses(value json.RawMessage) {
	var result struct {
		Plan struct{ Losses []upgrade.WorkloadData }
		Data []upgrade.WorkloadData
	}
	if r.Database.Node == "" || json.Unmarshal(value, &result) != nil { // most results are of other types, and do not decode
		return
	}
	for _, data := range slices.Concat(result.Plan.Losses, result.Data) {
		for _, volume := range data.Volumes {
			r.checker.RecordListedLoss(data.Workload, volume.Name)
		}
	}
}

// removeDatabase deletes the database's pod and PVC, as if the database had moved out of the Kubernetes cluster. The
// person does so if the request does not allow the loss of the database's data.
func (p *person) removeDatabase() bool {
	p.kube.Scale(databaseNamespace, databaseSet, 0)
	p.kube.ForceDeletePod(databaseNamespace, databaseSet+"-0") // the pod's node may be dead
	p.kube.DeletePVC(databaseNamespace, "datadir-"+databaseSet+"-0")
	return p.recordAction("moves %s out of the cluster", databaseName)
}
