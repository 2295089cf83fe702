// Package kubernetes is a Kubernetes cluster and its machines in memory: an API server,
// the controllers that matter to a drain, and kubelets. It shares no code with the product.
//
// It is plain data, for one caller at a time. Requests and controls change only what they name.
// All that follows from them happens in later calls of Step, so that the races of a real cluster exist.
//
// A stored object is never altered, only replaced. What this package hands out is therefore
// safe to keep, and must not be written to.
package kubernetes

import (
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/sim/wire"
)

// Cluster is the whole of one cluster.
type Cluster struct {
	// BeforeChange is told each Fact just before it comes true. It may read the cluster, and must not change it.
	BeforeChange func(Change)
	// SkipsPVCRecreation makes the StatefulSet controller that of 1.26, which gives a Pending pod no claim in place of one that vanished.
	SkipsPVCRecreation bool

	runtime wire.Runtime
	actor   Actor

	nodes      table[corev1.Node, *corev1.Node]
	pods       table[corev1.Pod, *corev1.Pod]
	pvcs       table[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]
	volumes    table[corev1.PersistentVolume, *corev1.PersistentVolume]
	classes    table[storagev1.StorageClass, *storagev1.StorageClass]
	sets       table[appsv1.StatefulSet, *appsv1.StatefulSet]
	pdbs       table[policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudget]
	configMaps table[corev1.ConfigMap, *corev1.ConfigMap]

	machines  []*Machine
	disks     []*disk
	workloads []*workload
	watchers  []*watcher
	history   []event
	bindings  map[binding]bool
	// warnings are the last Event about each object that a controller could not create.
	warnings map[string]corev1.Event

	// cachedPVCs is the StatefulSet controller's copy, which is one step old.
	cachedPVCs table[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]
	// assumed has the node that the scheduler chose for each pod whose volume is being made.
	assumed       map[types.UID]string
	nodeDeletedAt map[string]time.Time

	version, compactedVersion, serial int
	// changed and due say when the controllers next have something to do. due is zero if no timer runs.
	changed   bool
	nextTimer time.Time
}

// New makes an empty cluster whose kubelets start programs with the runtime, which may be nil.
func New(runtime wire.Runtime) *Cluster {
	c := &Cluster{runtime: runtime, actor: Person, assumed: map[types.UID]string{}, nodeDeletedAt: map[string]time.Time{}}
	c.bindings, c.warnings = map[binding]bool{}, map[string]corev1.Event{}
	c.nodes.init(c, "", "nodes")
	c.pods.init(c, "", "pods")
	c.pvcs.init(c, "", "persistentvolumeclaims")
	c.volumes.init(c, "", "persistentvolumes")
	c.classes.init(c, storagev1.GroupName, "storageclasses")
	c.sets.init(c, appsv1.GroupName, "statefulsets")
	c.pdbs.init(c, policyv1.GroupName, "poddisruptionbudgets")
	c.configMaps.init(c, "", "configmaps")
	return c
}

// Step lets each controller and kubelet act once, and delivers what the watches are owed.
func (c *Cluster) Step() {
	if c.hasWork() {
		c.changed, c.nextTimer = false, time.Time{}
		c.As(Controller, c.reconcile)
	}
	c.deliverEvents()
}

// reconcile runs effects before their causes, so that each link of a chain takes a step of its own.
func (c *Cluster) reconcile() {
	c.syncPDBs()
	c.reclaimDisks()
	c.schedule()
	c.syncStatefulSets()
	c.syncWorkloads()
	c.releasePVCs()
	c.provision()
	c.garbageCollectPods()
	c.evictByTaint()
	c.taintNodes()
	c.monitorNodes()
	c.runKubelets()
	c.cachedPVCs = c.pvcs
}

func (c *Cluster) hasWork() bool {
	return c.changed || !c.nextTimer.IsZero() && !time.Now().Before(c.nextTimer) || slices.ContainsFunc(c.machines, (*Machine).needsSync)
}

// Idle reports whether steps would do nothing until a request, a control or a process changes something.
func (c *Cluster) Idle() bool {
	return c.nextTimer.IsZero() && !c.hasWork() && !slices.ContainsFunc(c.watchers, func(w *watcher) bool { return w.version < c.version })
}

// Settle steps until nothing more happens without time passing, as after building a topology.
func (c *Cluster) Settle() {
	const maxSteps = 100 // a process that is slow to stop is work at every step
	for i := 0; i < maxSteps && c.hasWork(); i++ {
		c.Step()
	}
}

// reached reports whether a moment has come, and if not has the controllers run again when it does.
func (c *Cluster) reached(moment time.Time) bool {
	if !time.Now().Before(moment) {
		return true
	}
	if c.nextTimer.IsZero() || moment.Before(c.nextTimer) {
		c.nextTimer = moment
	}
	return false
}

// uniqueName makes a name that nothing else has.
func (c *Cluster) uniqueName(prefix string) string {
	c.serial++
	return prefix + "-" + strconv.Itoa(c.serial)
}

// now has whole seconds, as every timestamp of the API has.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }
