package sim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

// Fault is a kind of failure. Its value seeds a random stream, so rewording the value changes what each seed does.
type Fault string

// The faults that an Incident can inject.
const (
	FaultWorkerCrash           Fault = "worker crash"
	FaultWorkerRestart         Fault = "worker restart"
	FaultAPIOutage             Fault = "outage of an API"
	FaultQuota                 Fault = "provider refuses"
	FaultPodDeleted            Fault = "pod deleted"
	FaultPodCrash              Fault = "pod crash"
	FaultKubeletDisconnected   Fault = "kubelet cut off"
	FaultNodeIsolated          Fault = "node cut off"
	FaultPowerLoss             Fault = "power cut"
	FaultNodeDeath             Fault = "node dies"
	FaultNewTopic              Fault = "new topic"
	FaultTopicChurn            Fault = "steady topic creation"
	FaultNewPartition          Fault = "added partition"
	FaultAdmissionDenial       Fault = "admission refuses"
	FaultUnschedulableTemplate Fault = "template no longer fits"
	FaultFullDisk              Fault = "full disk"
	FaultBrokerLag             Fault = "lagging broker"
	FaultCordon                Fault = "person cordons"
	FaultUncordon              Fault = "person uncordons"
	FaultThrottle              Fault = "person throttles"
	FaultRebuild               Fault = "person asks to rebuild a live node"
	FaultOtherUpgrade          Fault = "rival upgrade"
	FaultPause                 Fault = "pause"
	FaultAbort                 Fault = "abort"
	// FaultTerminate terminates the upgrade's workflows. The person then runs a cleanup.
	FaultTerminate Fault = "terminate and clean up"
	// FaultLateDelete makes Decant's next deletion of a PVC time out, and delivers it once the replacement PVC is
	// bound.
	FaultLateDelete Fault = "late delete"

	// faultWithheldWrite makes a write time out without applying it. The faultOverride that returns this fault must
	// apply the write later.
	faultWithheldWrite Fault = "write held back"
)

// Incident is a fault, and the moment at which to inject it.
type Incident struct {
	Fault Fault
	// The fault is injected Delay after the start of the Nth activity named During. If During is empty, all activities
	// count. If Nth is 0, the fault is present from the start.
	During string
	Nth    int
	Delay  time.Duration
	// Target names the node or pod to hit. If it is empty, a random one is chosen.
	Target string
	// Duration is how long the fault lasts.
	Duration time.Duration
}

// inject makes an incident happen. It does nothing if the incident has no possible target.
//
// The functions that it calls return a subject, which describes the target and is "" if there is no target. Some also
// return endFault, which ends the fault and is nil if there is nothing to end.
func (r *run) inject(incident Incident) {
	rng := r.random.For(string(incident.Fault))
	var subject string
	var endFault func()
	switch incident.Fault {
	case FaultWorkerCrash, FaultWorkerRestart, FaultAPIOutage, FaultQuota, FaultLateDelete:
		subject, endFault = r.injectWorkerOrAPIFault(incident, rng)
	case FaultPodDeleted, FaultPodCrash, FaultFullDisk, FaultBrokerLag:
		subject, endFault = r.injectPodFault(incident, rng)
	case FaultKubeletDisconnected, FaultNodeIsolated, FaultPowerLoss, FaultNodeDeath:
		subject, endFault = r.injectNodeFault(incident, rng)
	case FaultNewTopic:
		subject = r.createTopic(rng)
	case FaultTopicChurn:
		subject, endFault = r.churnTopics()
	case FaultNewPartition:
		subject = r.addPartition(rng)
	case FaultAdmissionDenial, FaultUnschedulableTemplate:
		subject, endFault = r.injectObstacle(incident, rng)
	case FaultOtherUpgrade:
		subject = r.lockForOtherUpgrade()
	default:
		subject, endFault = r.person.intervene(incident, rng)
	}
	if subject == "" {
		return
	}
	r.recordFault(incident.Fault, r.latestAttempt, "%s", subject)
	if endFault != nil {
		r.endFaultAfter(incident.Duration, func() {
			r.trace("fixed", "%s: %s", incident.Fault, subject)
			endFault()
		})
	}
}

func (r *run) recordFault(fault Fault, during *temporal.Attempt, format string, args ...any) {
	injected := InjectedFault{Fault: fault}
	if during != nil {
		injected.Activity = during.Activity
	}
	r.outcome.Faults = append(r.outcome.Faults, injected)
	r.trace("FAULT", "%s: %s", fault, fmt.Sprintf(format, args...))
}

func (r *run) endFaultAfter(duration time.Duration, endFault func()) {
	r.activeFaults++
	r.timeline.After(duration, func() {
		r.activeFaults--
		r.person.lastEventAt = time.Now()
		endFault()
	})
}

