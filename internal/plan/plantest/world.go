// Package plantest builds snapshots for the tests of plan and of the other packages that decide from a snapshot. A test
// starts with a healthy [World], such as [ThreeBrokers], changes one thing, and checks the decision.
package plantest

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
)

// Namespace is where the brokers run.
const Namespace = "streaming"

// World is a snapshot of a healthy Kafka cluster, and a request, for a test to change. Pod broker-i runs on node old-i
// with a local PVC. Its broker id is 10+i, so that code which mistakes an ordinal for an id fails.
type World struct {
	observed.Snapshot
	Cluster *observed.DiscoveredCluster
	Request upgrade.Request
}

// NewWorld returns a World with one broker for each rack given. Topic orders is on the first three brokers, and the
// free node new-0 is in the first rack.
func NewWorld(racks ...string) *World {
	w := &World{Snapshot: observed.Snapshot{Objects: inventory.Objects{Kinds: kinds.All}, MachineAction: model.MachineExternal, MinFreePercent: 10}, Request: upgrade.Request{}.WithDefaults()}
	w.StorageClasses = defaultClass()
	w.Cluster = w.AddCluster("broker", "old", racks...)
	w.AddNode("new-0", racks[0])
	return w
}

// ThreeBrokers returns a World of three brokers without racks.
func ThreeBrokers() *World { return NewWorld("", "", "") }

// AddCluster adds a Kafka cluster with one broker for each rack given. Pod NAME-i runs on node POOL-i.
func (w *World) AddCluster(name, pool string, racks ...string) *observed.DiscoveredCluster {
	cluster := &observed.DiscoveredCluster{
		Ref:        model.ClusterRef{Namespace: Namespace, Name: name, System: "kafka", ID: name + "-id"},
		State:      observed.Cluster{ID: name + "-id", SystemRules: kafka.Rules{}, Partitions: []observed.Partition{Partition("orders", 100, 10, 11, 12)}},
		Identities: map[string]observed.IdentityResult{},
	}
	w.Clusters = append(w.Clusters, cluster)
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: ObjectMeta(Namespace, name), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(len(racks))), VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: ObjectMeta("", "datadir")}},
	}})
	for i, rack := range racks {
		node, id := fmt.Sprintf("%s-%d", pool, i), int32(10+i)
		if w.Node(node) == nil {
			w.AddNode(node, rack).Labels["pool"] = pool
		}
		w.AddBroker(cluster, name, fmt.Sprintf("%s-%d", name, i), node, id, rack)
	}
	return cluster
}

// AddBroker adds a live broker to a cluster, with its StatefulSet pod and a local PVC.
func (w *World) AddBroker(cluster *observed.DiscoveredCluster, set, name, node string, id int32, rack string) *observed.Broker {
	pod := w.AddPod(name, node, "StatefulSet")
	pod.OwnerReferences[0].Name, pod.Labels = set, map[string]string{"app": set}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": set}},
		}},
	}}
	if owner := w.StatefulSet(Namespace, set); owner != nil {
		owner.Spec.Template.Labels, owner.Spec.Template.Spec.Affinity = maps.Clone(pod.Labels), pod.Spec.Affinity.DeepCopy()
	}
	Mount(pod, "datadir", w.AddPVC("datadir-"+name, LocalVolume(node)))
	cluster.Pods = append(cluster.Pods, name)
	cluster.Identities[name] = observed.IdentityResult{Identity: observed.Identity{ClusterID: cluster.Ref.ID, BrokerID: id, DataDirs: []string{"/datadir/log"}}}
	member := Broker(id, rack, 900)
	member.Pod = name
	cluster.State.Brokers = append(cluster.State.Brokers, member)
	return &cluster.State.Brokers[len(cluster.State.Brokers)-1]
}

func (w *World) AddNode(name, zone string) *corev1.Node {
	node := corev1.Node{ObjectMeta: ObjectMeta("", name)}
	node.Labels = map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: zone}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.Nodes = append(w.Nodes, node)
	return w.Node(name)
}

// AddPod adds a Ready pod, which is bare if ownerKind is empty.
func (w *World) AddPod(name, node, ownerKind string) *corev1.Pod {
	pod := corev1.Pod{ObjectMeta: ObjectMeta(Namespace, name), Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if ownerKind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: "owner", Controller: new(true)}}
	}
	w.Pods = append(w.Pods, pod)
	return &w.Pods[len(w.Pods)-1]
}

