package plan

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

	"github.com/decant/decant/upgrade"
)

const namespace = "streaming"

// world is a healthy Kafka cluster that a test then bends. Pod broker-i runs on node old-i,
// on a local claim, and is broker 10+i, so that an id taken from an ordinal shows.
type world struct {
	Snapshot
	found   *Found
	request upgrade.Request
}

// newWorld has one broker for each rack given, topic orders on the first three, and the spare node new-0 in the first rack.
func newWorld(racks ...string) *world {
	w := &world{Snapshot: Snapshot{MachineAction: MachineExternal, MinFreePercent: 10}, request: upgrade.Request{}.WithDefaults()}
	w.StorageClasses = defaultClass()
	w.found = w.addCluster("broker", "old", racks...)
	w.addNode("new-0", racks[0])
	return w
}

func threeBrokers() *world { return newWorld("", "", "") }

func (w *world) addCluster(name, pool string, racks ...string) *Found {
	found := &Found{
		Ref:     ClusterRef{Namespace: namespace, Name: name, System: "kafka", ID: name + "-id"},
		State:   Cluster{ID: name + "-id", KeepsEmptyMembers: true, ListsLagging: true, Partitions: []Partition{partition("orders", 100, 10, 11, 12)}},
		Answers: map[string]Answer{},
	}
	w.Clusters = append(w.Clusters, found)
	w.StatefulSets = append(w.StatefulSets, appsv1.StatefulSet{ObjectMeta: meta(namespace, name), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(len(racks))), VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: meta("", "datadir")}},
	}})
	for i, rack := range racks {
		node, id := fmt.Sprintf("%s-%d", pool, i), int32(10+i)
		if w.Node(node) == nil {
			w.addNode(node, rack).Labels["pool"] = pool
		}
		w.addBroker(found, name, fmt.Sprintf("%s-%d", name, i), node, id, rack)
	}
	return found
}

// addBroker adds a pod of a StatefulSet, on a local claim, that is a live member.
func (w *world) addBroker(found *Found, set, name, node string, id int32, rack string) *Broker {
	pod := w.addPod(name, node, "StatefulSet")
	pod.OwnerReferences[0].Name, pod.Labels = set, map[string]string{"app": set}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": set}},
		}},
	}}
	if owner := w.StatefulSet(namespace, set); owner != nil {
		owner.Spec.Template.Labels, owner.Spec.Template.Spec.Affinity = maps.Clone(pod.Labels), pod.Spec.Affinity.DeepCopy()
	}
	mount(pod, "datadir", w.addClaim("datadir-"+name, localVolume(node)))
	found.Pods = append(found.Pods, name)
	found.Answers[name] = Answer{Identity: Identity{ClusterID: found.Ref.ID, BrokerID: id, DataDirs: []string{"/datadir/log"}}}
	member := broker(id, rack, 900)
	member.Pod = name
	found.State.Brokers = append(found.State.Brokers, member)
	return &found.State.Brokers[len(found.State.Brokers)-1]
}

func (w *world) addNode(name, zone string) *corev1.Node {
	node := corev1.Node{ObjectMeta: meta("", name)}
	node.Labels = map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: zone}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	w.Nodes = append(w.Nodes, node)
	return w.Node(name)
}

// addPod adds a Ready pod, which is bare if ownerKind is empty.
func (w *world) addPod(name, node, ownerKind string) *corev1.Pod {
	pod := corev1.Pod{ObjectMeta: meta(namespace, name), Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if ownerKind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: "owner", Controller: new(true)}}
	}
	w.Pods = append(w.Pods, pod)
	return &w.Pods[len(w.Pods)-1]
}