func (r *run) injectWorkerOrAPIFault(incident Incident, rng timeline.Stream) (subject string, endFault func()) {
	switch {
	case incident.Fault == FaultAPIOutage:
		service := timeline.Pick(rng, wire.Kubernetes, wire.Brokers, wire.Provider)
		r.unreachableUntil[service] = time.Now().Add(incident.Duration)
		return string(service), func() {}
	case incident.Fault == FaultQuota:
		r.cloud.Refusal = "the quota is used up"
		return r.cloud.Refusal, func() { r.cloud.Refusal = "" }
	case incident.Fault == FaultLateDelete:
		r.faultOverride = r.withholdPVCDeletion
		return "the next deletion of a PVC", nil
	case !r.server.HasWorker():
		return "", nil
	case incident.Fault == FaultWorkerCrash:
		r.crashWorker(rng)
	default:
		r.server.StopWorker()
		r.restartWorkerLater(rng)
	}
	return "the worker", nil
}

// crashWorker kills the worker's attempts. If a worker was running, it starts another after a random delay.
func (r *run) crashWorker(rng timeline.Stream) {
	running := r.server.HasWorker()
	r.server.KillWorker()
	if running {
		r.restartWorkerLater(rng)
	}
}

func (r *run) restartWorkerLater(rng timeline.Stream) {
	r.timeline.After(rng.Between(time.Second, 40*time.Second), r.startWorker)
}

// withholdPVCDeletion is the faultOverride of FaultLateDelete. It withholds the next deletion of a PVC, and applies it
// once a new PVC with the same name is bound.
func (r *run) withholdPVCDeletion(c *call) Fault {
	name, isPVC := strings.CutPrefix(c.Subject, "claim "+namespace+"/")
	if !isPVC || c.Verb != "delete" || r.kube.PVC(namespace, name) == nil {
		return ""
	}
	oldUID, applied := r.kube.PVC(namespace, name).UID, false
	r.faultOverride = nil
	r.timeline.Every(time.Second, func() {
		if pvc := r.kube.PVC(namespace, name); !applied && pvc != nil && pvc.UID != oldUID && pvc.Spec.VolumeName != "" {
			applied = true
			_ = r.applyWrite(c) // the sender no longer waits for the result
		}
	})
	return faultWithheldWrite
}

// pickNode picks a running node. It prefers a node that is being upgraded, because a fault does the most harm there.
func (r *run) pickNode(rng timeline.Stream) string {
	var all, inProgress []string
	for _, node := range r.kube.Nodes() {
		if r.kube.Machine(node.Name).Power() != kubernetes.On {
			continue
		}
		all = append(all, node.Name)
		if slices.Contains([]string{"working", "stopping", "given-up"}, node.Annotations["decant/stage"]) {
			inProgress = append(inProgress, node.Name)
		}
	}
	switch {
	case len(inProgress) > 0 && rng.Chance(0.4):
		return timeline.Pick(rng, inProgress...)
	case len(all) > 0:
		return timeline.Pick(rng, all...)
	}
	return ""
}

func (r *run) injectPodFault(incident Incident, rng timeline.Stream) (pod string, endFault func()) {
	pod = incident.Target
	if pod == "" {
		pods := r.podsOn(r.pickNode(rng))
		if len(pods) == 0 {
			return "", nil
		}
		pod = timeline.Pick(rng, pods...)
	}
	if incident.Fault != FaultFullDisk {
		r.checker.RecordFault(time.Now(), r.snapshot(), pod)
	}
	switch incident.Fault {
	case FaultPodDeleted:
		r.kube.DeletePod(namespace, pod)
	case FaultPodCrash:
		r.kube.CrashPod(namespace, pod)
	case FaultBrokerLag:
		r.cluster.SetLagging(pod, true)
		endFault = func() { r.cluster.SetLagging(pod, false) }
	default:
		r.cluster.FillDisk(pod, timeline.Pick(rng, 92, 100))
		endFault = r.cluster.ClearFaults
	}
	return pod, endFault
}

