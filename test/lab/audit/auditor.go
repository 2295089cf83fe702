// Package audit watches a lab for violations of Decant's safety rules. It shares no code with Decant, so that the same
// mistake cannot be in both.
//
// An Auditor collects events and snapshots from one cluster, and a ruleChecker applies the rules to them. Traffic
// writes records and reads them back, to detect lost data.
package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	observeInterval = 250 * time.Millisecond
	// rebuildAnnotation is on a PVC that Decant deletes so that its data is re-replicated from other brokers.
	rebuildAnnotation = "decant/rebuild"
	// watchTimeout limits the wait for a watch event about a change that the API server has already made.
	watchTimeout = 30 * time.Second
	// maxObserveAttempts limits the attempts to take the fresh snapshot that the check of a rebuild needs. With only
	// one attempt, a missed answer on a busy machine would make a safe rebuild count as a violation.
	maxObserveAttempts = 3
)

// Observer reads the state of a broker cluster. Its methods are never called concurrently.
type Observer interface {
	// Observe returns the cluster's current state. It fails if no broker answers.
	Observe(context.Context) (Snapshot, error)
	// Owner returns the id of the broker whose data is in the folder.
	Owner(folder string) (broker int, ok bool)
}

// Disk is the data volume on which a broker's or voter's pod started.
type Disk struct {
	Pod    string
	Node   string
	Folder string
	PVC    string // empty for an emptyDir or hostPath
	PVCUID types.UID
	// Others are the pod's additional data volumes. Losing any one volume counts as losing the whole disk.
	Others []Disk

	// deletedForRebuild is true once the PVC has been deleted for a rebuild. The auditor checked the loss of the data
	// at that moment, so it does not check again when the folder is erased.
	deletedForRebuild bool
}

func (d Disk) volumes() []Disk { return append([]Disk{d}, d.Others...) }

// isIn reports whether any of the disk's volumes is in the folder or below it.
func (d Disk) isIn(folder string) bool {
	return strings.HasPrefix(d.Folder+"/", folder+"/") || slices.ContainsFunc(d.Others, func(other Disk) bool { return other.isIn(folder) })
}

// volumeWithPVC returns the disk's volume whose PVC has the UID.
func (d Disk) volumeWithPVC(uid types.UID) (Disk, bool) {
	for _, volume := range d.volumes() {
		if volume.PVCUID == uid {
			return volume, true
		}
	}
	return d, false
}

func (d Disk) erasedMessage() string     { return "the disk of " + d.Pod + " was erased" }
func (d Disk) pvcDeletedMessage() string { return "PVC " + d.PVC + " was deleted" }

// OutsideClient is a producer that knows only a cluster's outside addresses.
type OutsideClient interface {
	// Start returns once a write to every partition has succeeded.
	Start(context.Context) error
	// Run writes until the context ends.
	Run(context.Context)
	// results waits for the writes in flight. It returns a violation for each partition on which a write failed.
	results(context.Context) (Writes, []Violation, error)
}

// Auditor checks the safety rules for one cluster.
type Auditor struct {
	// Quorum checks the cluster's voters. The default has no voters. To replace it, set this field before any other use
	// of the auditor.
	Quorum *Quorum
	// OutsideClient is optional. Set it before any other use of the auditor.
	OutsideClient OutsideClient
	// Load is optional. Set it before Start.
	Load *Load

	client           kubernetes.Interface
	observer         Observer
	traffic          *Traffic // nil if the cluster stores no records
	phases           *phaseTracker
	pvcChecks        sync.Map // by PVC UID: a sync.Once for the check of that PVC's deletion
	nodeOfRunningPod sync.Map // node name by pod name

	mu                sync.Mutex
	checker           *ruleChecker
	disksWithoutOwner map[string]Disk    // by pod: the disks whose broker id is not known yet
	disks             map[int]Disk       // by broker id: the broker's latest disk; the loss of its earlier disks does not matter
	checkedPVCs       map[types.UID]bool // the PVCs whose deletion has been checked
}

// New returns an auditor. Traffic may be nil.
func New(client kubernetes.Interface, observer Observer, traffic *Traffic) *Auditor {
	return &Auditor{
		Quorum: NewQuorum(nil, nil, false),
		client: client, observer: observer, traffic: traffic, phases: newPhaseTracker(),
		checker: newRuleChecker(), disksWithoutOwner: map[string]Disk{}, disks: map[int]Disk{}, checkedPVCs: map[types.UID]bool{},
	}
}

