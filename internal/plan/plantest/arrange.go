package plantest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/internal/workload/strimzi"
	"github.com/decant/decant/upgrade"
)

// AddControllers puts pod controller-i, a caught-up voter with a local disk, on the i-th node. The first voter is the
// leader.
func (w *World) AddControllers(nodes ...string) {
	w.Request.AllowLocalDataLoss = true // this setting must not cover a voter's disk
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: ObjectMeta(Namespace, "controller")})
	for i, node := range nodes {
		pod := w.AddPod(fmt.Sprint("controller-", i), node, "StatefulSet")
		pod.OwnerReferences[0].Name = "controller"
		Mount(pod, "metadata", w.AddPVC("metadata-"+pod.Name, LocalVolume(node)))
		w.Cluster.State.Voters = append(w.Cluster.State.Voters, model.Voter{ID: int32(100 + i), Pod: pod.Name, Leader: i == 0, CaughtUp: true})
	}
}

// Noon is a fixed time for tests.
var Noon = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

// AddAppPod adds a pod of a workload in the namespace apps. Each volume is TYPE:NAME:PATH, and may end in :CONTAINER.
// TYPE is emptyDir, memory, host (a hostPath at PATH), local or network. The last two are PVCs.
func (w *World) AddAppPod(kind, workload, node string, volumes ...string) *corev1.Pod {
	ordinal := 0
	for w.Pod("apps", fmt.Sprintf("%s-%d", workload, ordinal)) != nil {
		ordinal++
	}
	pod := w.AddPod(fmt.Sprintf("%s-%d", workload, ordinal), node, kind)
	pod.Namespace, pod.OwnerReferences[0].Name, pod.Labels = "apps", workload, map[string]string{"app": workload}
	switch kind {
	case "Deployment":
		pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name, pod.Labels["pod-template-hash"] = "ReplicaSet", workload+"-abc", "abc"
	case "Node":
		pod.Name, pod.Annotations = workload+"-"+node, map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	case "StatefulSet":
		if ordinal == 0 {
			w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: ObjectMeta("apps", workload), Spec: appsv1.StatefulSetSpec{
				Replicas: new(int32), VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: ObjectMeta("", "data")}},
			}})
		}
		*w.StatefulSet("apps", workload).Spec.Replicas++
	}
	for _, volume := range volumes {
		parts := append(strings.Split(volume, ":"), "")
		source := EmptyDir
		switch parts[0] {
		case "memory":
			source = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}
		case "host":
			source = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: parts[2]}}
		case "local":
			source = w.AddAppPVC(parts[1]+"-"+pod.Name, LocalVolume(node))
		case "network":
			source = w.AddAppPVC(parts[1]+"-"+pod.Name, NetworkVolume())
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: parts[1], VolumeSource: source})
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: parts[3], VolumeMounts: []corev1.VolumeMount{{Name: parts[1], MountPath: parts[2]}}})
	}
	return pod
}

// AddAppPVC is like AddPVC, but in the namespace apps.
func (w *World) AddAppPVC(name string, spec corev1.PersistentVolumeSpec) corev1.VolumeSource {
	source := w.AddPVC(name, spec)
	w.PVCs[len(w.PVCs)-1].Namespace, w.Volumes[len(w.Volumes)-1].Spec.ClaimRef.Namespace = "apps", "apps"
	return source
}

// ApplyMoves returns the cluster with its partitions reassigned.
func ApplyMoves(cluster observed.Cluster, moves []placement.Move) observed.Cluster {
	cluster.Partitions = slices.Clone(cluster.Partitions)
	for _, move := range moves {
		i := slices.IndexFunc(cluster.Partitions, func(p observed.Partition) bool { return p.PartitionID == move.PartitionID })
		cluster.Partitions[i].Replicas = move.To
	}
	return cluster
}

func ReplicasPerRack(cluster observed.Cluster, p observed.Partition) []int {
	counts := map[string]int{}
	for _, id := range p.Replicas {
		broker, _ := cluster.Broker(id)
		counts[broker.Rack]++
	}
	return slices.Collect(maps.Values(counts))
}

func LargeDisk() *observed.Disk { return &observed.Disk{Free: 1 << 30, Total: 1 << 30} }

// FenceBroker stops broker-i, as Kafka reports that: with no address, and out of sync wherever another replica is in
// sync.
func (w *World) FenceBroker(i int) {
	fenced := &w.Cluster.State.Brokers[i]
	w.PodNamed(fenced.Pod).Status.Conditions = nil
	fenced.Pod, fenced.Alive, w.Cluster.State.Unhealthy = "", false, []string{"brokers down"}
	for j, p := range w.Cluster.State.Partitions {
		if slices.Contains(p.Replicas, fenced.ID) && len(p.Replicas)-len(p.Lagging) > 1 {
			w.Cluster.State.Partitions[j].Lagging = append(p.Lagging, fenced.ID)
		}
	}
}

// AddPDB adds a PodDisruptionBudget for the pods with the given app label. Its status expects that many pods, and wants
// healthy of them to stay up.
func (w *World) AddPDB(app string, pods, healthy int32) *policyv1.PodDisruptionBudget {
	w.PDBs = append(w.PDBs, policyv1.PodDisruptionBudget{
		ObjectMeta: ObjectMeta(Namespace, app),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status:     policyv1.PodDisruptionBudgetStatus{ExpectedPods: pods, DesiredHealthy: healthy},
	})
	return &w.PDBs[len(w.PDBs)-1]
}

// AzureVolume returns a volume as Azure's local-csi-driver creates it while its webhook is enabled.
func AzureVolume(node, failoverMode string) corev1.PersistentVolumeSpec {
	spec := CSIVolume("localdisk.csi.acstor.io")
	spec.CSI.VolumeAttributes = map[string]string{"localdisk.csi.acstor.io/selected-initial-node": node}
	if failoverMode != "" {
		spec.CSI.VolumeAttributes["localdisk.csi.acstor.io/failover-mode"] = failoverMode
	}
	return spec
}

func SetNodeAffinity(pod *corev1.Pod, terms ...corev1.NodeSelectorTerm) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}

func (w *World) RemovePod(name string) {
	w.Pods = slices.DeleteFunc(w.Pods, func(pod corev1.Pod) bool { return pod.Name == name })
	w.Cluster.Pods = slices.DeleteFunc(w.Cluster.Pods, func(pod string) bool { return pod == name })
}

// StrimziWorld returns a World with the Strimzi cluster events. Node old-i has broker i, with two PVCs, and the first
// three nodes also have controller 10+i. Node new-0 is free.
func StrimziWorld(racks ...string) *World {
	if racks == nil {
		racks = []string{"", "", ""}
	}
	w := &World{Snapshot: observed.Snapshot{Objects: inventory.Objects{Kinds: kinds.All}, MachineAction: model.MachineReboot, MinFreePercent: 10}, Request: upgrade.Request{}.WithDefaults()}
	w.Cluster = &observed.DiscoveredCluster{
		Ref: model.ClusterRef{Namespace: Namespace, Name: "events", System: "kafka", ID: "id"}, Identities: map[string]observed.IdentityResult{},
		State: observed.Cluster{ID: "id", SystemRules: kafka.Rules{}, Partitions: []observed.Partition{Partition("orders", 100, 0, 1, 2)}},
	}
	w.StorageClasses = defaultClass()
	w.Clusters, w.Custom = []*observed.DiscoveredCluster{w.Cluster}, []metav1.Object{&strimzi.Kafka{ObjectMeta: ObjectMeta(Namespace, "events")}}
	w.AddNodePool("brokers", "broker", strimzi.PoolStorage{Type: "jbod", Volumes: []strimzi.PoolStorage{{Type: "persistent-claim"}, {Type: "persistent-claim", ID: 1}}})
	w.AddNodePool("controllers", "controller", strimzi.PoolStorage{Type: "persistent-claim"})
	for i, rack := range racks {
		node, id := fmt.Sprint("old-", i), int32(i)
		w.AddNode(node, rack).Labels["pool"] = "old"
		AddNodePoolBroker(w, id, node, rack)
		if i < 3 {
			pod := w.AddNodePoolPod(w.NodePool("controllers"), 10+id, node)
			w.Cluster.State.Voters = append(w.Cluster.State.Voters, model.Voter{ID: 10 + id, Pod: pod, CaughtUp: true, Leader: i == 2})
		}
	}
	w.AddNode("new-0", racks[0])
	return w
}

func (w *World) BrokerPool() *strimzi.NodePool { return w.NodePool("brokers") }

func (w *World) NodePool(name string) *strimzi.NodePool {
	return inventory.FindCustom[*strimzi.NodePool](w.Objects, Namespace, name)
}

func (w *World) Kafka() *strimzi.Kafka {
	return inventory.FindCustom[*strimzi.Kafka](w.Objects, Namespace, "events")
}

func (w *World) RemoveNodePools(names ...string) {
	w.Custom = slices.DeleteFunc(w.Custom, func(object metav1.Object) bool { return slices.Contains(names, object.GetName()) })
}

// Annotate annotates an object on behalf of the World's upgrade.
func (w *World) Annotate(meta *metav1.ObjectMeta, key, value string) {
	w.Run = upgrade.Run{Upgrade: "ours", Run: "run"}
	kube.Owner(w.Run).Annotate(meta)
	meta.Annotations[key] = value
}

// SetSurgeBrokers records that the last pods of the first StatefulSet are the upgrade's surge brokers.
func (w *World) SetSurgeBrokers(brokers int) {
	set := w.FirstStatefulSet()
	w.Annotate(&set.ObjectMeta, "decant/surge", fmt.Sprintf(`{"before":%d,"set":%d}`, int(*set.Spec.Replicas)-brokers, *set.Spec.Replicas))
}

func (w *World) AddNodePool(name, role string, storage strimzi.PoolStorage) {
	pool := strimzi.NodePool{ObjectMeta: ObjectMeta(Namespace, name)}
	pool.Labels, pool.Annotations = map[string]string{strimzi.ClusterLabel: "events"}, map[string]string{}
	pool.Spec.Roles, pool.Spec.Storage = []string{role}, storage
	w.Custom = append(w.Custom, &pool)
}

func (w *World) AddNodePoolPod(pool *strimzi.NodePool, id int32, node string) string {
	pod := w.AddPod(pool.PodName(id), node, "StrimziPodSet")
	pod.OwnerReferences[0].Name = pool.PodSetName()
	pod.Labels = map[string]string{
		strimzi.KindLabel: "Kafka", strimzi.ClusterLabel: "events", "strimzi.io/name": "events-kafka", "strimzi.io/pool-name": pool.Name,
		"strimzi.io/broker-role": fmt.Sprint(pool.Spec.Roles[0] == "broker"), "strimzi.io/controller-role": fmt.Sprint(pool.Spec.Roles[0] == "controller"),
	}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
		{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}}}
	for i, pvc := range pool.PVCNames(pod.Name) {
		Mount(pod, fmt.Sprint("data-", i), w.AddPVC(pvc, LocalVolume(node)))
		w.PVC(Namespace, pvc).Labels = pod.Labels
	}
	pool.Spec.Replicas, pool.Status.NodeIDs = pool.Spec.Replicas+1, append(pool.Status.NodeIDs, id)
	return pod.Name
}

// KeepDisks sets disk: keep, with a provider that reboots.
func (w *World) KeepDisks() { w.Request.Disk, w.MachineAction = upgrade.DiskKeep, model.MachineReboot }

// AddSecondStatefulSet adds the StatefulSet next, whose brokers are empty, have ids from 20, and run on new nodes.
func (w *World) AddSecondStatefulSet(brokers int) {
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: ObjectMeta(Namespace, "next"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(brokers))}})
	for i := range brokers {
		node := w.AddNode(fmt.Sprint("next-node-", i), "")
		w.AddBroker(w.Cluster, "next", fmt.Sprint("next-", i), node.Name, int32(20+i), "")
	}
}

// RingWorld returns a World of one rack. Each broker leads one partition of 100 bytes, which the next two brokers
// follow.
func RingWorld(brokers int) *World {
	w := NewWorld(make([]string, brokers)...)
	w.Cluster.State.Partitions = nil
	for i := range brokers {
		id := func(offset int) int32 { return int32(10 + (i+offset)%brokers) }
		w.Cluster.State.Partitions = append(w.Cluster.State.Partitions, Partition(fmt.Sprint("t", i), 100, id(0), id(1), id(2)))
	}
	return w
}

func AddNodePoolBroker(w *World, id int32, node, rack string) {
	member := Broker(id, rack, 900)
	member.Pod = w.AddNodePoolPod(w.BrokerPool(), id, node)
	w.Cluster.Pods, w.Cluster.State.Brokers = append(w.Cluster.Pods, member.Pod), append(w.Cluster.State.Brokers, member)
	w.Cluster.Identities[member.Pod] = observed.IdentityResult{Identity: observed.Identity{ClusterID: "id", BrokerID: id, DiskID: "disk", DataDirs: []string{"/data-0/log", "/data-1/log"}}}
}

// MachineBlockers runs the safety checks that a machine is empty.
func MachineBlockers(snapshot observed.Snapshot, node *corev1.Node, allow model.Allowances, kept []model.Member) []upgrade.Blocker {
	return blockersOf(safety.MachineIsEmpty, &safety.MachineInput{Node: node, Snapshot: snapshot, Allow: allow, MembersKeepingDisks: kept})
}

// DecommissionBlockers runs the checks that come before a decommission.
func DecommissionBlockers(
	snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, member model.Member, evacuation model.Evacuation,
) []upgrade.Blocker {
	return blockersOf(safety.MayDecommission, &safety.MemberInput{Member: member, Snapshot: snapshot, Discovered: cluster, Evacuation: evacuation})
}

// RestartBlockers runs the checks that come before a member stops and keeps its disk. Every broker reports that it is
// in sync.
func RestartBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, member model.Member, allowOutage []string) []upgrade.Blocker {
	return blockersOf(safety.MayStopAndKeepDisk, &safety.MemberInput{Member: member, Cluster: inSyncCluster{}, Snapshot: snapshot, Discovered: cluster, AllowOutage: allowOutage})
}

type inSyncCluster struct{ safety.Cluster }

func (inSyncCluster) CatchUp(context.Context, int32) (system.Readiness, error) {
	return system.Readiness{}, nil
}

// blockersOf runs the checks. It panics if they fail or ask to wait, so that a test cannot mistake that for a pass.
func blockersOf[Case any](checks safety.Checks[Case], c Case) []upgrade.Blocker {
	objection, err := checks.Run(context.Background(), c)
	if err == nil && objection == nil {
		return nil
	}
	if err != nil || len(objection.Blockers) == 0 {
		panic(fmt.Sprint("the checks returned no blockers but ", objection, err))
	}
	return objection.Blockers
}

// Cordoned returns the broker with its log directories cordoned.
func Cordoned(broker observed.Broker) observed.Broker {
	broker.Cordoned, broker.UncordonCommand = true, fmt.Sprint("uncordon ", broker.ID)
	return broker
}

// KillNode takes node old-i and its broker down, as Kafka reports that: fenced, out of sync, and with no address.
func (w *World) KillNode(i int) {
	broker := &w.Cluster.State.Brokers[i]
	pod := w.PodNamed(broker.Pod)
	w.Node(pod.Spec.NodeName).Status.Conditions[0].Status, pod.Status.Conditions = corev1.ConditionUnknown, nil
	delete(w.Cluster.Identities, broker.Pod)
	broker.Alive, broker.Pod = false, ""
	for i, partition := range w.Cluster.State.Partitions {
		if slices.Contains(partition.Replicas, broker.ID) {
			w.Cluster.State.Partitions[i].Lagging = append(partition.Lagging, broker.ID)
		}
	}
	w.Cluster.State.Unhealthy = []string{"brokers down"}
}
