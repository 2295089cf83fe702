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

// Fault is a kind of thing that goes wrong.
type Fault string

// The faults that are incidents.
const (
	FaultWorkerCrash   Fault = "worker crash"
	FaultWorkerRestart Fault = "worker restart"
	FaultOutage        Fault = "outage of an API"
	FaultQuota         Fault = "provider refuses"
	FaultPodDeleted    Fault = "pod deleted"
	FaultPodCrash      Fault = "pod crash"
	FaultKubeletCut    Fault = "kubelet cut off"
	FaultIsolation     Fault = "node cut off"
	FaultPowerCut      Fault = "power cut"
	FaultDeath         Fault = "node dies"
	FaultNewTopic      Fault = "new topic"
	FaultTopicChurn    Fault = "steady topic creation"
	FaultNewPartition  Fault = "added partition"
	FaultRefusal       Fault = "admission refuses"
	FaultMisfit        Fault = "template no longer fits"
	FaultFullDisk      Fault = "full disk"
	FaultLag           Fault = "lagging broker"
	FaultCordon        Fault = "person cordons"
	FaultUncordon      Fault = "person uncordons"
	FaultThrottle      Fault = "person throttles"
	FaultRebuild       Fault = "person asks to rebuild a live node"
	FaultRival         Fault = "rival upgrade"
	FaultPause         Fault = "pause"
	FaultAbort         Fault = "abort"
	// FaultLateDelete holds the next deletion of a claim back until the claim's replacement is bound.
	FaultLateDelete Fault = "late delete"

	faultHeld Fault = "write held back"
)

// Incident is a fault, and when it strikes.
type Incident struct {
	Fault Fault
	// It strikes Delay after the start of the Nth activity of the name During, or of any name. With Nth 0 it is there from the start.
	During string
	Nth    int
	Delay  time.Duration
	// Target is a node or a pod. Without one, chance picks, and mostly where Decant is at work.
	Target string
	// Lasts is the time until it is mended.
	Lasts time.Duration
}

// strike has an incident happen, unless there is nothing that it could happen to.
func (r *run) strike(incident Incident) {
	throw := r.dice.For(string(incident.Fault))
	var subject string
	var mend func()
	switch incident.Fault {
	case FaultWorkerCrash, FaultWorkerRestart, FaultOutage, FaultQuota, FaultLateDelete:
		subject, mend = r.strikeDecant(incident, throw)
	case FaultPodDeleted, FaultPodCrash, FaultFullDisk, FaultLag:
		subject, mend = r.strikePod(incident, throw)
	case FaultKubeletCut, FaultIsolation, FaultPowerCut, FaultDeath:
		subject, mend = r.strikeNode(incident, throw)
	case FaultNewTopic:
		subject = r.createTopic(throw)
	case FaultTopicChurn:
		subject, mend = r.churnTopics()
	case FaultNewPartition:
		subject = r.addPartition(throw)
	case FaultRefusal, FaultMisfit:
		subject, mend = r.obstruct(incident, throw)
	case FaultRival:
		subject = r.lockForRival()
	default:
		subject, mend = r.person.meddle(incident, throw)
	}
	if subject == "" {
		return
	}
	if r.count(incident.Fault, r.latest, "%s", subject); mend != nil {
		r.mendAfter(incident.Lasts, func() {
			r.note("fixed", "%s: %s", incident.Fault, subject)
			mend()
		})
	}
}

func (r *run) count(fault Fault, during *temporal.Attempt, format string, args ...any) {
	strike := Strike{Fault: fault}
	if during != nil {
		strike.Activity = during.Activity
	}
	r.outcome.Strikes = append(r.outcome.Strikes, strike)
	r.note("FAULT", "%s: %s", fault, fmt.Sprintf(format, args...))
}

func (r *run) mendAfter(span time.Duration, mend func()) {
	r.mending++
	r.timeline.After(span, func() {
		r.mending--
		r.person.stirredAt = time.Now()
		mend()
	})
}

func (r *run) strikeDecant(incident Incident, throw timeline.Throw) (subject string, mend func()) {
	switch {
	case incident.Fault == FaultOutage:
		party := timeline.Pick(throw, wire.Kubernetes, wire.Brokers, wire.Provider)
		r.unreachableUntil[party] = time.Now().Add(incident.Lasts)
		return string(party), func() {}
	case incident.Fault == FaultQuota:
		r.cloud.Refusal = "the quota is used up"
		return r.cloud.Refusal, func() { r.cloud.Refusal = "" }
	case incident.Fault == FaultLateDelete:
		r.ambush = r.holdDeletion
		return "the next of a claim", nil
	case !r.server.HasWorker():
		return "", nil
	case incident.Fault == FaultWorkerCrash:
		r.crash(throw)
	default:
		r.server.StopWorker()
		r.restartWorker(throw)
	}
	return "the worker", nil
}

func (r *run) crash(throw timeline.Throw) {
	running := r.server.HasWorker()
	if r.server.KillWorker(); running {
		r.restartWorker(throw)
	}
}

func (r *run) restartWorker(throw timeline.Throw) {
	r.timeline.After(throw.Between(time.Second, 40*time.Second), r.startWorker)
}

func (r *run) holdDeletion(t *trip) Fault {
	name, ofClaim := strings.CutPrefix(t.Subject, "claim "+namespace+"/")
	if !ofClaim || t.Verb != "delete" || r.kube.Claim(namespace, name) == nil {
		return ""
	}
	old, arrived := r.kube.Claim(namespace, name).UID, false
	r.ambush = nil
	r.timeline.Every(time.Second, func() {
		if claim := r.kube.Claim(namespace, name); !arrived && claim != nil && claim.UID != old && claim.Spec.VolumeName != "" {
			arrived, _ = true, r.write(t) // nobody hears the answer
		}
	})
	return faultHeld
}

// pickNode prefers those that Decant has in work, since that is where a fault can do most harm.
func (r *run) pickNode(throw timeline.Throw) string {
	var all, inWork []string
	for _, node := range r.kube.Nodes() {
		if r.kube.Machine(node.Name).Power() != kubernetes.On {
			continue
		}
		if all = append(all, node.Name); slices.Contains([]string{"working", "stopping", "given-up"}, node.Annotations["decant/stage"]) {
			inWork = append(inWork, node.Name)
		}
	}
	switch {
	case len(inWork) > 0 && throw.Chance(0.4):
		return timeline.Pick(throw, inWork...)
	case len(all) > 0:
		return timeline.Pick(throw, all...)
	}
	return ""
}

func (r *run) strikePod(incident Incident, throw timeline.Throw) (pod string, mend func()) {
	if pod = incident.Target; pod == "" {
		pods := r.podsOn(r.pickNode(throw))
		if len(pods) == 0 {
			return "", nil
		}
		pod = timeline.Pick(throw, pods...)
	}
	if incident.Fault != FaultFullDisk {
		r.checker.Fault(time.Now(), r.truth(), pod)
	}
	switch incident.Fault {
	case FaultPodDeleted:
		r.kube.DeletePod(namespace, pod)
	case FaultPodCrash:
		r.kube.CrashPod(namespace, pod)
	case FaultLag:
		r.cluster.Lag(pod, true)
		mend = func() { r.cluster.Lag(pod, false) }
	default:
		r.cluster.Fill(pod, timeline.Pick(throw, 92, 100))
		mend = r.cluster.Heal
	}
	return pod, mend
}