// Start takes the first snapshot, for which the cluster must be healthy. From then on, the auditor checks each PVC as
// soon as its deletion begins.
func (a *Auditor) Start(ctx context.Context, pvcs cache.SharedInformer) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	snapshot, err := a.observer.Observe(ctx)
	if err != nil {
		return err
	}
	a.assignDisksToBrokers()
	a.checkSnapshot(snapshot)

	ctx = context.WithoutCancel(ctx)
	_, err = pvcs.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(_, object any) {
			if pvc := object.(*corev1.PersistentVolumeClaim); pvc.DeletionTimestamp != nil {
				a.onPVCDeleted(ctx, pvc)
			}
		},
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			a.onPVCDeleted(ctx, object.(*corev1.PersistentVolumeClaim))
		},
	})
	return err
}

// Run observes the brokers until ctx ends.
func (a *Auditor) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		a.Quorum.RefreshCatchUp(ctx)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.refreshSnapshot(ctx)
	}, observeInterval)
}

// BeforePodStart notifies the auditor that a pod is about to start on a disk.
func (a *Auditor) BeforePodStart(disk Disk) {
	if a.Quorum.isVoter(disk.Pod) {
		a.Quorum.beforePodStart(disk)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.assignDisksToBrokers()
	a.disksWithoutOwner[disk.Pod] = disk
	a.assignDisksToBrokers() // lets the observer see that the disk is empty before the broker formats it
}

// PodStarted notifies the auditor that the process of a broker or voter is running.
func (a *Auditor) PodStarted(pod, node string) {
	a.nodeOfRunningPod.Store(pod, node)
	a.phases.beginStart(pod, time.Now())
	if a.Quorum.isVoter(pod) {
		a.Quorum.podStarted(pod)
	}
}

// PodStopped notifies the auditor that the process of a broker or voter has ended.
func (a *Auditor) PodStopped(pod string) {
	a.nodeOfRunningPod.Delete(pod)
	a.phases.endStart(pod, time.Now())
	if a.Quorum.isVoter(pod) {
		a.Quorum.podStopped(pod)
	}
}

// BeforeErase notifies the auditor that a folder and everything below it is about to be erased.
func (a *Auditor) BeforeErase(ctx context.Context, folder string) {
	a.Quorum.checkDiskLoss(ctx, func(disk Disk) bool { return disk.isIn(folder) }, Disk.erasedMessage)
	a.awaitPVCChecks(ctx, folder)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.assignDisksToBrokers()
	for broker, disk := range a.disks {
		if disk.isIn(folder) {
			a.refreshSnapshot(ctx)
			if !disk.deletedForRebuild {
				a.checker.checkDiskLoss(DiskErased, broker, disk.erasedMessage())
			}
			disk.Folder = ""
			a.disks[broker] = disk
		}
	}
}

// Audit reports on everything since the lab began.
func (a *Auditor) Audit(ctx context.Context) (Report, error) {
	if _, err := a.checkDeletedPVCs(ctx); err != nil {
		return Report{}, err
	}
	clients, err := a.auditClients(ctx)
	if err != nil {
		return Report{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refreshSnapshot(ctx)
	report := a.checker.report()
	report.Violations = append(report.Violations, a.Quorum.violations()...)
	report.Add(clients)
	return report, nil
}

// ReplicaCounts returns the number of replicas of each broker that serves clients, as of the latest snapshot.
func (a *Auditor) ReplicaCounts() map[int]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	counts := map[int]int{}
	for _, broker := range a.checker.latest.Brokers {
		counts[broker] = len(a.checker.latest.Replicas[broker])
	}
	return counts
}

func (a *Auditor) auditClients(ctx context.Context) (report Report, err error) {
	if a.OutsideClient != nil {
		report.Outside = new(Writes)
		if *report.Outside, report.Violations, err = a.OutsideClient.results(ctx); err != nil {
			return Report{}, err
		}
		report.addWrites(*report.Outside)
	}
	if a.traffic != nil {
		writes, err := a.traffic.readBack(ctx)
		if err != nil {
			return Report{}, err
		}
		report.addWrites(writes)
		a.reportLatency(&report)
	}
	if a.Load != nil {
		// Retention deletes these records, so they are not read back and count only if they fail.
		report.FailedWrites += a.Load.Latency(time.Time{}, time.Now()).Failed
	}
	if report.LostRecords > 0 {
		message := fmt.Sprintf("%d of %d acknowledged records could not be read back", report.LostRecords, report.AckedRecords)
		report.Violations = append(report.Violations, Violation{Rule: RecordsLost, Message: message, Time: time.Now()})
	}
	return report, nil
}

// checkDeletedPVCs lists the PVCs, and checks each deletion that is in progress, in case the watch has not delivered
// its event yet. It returns the UIDs of all PVCs that still exist.
func (a *Auditor) checkDeletedPVCs(ctx context.Context) (map[types.UID]bool, error) {
	pvcs, err := a.client.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list PVCs: %w", err)
	}
	existing := map[types.UID]bool{}
	for _, pvc := range pvcs.Items {
		existing[pvc.UID] = true
		if pvc.DeletionTimestamp != nil {
			a.onPVCDeleted(ctx, &pvc)
		}
	}
	return existing, nil
}

// awaitPVCChecks finds the disks in the folder, and waits until the deletion of each of their deleted PVCs has been
// checked. A volume can be erased before the watch delivers the deletion of its PVC, and only that event says whether
// the deletion is part of a rebuild.
func (a *Auditor) awaitPVCChecks(ctx context.Context, folder string) {
	a.mu.Lock()
	a.assignDisksToBrokers()
	var uids []types.UID
	for _, disk := range a.disks {
		for _, volume := range disk.volumes() {
			if disk.isIn(folder) && volume.PVCUID != "" {
				uids = append(uids, volume.PVCUID)
			}
		}
	}
	a.mu.Unlock()
	if len(uids) == 0 {
		return
	}
	// If the wait fails, the erasure is checked as if the PVC had not been deleted.
	_ = wait.PollUntilContextTimeout(ctx, observeInterval/10, watchTimeout, true, func(context.Context) (bool, error) {
		existing, err := a.checkDeletedPVCs(ctx)
		a.mu.Lock()
		defer a.mu.Unlock()
		return !slices.ContainsFunc(uids, func(uid types.UID) bool { return !a.checkedPVCs[uid] && !existing[uid] }), err
	})
}

func (a *Auditor) onPVCDeleted(ctx context.Context, pvc *corev1.PersistentVolumeClaim) {
	// The watch and checkDeletedPVCs can both report the same deletion. The second caller must wait for the first one's
	// check.
	once, _ := a.pvcChecks.LoadOrStore(pvc.UID, new(sync.Once))
	once.(*sync.Once).Do(func() { a.checkPVCDeletion(ctx, pvc.UID, pvc.Annotations[rebuildAnnotation] != "") })
}

func (a *Auditor) checkPVCDeletion(ctx context.Context, uid types.UID, rebuild bool) {
	a.Quorum.checkDiskLoss(ctx, func(disk Disk) bool { _, has := disk.volumeWithPVC(uid); return has }, Disk.pvcDeletedMessage)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.checkedPVCs[uid] = true
	fresh := a.refreshSnapshot(ctx)
	for attempt := 1; rebuild && !fresh && attempt < maxObserveAttempts; attempt++ {
		fresh = a.refreshSnapshot(ctx)
	}
	for broker, disk := range a.disks {
		switch volume, has := disk.volumeWithPVC(uid); {
		case has && rebuild && fresh: // a stale snapshot does not prove that other replicas are in sync
			a.checker.checkRebuild(broker, volume.pvcDeletedMessage())
			disk.deletedForRebuild = true
			a.disks[broker] = disk
		case has:
			a.checker.checkDiskLoss(PVCDeleted, broker, volume.pvcDeletedMessage())
		}
	}
}

// refreshSnapshot takes a new snapshot and applies the rules to it. If no broker answers, it returns false, and the
// previous snapshot stays in effect.
func (a *Auditor) refreshSnapshot(ctx context.Context) bool {
	a.assignDisksToBrokers()
	snapshot, err := a.observer.Observe(ctx)
	if err == nil {
		a.checkSnapshot(snapshot)
	}
	return err == nil
}

// checkSnapshot applies the rules to a snapshot. The check for brokers that share a machine includes only the brokers
// whose pods are running, because a cluster keeps listing a dead broker for a while.
func (a *Auditor) checkSnapshot(snapshot Snapshot) {
	a.checker.checkSnapshot(snapshot)
	a.phases.observe(snapshot, time.Now())
	nodes := map[string]string{}
	for _, broker := range snapshot.Brokers {
		disk := a.disks[broker]
		if node, runs := a.nodeOfRunningPod.Load(disk.Pod); runs && node == disk.Node {
			nodes[disk.Pod] = disk.Node
		}
	}
	a.checker.checkPlacement(nodes)
}

// assignDisksToBrokers moves each disk that contains a broker id from disksWithoutOwner to disks.
func (a *Auditor) assignDisksToBrokers() {
	for pod, disk := range a.disksWithoutOwner {
		if broker, ok := a.observer.Owner(disk.Folder); ok {
			a.disks[broker] = disk
			delete(a.disksWithoutOwner, pod)
		}
	}
}