// addClaim binds a new claim to a new volume named pv-<claim>.
func (w *world) addClaim(name string, spec corev1.PersistentVolumeSpec) corev1.VolumeSource {
	claim := corev1.PersistentVolumeClaim{ObjectMeta: meta(namespace, name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv-" + name}}
	spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: name, UID: claim.UID}
	w.Claims = append(w.Claims, claim)
	w.Volumes = append(w.Volumes, corev1.PersistentVolume{ObjectMeta: meta("", "pv-"+name), Spec: spec})
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func (w *world) pod(name string) *corev1.Pod { return w.Pod(namespace, name) }

func (w *world) claim() *corev1.PersistentVolumeClaim { return w.Claim(namespace, "datadir-broker-0") }

func (w *world) set() *appsv1.StatefulSet { return &w.StatefulSets[0] }

// asRedpanda makes the cluster one that removes an emptied member for good.
func (w *world) asRedpanda() {
	w.found.State.KeepsEmptyMembers, w.found.State.ListsLagging, w.found.State.BrokersVote = false, false, true
}

// storeOn changes the volume behind broker-0's claim.
func (w *world) storeOn(spec corev1.PersistentVolumeSpec) {
	spec.ClaimRef = w.Volumes[0].Spec.ClaimRef
	w.Volumes[0].Spec = spec
}

// storeIn gives broker-0 another kind of volume in place of its claim.
func (w *world) storeIn(source corev1.VolumeSource) {
	w.pod("broker-0").Spec.Volumes[0].VolumeSource = source
	w.Volumes[0].Spec.ClaimRef = nil
}

// answer changes what broker-0 says of itself.
func (w *world) answer(change func(*Identity)) {
	identity := w.found.Answers["broker-0"].Identity
	change(&identity)
	w.found.Answers["broker-0"] = Answer{Identity: identity}
}

// renumber makes broker-0 another member, by its own word and by the cluster's.
func (w *world) renumber(id int32) {
	w.answer(func(identity *Identity) { identity.BrokerID = id })
	w.found.State.Brokers[0].ID = id
}

func (w *world) decide() NodeDecision { return w.decideNode("old-0") }

func (w *world) decideNode(name string) NodeDecision {
	w.Waiting = setOf([]string{name})
	return DecideNode(w.request, name, w.Snapshot)
}

// nextWave is the first wave of a run that has these nodes left.
func (w *world) nextWave(nodes ...string) Wave {
	w.Waiting = setOf(nodes)
	return NextWave(w.request, Agenda{Nodes: nodes, Budget: BudgetOf(w.request.MaxUnavailable, len(nodes))}, w.Snapshot)
}

func (w *world) plan(nodes ...string) upgrade.Plan { return Decide(w.request, nodes, w.Snapshot).Plan }

// pool names the nodes labelled pool=old.
func (w *world) pool() []string {
	var names []string
	for _, node := range w.Nodes {
		if node.Labels["pool"] == "old" {
			names = append(names, node.Name)
		}
	}
	return names
}

func (w *world) pin(t *testing.T) Member {
	member, blockers := w.Pin(w.found, w.pod("broker-0"))
	require.Empty(t, blockers)
	return member
}

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name)}
}

// mount puts a volume at /<name>.
func mount(pod *corev1.Pod, name string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

var (
	emptyDir  = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	hostPath  = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt"}}
	ephemeral = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
)

func term(key string, values ...string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}}}
}

func csiVolume(driver string, terms ...corev1.NodeSelectorTerm) corev1.PersistentVolumeSpec {
	spec := corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver}}}
	if len(terms) > 0 {
		spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	return spec
}

func localVolume(node string) corev1.PersistentVolumeSpec {
	spec := csiVolume("", term(corev1.LabelHostname, node))
	spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt"}}
	return spec
}

func networkVolume() corev1.PersistentVolumeSpec {
	return csiVolume("ebs.csi.aws.com", term(corev1.LabelTopologyZone, ""))
}

// broker is live, on a disk of 1000 bytes.
func broker(id int32, rack string, free int64) Broker {
	return Broker{ID: id, Rack: rack, Alive: true, Disk: &Disk{Free: free, Total: 1000}}
}

func partition(topic string, bytes int64, replicas ...int32) Partition {
	return Partition{PartitionID: PartitionID{Topic: topic}, Replicas: replicas, Bytes: bytes, MinInSync: 2}
}

// situation is a change to a world, and the one blocker that it should cause, if any.
type situation struct {
	arrange func(*world)
	reason  upgrade.Reason
	says    string
}

func (s situation) check(t *testing.T, blockers []upgrade.Blocker) {
	t.Helper()
	if s.reason == "" {
		require.Empty(t, blockers)
		return
	}
	require.Len(t, blockers, 1)
	require.Equal(t, s.reason, blockers[0].Reason, blockers[0])
	require.Contains(t, blockers[0].String()+". "+blockers[0].Fix, s.says)
	require.NotEmpty(t, blockers[0].Fix)
}

// checkPlans plans node old-0 of three brokers in each situation.
func checkPlans(t *testing.T, situations map[string]situation) {
	for name, s := range situations {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			s.arrange(w)
			s.check(t, w.plan("old-0").Blockers)
		})
	}
}

// wavesOf gives each wave's nodes in one string, which is empty for a hand-back.
func wavesOf(plan upgrade.Plan) []string {
	var waves []string
	for _, wave := range plan.Waves {
		waves = append(waves, strings.Join(wave.Nodes, " "))
	}
	return waves
}

func leave(ids ...int32) Route { return Route{Leaving: ids} }

func defaultClass() []storagev1.StorageClass {
	return []storagev1.StorageClass{{
		ObjectMeta:  metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner: "example.com/disks", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}}
}

// template is that of the StatefulSet's PVCs.
func (w *world) template() *corev1.PersistentVolumeClaim {
	return &w.set().Spec.VolumeClaimTemplates[0]
}
