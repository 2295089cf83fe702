// Package redpandaoperator describes how to pause the Redpanda operator. It also detects two of the operator's
// controllers that can delete PVCs in spite of a pause: the decommissioner and the PVC unbinder. Both can run in the
// operator's own pod or in the brokers' sidecars.
package redpandaoperator

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/internal/conflicts/controller"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// The annotations on a resource that pause its operator.
const (
	managedAnnotation       = "cluster.redpanda.com/managed"
	pauseUnbinderAnnotation = "operator.redpanda.com/pause-pvc-unbinder"
)

// Operators says how to pause the operator for each of its two kinds of custom resource, `Redpanda` and `Cluster`.
var Operators = []controller.Operator{{
	ReportedAs: upgrade.RivalRedpandaOperator, Group: "cluster.redpanda.com", Kind: "Redpanda", Resource: "redpandas",
	AdjustReasonsToStayPaused: setUnbinderPauseReason,
	Annotations:               map[string]string{managedAnnotation: "false", pauseUnbinderAnnotation: "true"}, Finalizer: "operator.redpanda.com/finalizer",
}, {
	ReportedAs: upgrade.RivalRedpandaOperator, Group: "redpanda.vectorized.io", Kind: "Cluster", Resource: "clusters",
	AdjustReasonsToStayPaused: setUnbinderPauseReason,
	// Both "managed" annotations are set, because some of the operator's controllers read one, and some read the other.
	Annotations: map[string]string{managedAnnotation: "false", "redpanda.vectorized.io/managed": "false", pauseUnbinderAnnotation: "true"},
}}

// setUnbinderPauseReason decides, at the end of an upgrade, whether the PVC unbinder must stay paused. It must if a pod
// with a bound PVC is unscheduled. reasons maps each pause annotation to why it must stay. The caller may have kept
// every annotation because a StatefulSet was resized, which does not matter to the unbinder.
func setUnbinderPauseReason(o inventory.Objects, pause model.OperatorPause, reasons map[string]string) {
	delete(reasons, pauseUnbinderAnnotation)
	for pod := range o.AllPods {
		set := o.StatefulSetOf(pod)
		if set == nil || pod.Namespace != pause.Cluster.Namespace || pod.Spec.NodeName != "" {
			continue
		}
		if _, owned := pause.Replicas[set.Name]; owned && len(o.VolumeUIDs(pod)) > 0 {
			reasons[pauseUnbinderAnnotation] = fmt.Sprintf("pod %s cannot be scheduled to its disk, and the PVC unbinder would delete its PVCs. "+
				"First get the pod running", pod.Name)
		}
	}
}

var (
	// firstWithUnbinderPause is the first operator version whose unbinder reads pauseUnbinderAnnotation.
	firstWithUnbinderPause = version.MustParseSemantic("26.2.1-beta.3")
	// firstToIgnoreHelmClusters is the first operator version whose "decommission" controller ignores a cluster that
	// has no `Redpanda` resource, such as a cluster that was installed with Helm alone.
	firstToIgnoreHelmClusters = version.MustParseSemantic("26.2.1")
)

// pausesUnbinderFor reports whether Decant pauses the unbinder on the resource that the pod belongs to.
func pausesUnbinderFor(r *controller.Review, pod *corev1.Pod) bool {
	pause := r.PauseOf(pod.Labels["app.kubernetes.io/instance"])
	return pause != nil && controller.OperatorOf(Operators, *pause).Annotations[pauseUnbinderAnnotation] != ""
}

// ReviewSidecars finds conflicting controllers in the brokers' sidecars, and adds them and their blockers to r.
// It reads the
// pod templates as well as the pods, because new pods are created from the templates.
func ReviewSidecars(r *controller.Review) {
	var containers []corev1.Container
	for _, pod := range observed.PodsOf(r.Snapshot.Objects, r.Cluster) {
		containers = append(containers, pod.Spec.Containers...)
	}
	for _, set := range observed.StatefulSetsOf(r.Snapshot.Objects, r.Cluster) {
		containers = append(containers, set.Spec.Template.Spec.Containers...)
	}
	runs := func(flag string) bool {
		return slices.ContainsFunc(containers, func(container corev1.Container) bool { return flagsOf(container).isOn(flag) })
	}
	subject := "the sidecars of " + r.Cluster.Ref.String()
	if runs("run-decommissioner") {
		reviewDecommissioner(r, subject, "Set statefulset.sideCars.brokerDecommissioner.enabled to false, and let the pods restart.")
	}
	// A sidecar's Kubernetes client has not registered the kind `Redpanda`, so the sidecar fails to read the pause
	// annotation. It treats that failure as "not paused".
	if runs("run-pvc-unbinder") {
		reviewUnbinder(r, subject, "in a sidecar it cannot be paused",
			"Set statefulset.sideCars.pvcUnbinder.enabled to false, and let the pods restart.")
	}
}

// ReviewOperatorPods finds conflicting controllers in the operator's own pods, and adds them and their blockers to r.
func ReviewOperatorPods(r *controller.Review) {
	operators := operatorPodsWatching(r.Snapshot.Objects, r.Cluster.Ref.Namespace)
	for _, operator := range operators {
		reviewOperatorPod(r, operator)
	}
	if len(operators) == 0 && len(r.Pauses) > 0 && controller.OperatorOf(Operators, r.Pauses[0]).Kind != "" {
		r.Notes = append(r.Notes, fmt.Sprintf("Decant found no pod of the operator that manages %s, and so cannot read its flags. "+
			"Check that the operator runs no decommissioner, and no PVC unbinder older than v26.2.1.", r.Pauses[0]))
	}
}

