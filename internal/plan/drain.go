package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/upgrade"
)

// Allowances are the losses that a request accepts.
type Allowances struct {
	BarePods  bool `json:"barePods,omitempty"`
	EmptyDirs bool `json:"emptyDirs,omitempty"`
	// LocalData covers emptyDirs too.
	LocalData bool `json:"localData,omitempty"`
	// Workloads, as namespace/name or namespace/*, may lose all their data.
	Workloads []string `json:"workloads,omitempty"`
	// PVCs were found to be covered before the drain. Once its pod is evicted, a PVC may no longer show whose it is.
	PVCs []types.UID `json:"pvcs,omitempty"`
	// OnlyDaemons limits all these to the data of DaemonSet and static pods.
	OnlyDaemons bool `json:"onlyDaemons,omitempty"`
	// DiskSurvives means that nothing on the node's disks is lost, but for what goes with an evicted pod.
	DiskSurvives bool `json:"diskSurvives,omitempty"`
	// TheirDrain leaves every pod but the members to whoever is draining the node.
	TheirDrain bool `json:"theirDrain,omitempty"`
}

// AllowancesOf reads them from a request and what its provider does.
func AllowancesOf(request upgrade.Request, action MachineAction) Allowances {
	return Allowances{
		BarePods: request.AllowBarePods, EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss, Workloads: request.AllowDataLossOf,
		DiskSurvives: request.Disk == upgrade.DiskKeep && (action == MachineReboot || action == MachineExternal && request.DiskSurvives),
		TheirDrain:   request.Trigger == upgrade.TriggerDrain,
	}
}

// SpareAllowances are those for a machine that Decant added and gives back. It runs the daemons that the plan named on the
// pool's machines. Any other data on it keeps the machine, since no plan has named that.
func SpareAllowances(request upgrade.Request) Allowances {
	allow := Allowances{EmptyDirs: request.AllowEmptyDirLoss, LocalData: request.AllowLocalDataLoss, Workloads: request.AllowDataLossOf}
	allow.OnlyDaemons = allow.AnyData()
	return allow
}

// AnyData reports whether Decant may destroy any data of another workload.
func (a Allowances) AnyData() bool {
	return !a.TheirDrain && (a.EmptyDirs || a.LocalData || len(a.Workloads) > 0)
}

func (a Allowances) cover(l loss) bool {
	if a.OnlyDaemons && !l.ofDaemon {
		return false
	}
	return a.LocalData || a.EmptyDirs && l.Type == upgrade.VolumeEmptyDir || l.claim != nil && slices.Contains(a.PVCs, l.claim.UID) ||
		slices.ContainsFunc(a.Workloads, func(name string) bool { return picks(name, l.workload) })
}

func picks(name string, workload drain.Workload) bool {
	return name == workload.String() || name == workload.Namespace+"/*"
}

// Drain is what emptying a node takes. While there are blockers, nothing is evicted.
type Drain struct {
	Evict []*corev1.Pod
	// Helpers are the provisioners' pods that are making or erasing a volume, and are left to finish.
	Helpers  []*corev1.Pod
	Blockers []upgrade.Blocker

	losses []loss
}

// DrainOf judges every pod and local PVC on a node, apart from the broker pods that are dealt with separately.
func (s Snapshot) DrainOf(node *corev1.Node, brokers []*corev1.Pod, allow Allowances) Drain {
	var d Drain
	if allow.TheirDrain {
		return d
	}
	mounted := map[string]bool{}
	account := func(pod *corev1.Pod) {
		for _, claim := range ClaimNames(pod) {
			mounted[pod.Namespace+"/"+claim] = true
		}
	}
	for _, broker := range brokers {
		account(broker)
	}
	for _, pod := range s.PodsOn(node.Name) {
		if slices.Contains(brokers, pod) {
			continue
		}
		if !Finished(pod) {
			account(pod)
		}
		s.judgePod(&d, node, pod, allow)
	}
	for _, claim := range s.ClaimsOn(node) {
		if mounted[NameOf(claim)] || allow.DiskSurvives {
			continue
		}
		if owner := s.memberOwner(claim); owner != "" {
			d.Blockers = append(d.Blockers, podAway(claim, owner, node))
		} else if s.EarlierDefaults || !goesWithPod(claim) {
			d.losses = append(d.losses, s.claimLoss(s.workloadOfClaim(claim), claim.Name, claim, node))
		}
	}
	for i := range d.losses {
		l := &d.losses[i]
		l.Nodes, l.Allowed = []string{node.Name}, allow.cover(*l)
		l.Deleted = l.Deleted && l.Allowed
	}
	d.Blockers = append(d.Blockers, lossBlockers(d.losses)...)
	return d
}

func (s Snapshot) judgePod(d *Drain, node *corev1.Node, pod *corev1.Pod, allow Allowances) {
	switch {
	case pod.Labels[JobLabel] != "":
		return
	case drain.IsVolumeHelper(pod):
		if !Finished(pod) {
			d.Helpers = append(d.Helpers, pod)
		}
		return
	case drain.IsDaemon(pod):
	case StrimziCluster(pod) != "" && !Finished(pod):
		// No allowance covers it, and Drain Cleaner would answer its eviction with a restart.
		d.Blockers = append(d.Blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLayout, Subject: NameOf(pod),
			Message: "Strimzi labels this pod a broker or a controller, and no quorum check of Decant's covers it on " + node.Name,
			Fix:     "Get its cluster's brokers running, so that they can be asked. If the pod is new there, abort and start again.",
		})
		return
	default:
		d.Evict = append(d.Evict, pod)
		if metav1.GetControllerOf(pod) == nil && !Finished(pod) && !allow.BarePods {
			d.Blockers = append(d.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonBarePod, Subject: NameOf(pod),
				Message: "no controller would recreate this pod after its eviction from " + node.Name,
				Fix:     "Delete or move the pod yourself, or set allowBarePods.",
			})
		}
	}
	d.losses = append(d.losses, s.lossesOf(pod, node, allow.DiskSurvives)...)
}

// JobLabel marks the pod of a Job that Decant runs on a drained node.
const JobLabel = "decant/job"

// staysOnNode is true of the pods that no drain evicts.
func staysOnNode(pod *corev1.Pod) bool {
	return drain.IsDaemon(pod) || drain.IsVolumeHelper(pod) || pod.Labels[JobLabel] != ""
}
