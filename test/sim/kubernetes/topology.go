package kubernetes

import (
	"cmp"
	"maps"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// DataDir is where a StatefulSet's pods mount their disks.
const DataDir = "/var/lib/data"

const dataVolume = "datadir"

// MachineSpec describes a machine. Its Node gets the same name, the given labels, and labels for the hostname and zone.
type MachineSpec struct {
	Name, Zone string
	Labels     map[string]string
	// Version is the kubelet version.
	Version string
	// BootsIn is how long the machine takes to start. Its Node then registers as NotReady, and turns Ready soon after.
	// If BootsIn is zero, the Node is Ready at once.
	BootsIn time.Duration
}

// AddMachine adds a machine. If it reuses the name of a destroyed machine, that machine's local volumes become usable
// again, but are empty.
func (c *Cluster) AddMachine(spec MachineSpec) *Machine {
	if c.existingMachine(spec.Name) != nil {
		panic("there is a machine " + spec.Name + " already")
	}
	spec.Labels = maps.Clone(spec.Labels)
	machine := &Machine{
		MachineSpec: spec, ProviderID: c.uniqueName("sim:///machine"),
		powerHistory: []powerChange{{time.Now(), Starting}}, bootsAt: time.Now().Add(spec.BootsIn),
	}
	if former := c.Machine(spec.Name); former != nil {
		machine.lastHeartbeat = former.lastHeartbeat
	}
	c.machines, c.changed = append(c.machines, machine), true
	if spec.BootsIn > 0 {
		return machine
	}
	machine.powerHistory = []powerChange{{time.Now(), On}}
	machine.BootID = c.uniqueName("boot")
	if c.Node(spec.Name) == nil {
		node := nodeOf(machine)
		setReadiness(node, corev1.ConditionTrue, "KubeletReady")
		c.nodes.put(node)
		machine.registered = true
	}
	return machine
}

// Workload describes the pods of a ReplicaSet.
type Workload struct {
	Namespace, Name string
	// Labels are the pods' labels, and also the selector. The default is app=<Name>.
	Labels   map[string]string
	Replicas int32
	// Nodes has the initial node of each pod, in order. The scheduler places the pods for which it has no entry.
	Nodes        []string
	NodeSelector map[string]string
	// AntiAffinity keeps the pods on different nodes.
	AntiAffinity bool
	// MaxUnavailable, if set, creates a PDB with the workload's name.
	MaxUnavailable *int32
	// Adjust, if set, changes the pod template, for example its image, its ports or its grace period of 30 seconds.
	Adjust func(*corev1.PodTemplateSpec)
}

// Storage is where a StatefulSet's pods keep their data.
type Storage string

// The kinds of storage.
const (
	Local    Storage = "local"
	Network  Storage = "network" // a disk that any node of its zone can mount
	EmptyDir Storage = "emptyDir"
)

// StatefulSet describes the pods <Name>-<i>, with the PVCs datadir-<Name>-<i> and the subdomain <Name>.
type StatefulSet struct {
	Workload
	// Storage defaults to Local, and DiskBytes to 100 GiB.
	Storage   Storage
	DiskBytes int64
	// Retain keeps a volume and its data when its PVC is deleted.
	Retain bool
	// Ordered selects the policy OrderedReady instead of Parallel. The initial pods still start together.
	Ordered bool
}

// AddWorkload adds the pods of a ReplicaSet, which start in the next steps.
func (c *Cluster) AddWorkload(spec Workload) {
	w := &workload{namespace: spec.Namespace, replicas: spec.Replicas, template: spec.template(), owner: metav1.OwnerReference{
		APIVersion: "apps/v1", Kind: "ReplicaSet", Name: spec.Name, UID: types.UID(c.uniqueName("uid")), Controller: new(true),
	}}
	spec.adjust(&w.template)
	c.workloads, c.changed = append(c.workloads, w), true
	for _, node := range spec.initialNodes() {
		c.bind(c.pods.put(podFrom(&w.template, w.namespace, c.uniqueName(spec.Name), w.owner)), node)
	}
	c.addPDB(spec)
}

// AddStatefulSet adds a StatefulSet and its pods, which start in the next steps.
func (c *Cluster) AddStatefulSet(spec StatefulSet) {
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: spec.Namespace, Name: spec.Name, Labels: spec.labels(), Generation: 1},
		Spec: appsv1.StatefulSetSpec{
			Replicas: &spec.Replicas, ServiceName: spec.Name, Selector: spec.selector(), Template: spec.template(),
			PodManagementPolicy: appsv1.ParallelPodManagement, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType},
		},
	}
	if spec.Ordered {
		set.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
	}
	c.addStorage(set, spec)
	spec.adjust(&set.Spec.Template)
	c.sets.put(set)
	for ordinal := range spec.Replicas {
		c.createPVCs(set, podName(set, ordinal))
		c.pods.put(statefulSetPod(set, ordinal))
	}
	for ordinal, node := range spec.initialNodes() {
		pod := c.Pod(set.Namespace, podName(set, int32(ordinal)))
		if pvc := c.PVC(pod.Namespace, pvcName(pod)); pvc != nil {
			c.createVolume(c.selectNode(pvc, node), c.Node(node))
		}
		c.bind(pod, node)
	}
	c.addPDB(spec.Workload)
}

func (c *Cluster) addStorage(set *appsv1.StatefulSet, spec StatefulSet) {
	pod, size := &set.Spec.Template.Spec, resource.NewQuantity(cmp.Or(spec.DiskBytes, 100<<30), resource.BinarySI)
	pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: dataVolume, MountPath: DataDir}}
	if spec.Storage == EmptyDir {
		pod.Volumes = []corev1.Volume{{Name: dataVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: size}}}}
		return
	}
	provisioner, reclaim := localProvisioner, corev1.PersistentVolumeReclaimDelete
	if spec.Storage == Network {
		provisioner = networkProvisioner
	}
	if spec.Retain {
		reclaim = corev1.PersistentVolumeReclaimRetain
	}
	class := string(cmp.Or(spec.Storage, Local)) + "-" + strings.ToLower(string(reclaim))
	if c.classes.get("", class) == nil {
		c.classes.put(&storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: class}, Provisioner: provisioner, ReclaimPolicy: &reclaim,
			VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
		})
	}
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: dataVolume}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *size}},
	}}}
}

func (c *Cluster) addPDB(spec Workload) {
	if spec.MaxUnavailable != nil {
		c.pdbs.put(&policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: spec.Namespace, Name: spec.Name, Generation: 1},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: spec.selector(), MaxUnavailable: new(intstr.FromInt32(*spec.MaxUnavailable))},
		})
	}
}

func (w Workload) initialNodes() []string { return w.Nodes[:min(len(w.Nodes), int(w.Replicas))] }

func (w Workload) labels() map[string]string {
	if len(w.Labels) == 0 {
		return map[string]string{"app": w.Name}
	}
	return maps.Clone(w.Labels)
}

func (w Workload) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: w.labels()}
}

func (w Workload) template() corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: w.labels()}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: w.Name, Image: w.Name}}, NodeSelector: maps.Clone(w.NodeSelector), TerminationGracePeriodSeconds: new(int64(30)),
	}}
	if w.AntiAffinity {
		template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: w.selector()}},
		}}
	}
	return template
}

func (w Workload) adjust(template *corev1.PodTemplateSpec) {
	if w.Adjust != nil {
		w.Adjust(template)
	}
}