func reviewOperatorPod(r *controller.Review, operator operatorPod) {
	controllers := sets.New(strings.Split(strings.Join(operator.flags["additional-controllers"], ","), ",")...)
	runsLegacyDecommissioner := controllers.Has("legacy-decommission")
	runsCurrentDecommissioner := controllers.HasAny("all", "decommission", "decommissionV2")
	if r.Cluster.Ref.System == "redpanda" &&
		(runsLegacyDecommissioner || runsCurrentDecommissioner && (len(r.Pauses) > 0 || !operator.isAtLeast(firstToIgnoreHelmClusters))) {
		reviewDecommissioner(r, operator.subject,
			"Remove the decommission controller, and the value \"all\", from the operator's --additional-controllers.")
	}

	// The unbinder acts on the pods of any StatefulSet. It reads the pause annotation from the resource that is named
	// in the pod's label app.kubernetes.io/instance.
	const fix = "Remove --unbind-pvcs-after from the operator's flags, or exclude this cluster's pods with --unbinder-label-selector."
	pods := lists.Filter(r.PodsThatWillBePending, operator.mayUnbind)
	switch {
	case len(pods) == 0:
	case slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !pausesUnbinderFor(r, pod) }):
		reviewUnbinder(r, operator.subject, "this cluster has no Redpanda resource on which to pause it", fix)
	case !operator.isAtLeast(firstWithUnbinderPause):
		reviewUnbinder(r, operator.subject, fmt.Sprintf("it can be paused only from v26.2.1 on, but its image has the tag %q", operator.tag), fix)
	default:
		r.Report(upgrade.RivalPVCUnbinder, operator.subject, upgrade.RivalHeldOff, "it obeys the pause on "+r.Pauses[0].String())
	}
}

func reviewDecommissioner(r *controller.Review, subject, fix string) {
	if !r.WillBeScaled {
		r.Report(upgrade.RivalDecommissioner, subject, upgrade.RivalHarmless, "it acts only when a StatefulSet is scaled down, and this upgrade scales none")
		return
	}
	r.Block(upgrade.RivalDecommissioner, subject,
		"a decommissioner cannot be paused, and would delete the PVCs of a removed broker before Decant has proven the broker empty",
		fix+" Or avoid scaling: set surge to never and retire to false.")
}

func reviewUnbinder(r *controller.Review, subject, whyNotPausable, fix string) {
	if len(r.PodsThatWillBePending) == 0 {
		r.Report(upgrade.RivalPVCUnbinder, subject, upgrade.RivalHarmless, "it acts only on local PVCs, and the members to stop have none")
		return
	}
	r.Block(upgrade.RivalPVCUnbinder, subject,
		"a PVC unbinder would delete the PVCs of a member that waits for its cordoned node, and "+whyNotPausable, fix)
}

// operatorPod is one pod of the Redpanda operator. Decant reads pods rather than the Deployment, because pods need no
// extra permission and show what is running now.
type operatorPod struct {
	subject string
	tag     string
	flags   flagValues
}

func operatorPodsWatching(o inventory.Objects, namespace string) []operatorPod {
	var operators []operatorPod
	for pod := range o.AllPods {
		for _, container := range pod.Spec.Containers {
			name, tag := inventory.ImageOf(container)
			// The operator's chart always passes this flag, so the flag identifies the operator even if a mirror has
			// renamed its image.
			fromChart := slices.ContainsFunc(container.Args, func(argument string) bool { return strings.HasPrefix(argument, "--configurator-base-image") })
			if inventory.PodFinished(pod) || !fromChart && (name != "redpanda-operator" || slices.Contains(container.Args, "sidecar")) {
				continue
			}
			found := operatorPod{subject: "pod " + inventory.NameOf(pod), tag: tag, flags: flagsOf(container)}
			if watched := found.flags.last("namespace"); watched == "" || watched == namespace || strings.Contains(watched, "$(") {
				operators = append(operators, found)
			}
		}
	}
	return operators
}

// isAtLeast reports whether the image has at least the given version. It is false if the tag is not a version.
func (p operatorPod) isAtLeast(minimum *version.Version) bool {
	own, err := version.ParseSemantic(p.tag)
	return err == nil && own.AtLeast(minimum)
}

// mayUnbind reports whether this operator's unbinder could act on the pod. It reports true if a flag cannot be parsed.
func (p operatorPod) mayUnbind(pod *corev1.Pod) bool {
	after := p.flags.last("unbind-pvcs-after")
	if wait, err := time.ParseDuration(after); after == "" || err == nil && wait <= 0 {
		return false
	}
	selector, err := labels.Parse(p.flags.last("unbinder-label-selector"))
	return inventory.HasControllerKind(pod, "StatefulSet") && (err != nil || selector.Matches(labels.Set(pod.Labels)))
}

// flagValues maps the name of each of a container's --flags to its values. A flag without a value has the value "".
type flagValues map[string][]string

// flagsOf parses a container's command and arguments. It accepts both --name=value and --name value.
func flagsOf(container corev1.Container) flagValues {
	flags, args := flagValues{}, slices.Concat(container.Command, container.Args)
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		if !isFlag {
			continue
		}
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		flags[name] = append(flags[name], value)
	}
	return flags
}

// last returns the last value of a flag, or "".
func (f flagValues) last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// isOn reports whether a boolean flag is given and is not "false".
func (f flagValues) isOn(name string) bool { return len(f[name]) > 0 && f.last(name) != "false" }