func (r *run) injectNodeFault(incident Incident, rng timeline.Stream) (node string, endFault func()) {
	node = cmp.Or(incident.Target, r.pickNode(rng))
	if node == "" || incident.Fault == FaultNodeDeath && !r.canSurviveDeathOf(node) {
		return "", nil
	}
	r.checker.RecordFault(time.Now(), r.snapshot(), r.podsOn(node)...)
	switch incident.Fault {
	case FaultKubeletDisconnected:
		r.kube.DisconnectKubelet(node, true)
		return node, func() { r.kube.DisconnectKubelet(node, false) }
	case FaultNodeIsolated:
		r.kube.Isolate(node, true)
		return node, func() { r.kube.Isolate(node, false) }
	case FaultPowerLoss:
		r.kube.PowerOff(node)
		if r.Request.Expect == nil {
			r.powerCycledNodes = append(r.powerCycledNodes, node)
		}
		return node, func() {
			if node != r.person.deadNode {
				r.kube.PowerOn(node)
			}
		}
	default:
		timeline.Pick(rng, r.kube.PowerOff, r.kube.Destroy)(node)
		r.person.deadNode, r.person.zonesOfDeadPods = node, map[string]string{}
		for _, pod := range r.podsOn(node) {
			r.person.zonesOfDeadPods[pod] = r.kube.Machine(node).Zone
		}
		return node, nil
	}
}

// canSurviveDeathOf reports whether the broker cluster could recover from the death of a node. It is false once any
// node has died, because only one node may die in a run.
func (r *run) canSurviveDeathOf(node string) bool {
	disks := slices.DeleteFunc(r.kube.Disks(), func(disk *wire.Disk) bool { return disk.Node != node })
	loss := r.cluster.IfLost(disks...)
	return r.person.deadNode == "" && len(loss.LastCopy)+len(loss.BelowMinimum) == 0
}

func (r *run) createTopic(rng timeline.Stream) string {
	topic := brokers.Topic{Name: fmt.Sprint("late-", len(r.topicCreatedAt)), Partitions: 2 + rng.IntN(4), Replicas: 3, Bytes: 32 << 20}
	if r.cluster.CreateTopic(topic) != nil {
		return ""
	}
	r.topicCreatedAt[topic.Name] = time.Now()
	return topic.Name
}

// lockForOtherUpgrade takes the cluster's lock in the name of another upgrade, unless the lock is already taken.
func (r *run) lockForOtherUpgrade() string {
	digest := sha256.Sum256([]byte(r.cluster.ID()))
	lock := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf("decant-lock-%x", digest[:6]), Annotations: map[string]string{"decant/upgrade": "rival", "decant/run": "rival"},
	}}
	direct := r.kube.Client(func(_ context.Context, _ wire.Request, serve wire.Serve) error { return serve(0) })
	if _, err := direct.CoreV1().ConfigMaps(namespace).Create(context.Background(), lock, metav1.CreateOptions{}); err != nil {
		return ""
	}
	r.ending.LockedByOther = true
	return "another upgrade takes the cluster's lock"
}

// intervene injects the faults that a person causes. These are signals to the upgrade, and cordons or throttles that
// the person changes regardless of the upgrade.
func (p *person) intervene(incident Incident, rng timeline.Stream) (subject string, endFault func()) {
	switch incident.Fault {
	case FaultPause:
		p.server.Signal(upgradeID, upgrade.SignalPause, nil)
		return "the upgrade", func() { p.server.Signal(upgradeID, upgrade.SignalResume, nil) }
	case FaultAbort:
		if p.terminated != nil { // an aborted cleanup leaves everything in place, to be run again
			return "", nil
		}
		p.abort()
		return "the upgrade", nil
	case FaultTerminate:
		return p.terminate(), nil
	case FaultThrottle:
		// The rate is low, and differs from every rate that a request can have.
		id, rate := int32(rng.IntN(p.Brokers)), 15<<20+rng.Int64N(1<<20)
		p.makeOwnChange(func() { _ = p.cluster.Throttle(brokers.Person, id, rate) }) // this fails harmlessly if the cluster has no controller
		return fmt.Sprintf("broker %d, to %d", id, rate), nil
	}
	node := p.kube.Node(cmp.Or(incident.Target, p.pickNode(rng)))
	switch {
	case node == nil:
	case incident.Fault == FaultRebuild:
		p.checker.RecordRebuildRequest(node.Name, false)
		p.server.Signal(upgradeID, upgrade.SignalRebuild, node.Name)
		return node.Name, nil
	case incident.Fault == FaultCordon && !node.Spec.Unschedulable && node.Annotations["decant/cordoned"] == "":
		p.makeOwnChange(func() { p.kube.Cordon(node.Name, true) })
		p.cordonedNodes = append(p.cordonedNodes, node.Name)
		return node.Name, nil
	// The person never uncordons a node whose machine is about to be removed or rebooted, because Decant could not
	// protect a pod that was then scheduled there.
	case incident.Fault == FaultUncordon && node.Spec.Unschedulable && node.Annotations["decant/stage"] != "given-up" &&
		!slices.Contains(p.status.AwaitingNodes, node.Name):
		p.makeOwnChange(func() { p.kube.Cordon(node.Name, false) })
		return node.Name, nil
	}
	return "", nil
}
