// Package kubernetes simulates a Kubernetes cluster and its machines in memory: an API server, the controllers that
// matter to a drain, and kubelets. It shares none of Decant's logic.
//
// A Cluster has no goroutines, and is not safe for concurrent use. A request or a method call changes only the object
// that it names. All consequences happen in later calls of Step, and that delay reproduces the races of a real cluster.
//
// A stored object is never modified, only replaced. Callers may therefore keep the objects that they get, and must not
// modify them.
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

// Cluster is one Kubernetes cluster and its machines.
type Cluster struct {
	// BeforeChange is called just before each Change takes effect. It may read the cluster, and must not change it.
	BeforeChange func(Change)
	// SkipsPVCRecreation makes the StatefulSet controller behave as in Kubernetes 1.26, which does not recreate the
	// missing PVC of a Pending pod.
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

	machines         []*Machine
	disks            []*disk
	workloads        []*workload
	watchers         []*watcher
	history          []event
	enforcedPolicies map[policyBinding]bool
	// warnings has the last Event about each object that a controller could not create.
	warnings map[string]corev1.Event

	// cachedPVCs is the StatefulSet controller's cache, which has the PVCs as they were at the end of the previous
	// Step.
	cachedPVCs table[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]
	// assumedNodes has the node that the scheduler chose for each pod whose volume is being provisioned.
	assumedNodes  map[types.UID]string
	nodeDeletedAt map[string]time.Time

	version, compactedVersion, serial int
	// The controllers have work to do if changed is true or nextTimer has passed. nextTimer is zero if no timer is
	// running.
	changed   bool
	nextTimer time.Time
}

// New makes an empty cluster whose kubelets start programs with the runtime, which may be nil.
func New(runtime wire.Runtime) *Cluster {
	c := &Cluster{runtime: runtime, actor: Person, assumedNodes: map[types.UID]string{}, nodeDeletedAt: map[string]time.Time{}}
	c.enforcedPolicies, c.warnings = map[policyBinding]bool{}, map[string]corev1.Event{}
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

// Step lets each controller and kubelet act once, and delivers the pending watch events.
func (c *Cluster) Step() {
	if c.hasWork() {
		c.changed, c.nextTimer = false, time.Time{}
		c.As(Controller, c.reconcile)
	}
	c.deliverEvents()
}

// reconcile runs every controller once. Each controller runs before those whose changes it reacts to, so it sees those
// changes only in the next Step.
func (c *Cluster) reconcile() {
	c.syncPDBs()
	c.reclaimDisks()
	c.schedule()
	c.syncStatefulSets()
	c.syncWorkloads()
	c.removeDeletedPVCs()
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

// Idle reports whether every further Step would do nothing, unless a caller or a pod's process changes something.
func (c *Cluster) Idle() bool {
	return c.nextTimer.IsZero() && !c.hasWork() && !slices.ContainsFunc(c.watchers, func(w *watcher) bool { return w.version < c.version })
}

// StepUntilQuiet calls Step until nothing more can happen without time passing. Call it after adding machines and
// workloads, to get their pods started.
func (c *Cluster) StepUntilQuiet() {
	const maxSteps = 100 // a process that is slow to stop would otherwise keep the loop running
	for i := 0; i < maxSteps && c.hasWork(); i++ {
		c.Step()
	}
}

// reachedOrSetTimer reports whether a moment has come. If not, it sets a timer so that the controllers run again at
// that moment.
func (c *Cluster) reachedOrSetTimer(moment time.Time) bool {
	if !time.Now().Before(moment) {
		return true
	}
	if c.nextTimer.IsZero() || moment.Before(c.nextTimer) {
		c.nextTimer = moment
	}
	return false
}

func (c *Cluster) uniqueName(prefix string) string {
	c.serial++
	return prefix + "-" + strconv.Itoa(c.serial)
}

// now returns the time in whole seconds, like every timestamp in the Kubernetes API.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }
