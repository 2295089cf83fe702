package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/upgrade"
)

// The Redpanda operator's controllers: in its own pod, and in the brokers' sidecars.

var (
	// firstToPause is the first operator whose unbinder reads PauseUnbinder.
	firstToPause = version.MustParseSemantic("26.2.1-beta.3")
	// firstToSpareHelm is the first whose controller "decommission" keeps to the clusters that have a Redpanda resource.
	firstToSpareHelm = version.MustParseSemantic("26.2.1")
)

// contest is what other controllers mean for one cluster.
type contest struct {
	stake
	rivals   []upgrade.Rival
	pauses   []Pause
	blockers []upgrade.Blocker
	notes    []string
}

func (s Snapshot) contest(request upgrade.Request, at stake) contest {
	c := contest{stake: at}
	c.faceReconcilers(s)
	c.faceSidecars(s)
	c.faceBalancers(request, s)
	c.noteCordoned()
	operators := s.operatorsOver(at.found.Ref.Namespace)
	for _, operator := range operators {
		c.faceOperator(operator)
	}
	if len(operators) == 0 && len(c.pauses) > 0 && c.pauses[0].Operator().Rival == upgrade.RivalRedpandaOperator {
		c.notes = append(c.notes, fmt.Sprintf("Decant finds no pod of the operator behind %s, and so cannot read its flags. Check that it runs no decommissioner, and no PVC unbinder older than v26.2.1.", c.pauses[0]))
	}
	return c
}

// faceReconcilers pauses even where nothing is scaled. A reconciler also restarts pods of an old
// revision, sets throttles back, and ends the maintenance of a broker that has been down for a while.
func (c *contest) faceReconcilers(s Snapshot) {
	for _, set := range s.setsOf(c.found) {
		owner := metav1.GetControllerOf(set)
		if owner == nil || !pausedByDecant(owner) {
			continue
		}
		if c.pauseOf(owner.Name) == nil {
			c.pauses = append(c.pauses, newPause(c.found.Ref, owner))
		}
		c.pauseOf(owner.Name).Replicas[set.Name] = *set.Spec.Replicas
	}
	for _, pause := range c.pauses {
		c.name(pause.Operator().Rival, pause.String(), upgrade.RivalHeldOff, "it is annotated "+pause.annotations()+" while the cluster is locked")
		if c.scaled {
			c.notes = append(c.notes, fmt.Sprintf("If a StatefulSet of %s retires or keeps a surge broker, the operator would undo that, so Decant then leaves it paused. Declare the new replicas, and then remove the annotations that the status names.", pause))
		}
	}
}

func (c *contest) pauseOf(name string) *Pause {
	if i := slices.IndexFunc(c.pauses, func(p Pause) bool { return p.Name == name }); i >= 0 {
		return &c.pauses[i]
	}
	return nil
}

func (c *contest) pausesUnbinderFor(pod *corev1.Pod) bool {
	pause := c.pauseOf(pod.Labels["app.kubernetes.io/instance"])
	return pause != nil && pause.Operator().Annotations[PauseUnbinder] != ""
}

// faceSidecars reads the templates too, since new pods are made from them.
func (c *contest) faceSidecars(s Snapshot) {
	var containers []corev1.Container
	for _, pod := range s.podsOf(c.found) {
		containers = append(containers, pod.Spec.Containers...)
	}
	for _, set := range s.setsOf(c.found) {
		containers = append(containers, set.Spec.Template.Spec.Containers...)
	}
	runs := func(flag string) bool {
		return slices.ContainsFunc(containers, func(container corev1.Container) bool { return flagsOf(container).isOn(flag) })
	}
	subject := "the sidecars of " + c.found.Ref.String()
	if runs("run-decommissioner") {
		c.faceDecommissioner(subject, "Set statefulset.sideCars.brokerDecommissioner.enabled to false, and let the pods restart.")
	}
	// A sidecar does not know the type Redpanda, and takes its failure to read the resource for "not paused".
	if runs("run-pvc-unbinder") {
		c.faceUnbinder(subject, "in a sidecar it heeds no pause", "Set statefulset.sideCars.pvcUnbinder.enabled to false, and let the pods restart.")
	}
}

func (c *contest) faceOperator(o operator) {
	controllers := strings.Split(strings.Join(o.flags["additional-controllers"], ","), ",")
	legacy := slices.Contains(controllers, "legacy-decommission")
	current := slices.ContainsFunc(controllers, func(name string) bool { return name == "all" || name == "decommission" || name == "decommissionV2" })
	if c.found.Ref.System == "redpanda" && (legacy || current && (len(c.pauses) > 0 || !o.isAtLeast(firstToSpareHelm))) {
		c.faceDecommissioner(o.subject, "Take the decommissioner, and all, out of the operator's --additional-controllers.")
	}

	// The unbinder takes on the pods of any StatefulSet, and looks for a pause on the resource that their label names.
	const fix = "Take --unbind-pvcs-after from the operator's flags, or leave these pods out with --unbinder-label-selector."
	pods := slices.DeleteFunc(slices.Clone(c.stranded), func(pod *corev1.Pod) bool { return !o.unbinds(pod) })
	switch {
	case len(pods) == 0:
	case slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.pausesUnbinderFor(pod) }):
		c.faceUnbinder(o.subject, "this cluster has no Redpanda resource on which to pause it", fix)
	case !o.isAtLeast(firstToPause):
		c.faceUnbinder(o.subject, fmt.Sprintf("it heeds a pause only from v26.2.1, and its image has the tag %q", o.tag), fix)
	default:
		c.name(upgrade.RivalPVCUnbinder, o.subject, upgrade.RivalHeldOff, "it heeds the pause on "+c.pauses[0].String())
	}
}

func (c *contest) faceDecommissioner(subject, fix string) {
	if !c.scaled {
		c.name(upgrade.RivalDecommissioner, subject, upgrade.RivalHarmless, "it acts on a StatefulSet that is scaled down, and none is")
		return
	}
	c.block(upgrade.RivalDecommissioner, subject,
		"a decommissioner heeds no pause, and would delete the claims of a broker that is scaled away without waiting for Decant's proof",
		fix+" Or do without scaling: set surge to never and retire to false.")
}

func (c *contest) faceUnbinder(subject, unpausable, fix string) {
	if len(c.stranded) == 0 {
		c.name(upgrade.RivalPVCUnbinder, subject, upgrade.RivalHarmless, "it acts on local claims, and the members to stop have none")
		return
	}
	c.block(upgrade.RivalPVCUnbinder, subject, "a PVC unbinder would delete the claims of a member that waits for its cordoned node, and "+unpausable, fix)
}

func (c *contest) block(kind upgrade.RivalKind, subject, why, fix string) {
	c.name(kind, subject, upgrade.RivalBlocks, why)
	c.blockers = appendNew(c.blockers, upgrade.Blocker{Reason: upgrade.ReasonRival, Subject: c.found.Ref.String(), Message: "in " + subject + ", " + why, Fix: fix})
}

func (c *contest) name(kind upgrade.RivalKind, subject string, handling upgrade.RivalHandling, detail string) {
	c.rivals = appendNew(c.rivals, upgrade.Rival{Kind: kind, Subject: subject, Cluster: c.found.Ref.String(), Handling: handling, Detail: detail})
}

// operator is one pod of the Redpanda operator. Unlike its Deployment, a pod takes no further permission to read, and shows what runs now.
type operator struct {
	subject string
	tag     string
	flags   flags
}

func (o Objects) operatorsOver(namespace string) []operator {
	var operators []operator
	for i := range o.Pods {
		pod := &o.Pods[i]
		for _, container := range pod.Spec.Containers {
			name, tag := imageOf(container)
			// The operator's chart always passes this flag, whatever a mirror calls the image.
			fromChart := slices.ContainsFunc(container.Args, func(argument string) bool { return strings.HasPrefix(argument, "--configurator-base-image") })
			if Finished(pod) || !fromChart && (name != "redpanda-operator" || slices.Contains(container.Args, "sidecar")) {
				continue
			}
			found := operator{subject: "pod " + NameOf(pod), tag: tag, flags: flagsOf(container)}
			if scope := found.flags.last("namespace"); scope == "" || scope == namespace || strings.Contains(scope, "$(") {
				operators = append(operators, found)
			}
		}
	}
	return operators
}

// isAtLeast is false of a tag that is no version.
func (o operator) isAtLeast(first *version.Version) bool {
	own, err := version.ParseSemantic(o.tag)
	return err == nil && own.AtLeast(first)
}

// unbinds assumes the worse of a flag that it cannot read.
func (o operator) unbinds(pod *corev1.Pod) bool {
	after := o.flags.last("unbind-pvcs-after")
	if wait, err := time.ParseDuration(after); after == "" || err == nil && wait <= 0 {
		return false
	}
	owner := metav1.GetControllerOf(pod)
	selector, err := labels.Parse(o.flags.last("unbinder-label-selector"))
	return owner != nil && owner.Kind == "StatefulSet" && (err != nil || selector.Matches(labels.Set(pod.Labels)))
}