func (r *run) strikeNode(incident Incident, throw timeline.Throw) (node string, mend func()) {
	if node = cmp.Or(incident.Target, r.pickNode(throw)); node == "" || incident.Fault == FaultDeath && !r.survives(node) {
		return "", nil
	}
	r.checker.Fault(time.Now(), r.truth(), r.podsOn(node)...)
	switch incident.Fault {
	case FaultKubeletCut:
		r.kube.CutKubelet(node, true)
		return node, func() { r.kube.CutKubelet(node, false) }
	case FaultIsolation:
		r.kube.Isolate(node, true)
		return node, func() { r.kube.Isolate(node, false) }
	case FaultPowerCut:
		if r.kube.PowerOff(node); r.Request.Expect == nil {
			r.rebooted = append(r.rebooted, node)
		}
		return node, func() {
			if node != r.person.dead {
				r.kube.PowerOn(node)
			}
		}
	default:
		timeline.Pick(throw, r.kube.PowerOff, r.kube.Destroy)(node)
		r.person.dead = node
		return node, nil
	}
}

// survives reports whether the cluster could get over the death of a node, which is the first.
func (r *run) survives(node string) bool {
	disks := slices.DeleteFunc(r.kube.Disks(), func(disk *wire.Disk) bool { return disk.Node != node })
	loss := r.cluster.IfLost(disks...)
	return r.person.dead == "" && len(loss.LastCopy)+len(loss.BelowMinimum) == 0
}

func (r *run) createTopic(throw timeline.Throw) string {
	topic := brokers.Topic{Name: fmt.Sprint("late-", len(r.topicBorn)), Partitions: 2 + throw.IntN(4), Replicas: 3, Bytes: 32 << 20}
	if r.cluster.CreateTopic(topic) != nil {
		return ""
	}
	r.topicBorn[topic.Name] = time.Now()
	return topic.Name
}

// lockForRival does what another upgrade does first, if this one has not yet been seen to.
func (r *run) lockForRival() string {
	digest := sha256.Sum256([]byte(r.cluster.ID()))
	lock := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf("decant-lock-%x", digest[:6]), Annotations: map[string]string{"decant/upgrade": "rival", "decant/run": "rival"},
	}}
	direct := r.kube.Client(func(_ context.Context, _ wire.Request, serve wire.Serve) error { return serve(0) })
	if _, err := direct.CoreV1().ConfigMaps(namespace).Create(context.Background(), lock, metav1.CreateOptions{}); err != nil {
		return ""
	}
	r.ending.Rival = true
	return "it takes the cluster's lock"
}

// meddle is a person acting without regard to the upgrade, or steering it.
func (p *person) meddle(incident Incident, throw timeline.Throw) (subject string, mend func()) {
	switch incident.Fault {
	case FaultPause:
		p.server.Signal(upgradeID, upgrade.SignalPause, nil)
		return "the upgrade", func() { p.server.Signal(upgradeID, upgrade.SignalResume, nil) }
	case FaultAbort:
		p.abort()
		return "the upgrade", nil
	case FaultThrottle:
		// It is slow, and no rate that a request has.
		id, rate := int32(throw.IntN(p.Brokers)), 15<<20+throw.Int64N(1<<20)
		p.own(func() { _ = p.cluster.Throttle(brokers.Person, id, rate) }) // without a controller, nothing happens
		return fmt.Sprintf("broker %d, to %d", id, rate), nil
	}
	node := p.kube.Node(cmp.Or(incident.Target, p.pickNode(throw)))
	switch {
	case node == nil:
	case incident.Fault == FaultRebuild:
		p.checker.AskedToRebuild(node.Name, false)
		p.server.Signal(upgradeID, upgrade.SignalRebuild, node.Name)
		return node.Name, nil
	case incident.Fault == FaultCordon && !node.Spec.Unschedulable && node.Annotations["decant/cordoned"] == "":
		p.own(func() { p.kube.Cordon(node.Name, true) })
		p.cordons = append(p.cordons, node.Name)
		return node.Name, nil
	// What lands on a machine that is being taken away is beyond anybody's help.
	case incident.Fault == FaultUncordon && node.Spec.Unschedulable && node.Annotations["decant/stage"] != "given-up" && !slices.Contains(p.seen.AwaitingNodes, node.Name):
		p.own(func() { p.kube.Cordon(node.Name, false) })
		return node.Name, nil
	}
	return "", nil
}
