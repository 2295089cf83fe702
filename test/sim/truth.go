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

// truth reads the world for the checker, but for the marks.
func (w *world) truth() check.World {
	truth := check.World{ClusterID: w.cluster.ID(), Brokers: int(*w.kube.StatefulSet(namespace, brokerSet).Spec.Replicas)}
	for _, lock := range w.kube.ConfigMaps() {
		truth.Lock = lock.Annotations["decant/upgrade"]
	}
	for _, node := range w.kube.Nodes() {
		machine := w.kube.Machine(node.Name)
		truth.Nodes = append(truth.Nodes, check.Node{
			Name: node.Name, UID: string(node.UID), Cordoned: node.Spec.Unschedulable,
			Running:  machine.Power() != kubernetes.Off && machine.Power() != kubernetes.Destroyed,
			Upgraded: machine.Version == NewVersion || slices.Contains(w.rebooted, node.Name),
		})
	}
	for _, pod := range w.kube.Pods() {
		truth.Pods = append(truth.Pods, check.Pod{Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, Born: pod.CreationTimestamp.Time, Deleted: pod.DeletionTimestamp != nil})
	}
	w.readCluster(&truth)
	w.readDisks(&truth)
	truth.Data, truth.Obstacles = w.neighbourData(), slices.Clone(w.obstacles)
	return truth
}

func (w *world) readCluster(truth *check.World) {
	metadata, down := w.cluster.Metadata(), w.cluster.Down()
	truth.Throttles = metadata.Throttles
	for _, m := range metadata.Members {
		// Every Redpanda broker has a vote.
		if up := !slices.Contains(down, m.ID); !m.Removed {
			truth.Members = append(truth.Members, check.Member{
				ID: m.ID, Pod: m.Pod, Broker: true, Voter: w.cluster.Kind == brokers.Redpanda, Up: up, CaughtUp: up, Leaving: m.Draining, InMaintenance: m.InMaintenance,
			})
		}
	}
	for _, voter := range w.cluster.Voters() {
		at := slices.IndexFunc(truth.Members, func(m check.Member) bool { return m.ID == voter.ID })
		if at < 0 {
			at, truth.Members = len(truth.Members), append(truth.Members, check.Member{ID: voter.ID, Pod: voter.Pod, Up: voter.CaughtUp})
		}
		truth.Members[at].Voter, truth.Members[at].CaughtUp = true, voter.CaughtUp
	}
	truth.Partitions = make([]check.Partition, len(metadata.Partitions))
	for i, p := range metadata.Partitions {
		inSync := slices.DeleteFunc(slices.Clone(p.InSync), func(id int32) bool { return slices.Contains(down, id) })
		truth.Partitions[i] = check.Partition{
			Name: p.String(), Born: cmp.Or(w.topicBorn[p.String()], w.topicBorn[p.Topic]), Factor: w.factors[p.Topic],
			Replicas: p.Replicas, Target: p.Target(), InSync: inSync, MinInSync: p.MinInSync,
		}
	}
}

func (w *world) readDisks(truth *check.World) {
	disks := w.kube.Disks()
	for _, object := range w.kube.Claims() {
		if object.Namespace != namespace {
			continue
		}
		claim := check.Claim{
			Name: object.Name, UID: string(object.UID), Pod: strings.TrimPrefix(object.Name, "datadir-"), Born: object.CreationTimestamp.Time, Deleted: object.DeletionTimestamp != nil,
		}
		for _, disk := range disks {
			if disk.Name != object.Spec.VolumeName {
				continue
			}
			broker, voter := w.cluster.Owner(disk)
			claim.Node = disk.Node
			for i, member := range truth.Members {
				if member.Broker && member.ID == broker || !member.Broker && voter && member.Pod == claim.Pod {
					truth.Members[i].Claim = claim.UID
				}
			}
		}
		truth.Claims = append(truth.Claims, claim)
	}
}

// marks words what Decant has standing. Nobody else annotates a node or a StatefulSet here.
func (w *world) marks() []string {
	var marks []string
	annotations := func(object metav1.Object, prefix string) {
		for _, key := range slices.Sorted(maps.Keys(object.GetAnnotations())) {
			if strings.HasPrefix(key, prefix) {
				marks = append(marks, key+" on "+object.GetName())
			}
		}
	}
	for _, node := range w.kube.Nodes() {
		annotations(node, "")
		for _, taint := range node.Spec.Taints {
			if strings.HasPrefix(taint.Key, "decant/") {
				marks = append(marks, "a taint on "+node.Name)
			}
		}
	}
	for _, set := range w.kube.StatefulSets() {
		annotations(set, "")
	}
	for _, claim := range w.kube.Claims() {
		annotations(claim, "decant/")
	}
	for _, mark := range w.cluster.Marks() {
		if mark.By == brokers.Decant && mark.Verb != brokers.Throttle { // the checker keeps its own account of those
			marks = append(marks, string(mark.Verb)+" "+mark.Subject)
		}
	}
	return marks
}
