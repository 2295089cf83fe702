package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
)

// snapshot returns the true state of the simulated systems, for the checker. It leaves ActiveChanges empty, because few
// checks need that field.
func (w *world) snapshot() check.World {
	state := check.World{ClusterID: w.cluster.ID(), Brokers: int(*w.kube.StatefulSet(namespace, brokerSet).Spec.Replicas)}
	for _, lock := range w.kube.ConfigMaps() {
		state.LockHolder = lock.Annotations["decant/upgrade"]
	}
	for _, node := range w.kube.Nodes() {
		machine := w.kube.Machine(node.Name)
		state.Nodes = append(state.Nodes, check.Node{
			Name: node.Name, UID: string(node.UID), Zone: machine.Zone, Cordoned: node.Spec.Unschedulable,
			Running:  machine.Power() != kubernetes.Off && machine.Power() != kubernetes.Destroyed,
			Upgraded: machine.Version == NewVersion || slices.Contains(w.powerCycledNodes, node.Name),
		})
	}
	for _, pod := range w.kube.Pods() {
		state.Pods = append(state.Pods, check.Pod{
			Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, CreatedAt: pod.CreationTimestamp.Time, Deleted: pod.DeletionTimestamp != nil,
		})
	}
	w.fillInBrokerCluster(&state)
	w.fillInPVCs(&state)
	state.WorkloadData, state.Obstacles = w.databaseData(), slices.Clone(w.obstacles)
	return state
}

func (w *world) fillInBrokerCluster(state *check.World) {
	metadata, down := w.cluster.Metadata(), w.cluster.Down()
	state.Throttles = metadata.Throttles
	for _, m := range metadata.Members {
		// Every Redpanda broker counts as a voter.
		if up := !slices.Contains(down, m.ID); !m.Removed {
			state.Members = append(state.Members, check.Member{
				ID: m.ID, Pod: m.Pod, Rack: m.Rack, Broker: true, Voter: w.cluster.Kind == brokers.Redpanda, Up: up, CaughtUp: up,
				Decommissioning: m.Draining, InMaintenance: m.InMaintenance,
			})
		}
	}
	for _, voter := range w.cluster.Voters() {
		at := slices.IndexFunc(state.Members, func(m check.Member) bool { return m.ID == voter.ID })
		if at < 0 {
			at, state.Members = len(state.Members), append(state.Members, check.Member{ID: voter.ID, Pod: voter.Pod, Up: voter.CaughtUp})
		}
		state.Members[at].Voter, state.Members[at].CaughtUp = true, voter.CaughtUp
	}
	state.Partitions = make([]check.Partition, len(metadata.Partitions))
	for i, p := range metadata.Partitions {
		inSync := slices.DeleteFunc(slices.Clone(p.InSync), func(id int32) bool { return slices.Contains(down, id) })
		state.Partitions[i] = check.Partition{
			Name: p.String(), CreatedAt: cmp.Or(w.topicCreatedAt[p.String()], w.topicCreatedAt[p.Topic]), ReplicationFactor: w.replicationFactors[p.Topic],
			Replicas: p.Replicas, Target: p.Target(), InSync: inSync, MinInSync: p.MinInSync,
		}
	}
}

// fillInPVCs adds the PVCs of the brokers and voters to state, and sets the PVCUID of the members that are already in
// state.
func (w *world) fillInPVCs(state *check.World) {
	disks := w.kube.Disks()
	for _, object := range w.kube.PVCs() {
		if object.Namespace != namespace {
			continue
		}
		pvc := check.PVC{
			Name: object.Name, UID: string(object.UID), Pod: strings.TrimPrefix(object.Name, "datadir-"),
			CreatedAt: object.CreationTimestamp.Time, Deleted: object.DeletionTimestamp != nil,
		}
		for _, disk := range disks {
			if disk.Name != object.Spec.VolumeName {
				continue
			}
			broker, voter := w.cluster.Owner(disk)
			pvc.Node = disk.Node
			for i, member := range state.Members {
				if member.Broker && member.ID == broker || !member.Broker && voter && member.Pod == pvc.Pod {
					state.Members[i].PVCUID = pvc.UID
				}
			}
		}
		state.PVCs = append(state.PVCs, pvc)
	}
}

// activeChanges describes the annotations, taints and broker settings that Decant has in place. Every annotation of a
// node or a StatefulSet counts, because nothing else in the simulation annotates those objects.
func (w *world) activeChanges() []string {
	var changes []string
	annotations := func(object metav1.Object, prefix string) {
		for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
			if strings.HasPrefix(key, prefix) {
				changes = append(changes, key+" on "+object.GetName())
			}
		}
	}
	for _, node := range w.kube.Nodes() {
		annotations(node, "")
		for _, taint := range node.Spec.Taints {
			if strings.HasPrefix(taint.Key, "decant/") {
				changes = append(changes, "a taint on "+node.Name)
			}
		}
	}
	for _, set := range w.kube.StatefulSets() {
		annotations(set, "")
	}
	for _, pvc := range w.kube.PVCs() {
		annotations(pvc, "decant/")
	}
	for _, change := range w.cluster.ActiveChanges() {
		if change.By == brokers.Decant && change.Verb != brokers.Throttle { // the checker tracks throttles itself
			changes = append(changes, string(change.Verb)+" "+change.Subject)
		}
	}
	return changes
}