// AddPVC adds a PVC that is bound to a new volume named pv-NAME.
func (w *World) AddPVC(name string, spec corev1.PersistentVolumeSpec) corev1.VolumeSource {
	pvc := corev1.PersistentVolumeClaim{ObjectMeta: ObjectMeta(Namespace, name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv-" + name}}
	spec.ClaimRef = &corev1.ObjectReference{Namespace: Namespace, Name: name, UID: pvc.UID}
	w.PVCs = append(w.PVCs, pvc)
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{ObjectMeta: ObjectMeta("", "pv-"+name), Spec: spec})
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func (w *World) PodNamed(name string) *corev1.Pod { return w.Pod(Namespace, name) }

// FirstPVC returns the PVC of broker-0.
func (w *World) FirstPVC() *corev1.PersistentVolumeClaim {
	return w.PVC(Namespace, "datadir-broker-0")
}

func (w *World) FirstStatefulSet() *appsv1.StatefulSet { return &w.StatefulSets[0] }

// UseRedpandaRules gives the cluster Redpanda's rules.
func (w *World) UseRedpandaRules() {
	w.Cluster.State.SystemRules = redpanda.Rules{}
}

// SetFirstPersistentVolume changes the volume that the PVC of broker-0 is bound to.
func (w *World) SetFirstPersistentVolume(spec corev1.PersistentVolumeSpec) {
	spec.ClaimRef = w.Volumes[0].Spec.ClaimRef
	w.Volumes[0].Spec = spec
}

// SetFirstVolumeSource gives broker-0 another kind of volume in place of its PVC.
func (w *World) SetFirstVolumeSource(source corev1.VolumeSource) {
	w.PodNamed("broker-0").Spec.Volumes[0].VolumeSource = source
	w.Volumes[0].Spec.ClaimRef = nil
}

// ChangeFirstIdentity changes what broker-0 reports about itself.
func (w *World) ChangeFirstIdentity(change func(*observed.Identity)) {
	identity := w.Cluster.Identities["broker-0"].Identity
	change(&identity)
	w.Cluster.Identities["broker-0"] = observed.IdentityResult{Identity: identity}
}

// SetFirstBrokerID changes the id of broker-0, both in its own report and in the cluster's.
func (w *World) SetFirstBrokerID(id int32) {
	w.ChangeFirstIdentity(func(identity *observed.Identity) { identity.BrokerID = id })
	w.Cluster.State.Brokers[0].ID = id
}

func (w *World) DecideFirstNode() model.NodeDecision { return w.DecideNode("old-0") }

func (w *World) DecideNode(name string) model.NodeDecision {
	w.Unfinished = sets.New(name)
	return plan.DecideNode(w.Request, name, w.Snapshot)
}

// NextWave returns the next wave of a run that has the given nodes left.
func (w *World) NextWave(nodes ...string) model.Wave {
	w.Unfinished = sets.New(nodes...)
	return plan.NextWave(w.Request, model.RemainingNodes{Nodes: nodes, MaxUnavailable: plan.MaxUnavailableOf(w.Request.MaxUnavailable, len(nodes))}, w.Snapshot)
}

func (w *World) Plan(nodes ...string) upgrade.Plan {
	return plan.Decide(w.Request, nodes, w.Snapshot).Plan
}

// OldNodes names the nodes labelled pool=old.
func (w *World) OldNodes() []string {
	var names []string
	for _, node := range w.Nodes {
		if node.Labels["pool"] == "old" {
			names = append(names, node.Name)
		}
	}
	return names
}

// RecordFirstMember records the identity of broker-0, and fails the test on a blocker.
func (w *World) RecordFirstMember(t *testing.T) model.Member {
	member, blockers := membership.Record(w.Snapshot, w.Cluster, w.PodNamed("broker-0"))
	require.Empty(t, blockers)
	return member
}

func ObjectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name)}
}

// Mount mounts a volume at /NAME in the pod's first container.
func Mount(pod *corev1.Pod, name string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

var (
	EmptyDir  = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	HostPath  = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt"}}
	Ephemeral = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
)

func NodeSelectorTerm(key string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

func CSIVolume(driver string, terms ...corev1.NodeSelectorTerm) corev1.PersistentVolumeSpec {
	spec := corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver}}}
	if len(terms) > 0 {
		spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	return spec
}

func LocalVolume(node string) corev1.PersistentVolumeSpec {
	spec := CSIVolume("", NodeSelectorTerm(corev1.LabelHostname, node))
	spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt"}}
	return spec
}

func NetworkVolume() corev1.PersistentVolumeSpec {
	return CSIVolume("ebs.csi.aws.com", NodeSelectorTerm(corev1.LabelTopologyZone, ""))
}

// Broker returns a live broker with a disk of 1000 bytes.
func Broker(id int32, rack string, free int64) observed.Broker {
	return observed.Broker{ID: id, Rack: rack, Alive: true, Disk: &observed.Disk{Free: free, Total: 1000}}
}

func Partition(topic string, bytes int64, replicas ...int32) observed.Partition {
	return observed.Partition{PartitionID: observed.PartitionID{Topic: topic}, Replicas: replicas, Bytes: bytes, MinInSync: 2}
}

// Case is a change to a World, and the single blocker that it should cause. An empty WantReason means no blocker.
// WantText must be part of the blocker's subject, message or fix.
type Case struct {
	Arrange    func(*World)
	WantReason upgrade.Reason
	WantText   string
}

// Check fails the test unless the blockers are what the case expects.
func (c Case) Check(t *testing.T, blockers []upgrade.Blocker) {
	t.Helper()
	if c.WantReason == "" {
		require.Empty(t, blockers)
		return
	}
	require.Len(t, blockers, 1)
	require.Equal(t, c.WantReason, blockers[0].Reason, blockers[0])
	require.Contains(t, blockers[0].String()+". "+blockers[0].Fix, c.WantText)
	require.NotEmpty(t, blockers[0].Fix)
}

// CheckPlans runs each case as a subtest that plans node old-0 of ThreeBrokers.
func CheckPlans(t *testing.T, cases map[string]Case) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			w := ThreeBrokers()
			c.Arrange(w)
			c.Check(t, w.Plan("old-0").Blockers)
		})
	}
}

// WavesOf returns one string of node names for each wave. The string is empty for a wave that restores replica
// placement.
func WavesOf(plan upgrade.Plan) []string {
	var waves []string
	for _, wave := range plan.Waves {
		waves = append(waves, strings.Join(wave.Nodes, " "))
	}
	return waves
}

func EvacuationOf(ids ...int32) model.Evacuation { return model.Evacuation{Leaving: ids} }

func defaultClass() []storagev1.StorageClass {
	return []storagev1.StorageClass{{
		ObjectMeta:  metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: "example.com/disks", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}}
}

// PVCTemplate returns the volumeClaimTemplate of the first StatefulSet.
func (w *World) PVCTemplate() *corev1.PersistentVolumeClaim {
	return &w.FirstStatefulSet().Spec.VolumeClaimTemplates[0]
}
