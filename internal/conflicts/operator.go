package conflicts

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// The Redpanda operator's controllers: in its own pod, and in the brokers' sidecars.

var (
	// firstToPause is the first operator whose unbinder reads PauseUnbinder.
	firstToPause = version.MustParseSemantic("26.2.1-beta.3")
	// firstToIgnoreHelmClusters is the first whose controller "decommission" keeps to the clusters that have a Redpanda resource.
	firstToIgnoreHelmClusters = version.MustParseSemantic("26.2.1")
)

// clusterConflicts is what other controllers mean for one cluster.
type clusterConflicts struct {
	affectedCluster
	controllers []upgrade.Rival
	pauses      []model.OperatorPause
	blockers    []upgrade.Blocker
	notes       []string
}

func findConflicts(s observed.Snapshot, request upgrade.Request, at affectedCluster) clusterConflicts {
	c := clusterConflicts{affectedCluster: at}
	c.checkReconcilers(s)
	c.checkSidecars(s)
	c.checkBalancers(request, s)
	c.noteCordoned()
	operators := operatorsOver(s.Objects, at.found.Ref.Namespace)
	for _, operator := range operators {
		c.checkOperator(operator)
	}
	if len(operators) == 0 && len(c.pauses) > 0 && OperatorOf(c.pauses[0]).Rival == upgrade.RivalRedpandaOperator {
		c.notes = append(c.notes, fmt.Sprintf("Decant finds no pod of the operator behind %s, and so cannot read its flags. Check that it runs no decommissioner, and no PVC unbinder older than v26.2.1.", c.pauses[0]))
	}
	return c
}

// checkReconcilers pauses even where nothing is scaled. A reconciler also restarts pods of an old
// revision, sets throttles back, and ends the maintenance of a broker that has been down for a while.
func (c *clusterConflicts) checkReconcilers(s observed.Snapshot) {
	for _, set := range observed.SetsOf(s.Objects, c.found) {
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
		c.name(OperatorOf(pause).Rival, pause.String(), upgrade.RivalHeldOff, "it is annotated "+annotations(pause)+" while the cluster is locked")
		if c.scaled {
			c.notes = append(c.notes, fmt.Sprintf("If a StatefulSet of %s retires or keeps a surge broker, the operator would undo that, so Decant then leaves it paused. Declare the new replicas, and then remove the annotations that the status names.", pause))
		}
	}
}

func (c *clusterConflicts) pauseOf(name string) *model.OperatorPause {
	if i := slices.IndexFunc(c.pauses, func(p model.OperatorPause) bool { return p.Name == name }); i >= 0 {
		return &c.pauses[i]
	}
	return nil
}

func (c *clusterConflicts) pausesUnbinderFor(pod *corev1.Pod) bool {
	pause := c.pauseOf(pod.Labels["app.kubernetes.io/instance"])
	return pause != nil && OperatorOf(*pause).Annotations[PauseUnbinder] != ""
}

// checkSidecars reads the templates too, since new pods are made from them.
func (c *clusterConflicts) checkSidecars(s observed.Snapshot) {
	var containers []corev1.Container
	for _, pod := range observed.PodsOf(s.Objects, c.found) {
		containers = append(containers, pod.Spec.Containers...)
	}
	for _, set := range observed.SetsOf(s.Objects, c.found) {
		containers = append(containers, set.Spec.Template.Spec.Containers...)
	}
	runs := func(flag string) bool {
		return slices.ContainsFunc(containers, func(container corev1.Container) bool { return inventory.FlagsOf(container).IsOn(flag) })
	}
	subject := "the sidecars of " + c.found.Ref.String()
	if runs("run-decommissioner") {
		c.checkDecommissioner(subject, "Set statefulset.sideCars.brokerDecommissioner.enabled to false, and let the pods restart.")
	}
	// A sidecar does not know the type Redpanda, and takes its failure to read the resource for "not paused".
	if runs("run-pvc-unbinder") {
		c.checkUnbinder(subject, "in a sidecar it heeds no pause", "Set statefulset.sideCars.pvcUnbinder.enabled to false, and let the pods restart.")
	}
}

func (c *clusterConflicts) checkOperator(o operator) {
	controllers := strings.Split(strings.Join(o.flags["additional-controllers"], ","), ",")
	legacy := slices.Contains(controllers, "legacy-decommission")
	current := slices.ContainsFunc(controllers, func(name string) bool { return name == "all" || name == "decommission" || name == "decommissionV2" })
	if c.found.Ref.System == "redpanda" && (legacy || current && (len(c.pauses) > 0 || !o.isAtLeast(firstToIgnoreHelmClusters))) {
		c.checkDecommissioner(o.subject, "Take the decommissioner, and all, out of the operator's --additional-controllers.")
	}

	// The unbinder takes on the pods of any StatefulSet, and looks for a pause on the resource that their label names.
	const fix = "Take --unbind-pvcs-after from the operator's flags, or leave these pods out with --unbinder-label-selector."
	pods := slices.DeleteFunc(slices.Clone(c.stranded), func(pod *corev1.Pod) bool { return !o.unbinds(pod) })
	switch {
	case len(pods) == 0:
	case slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !c.pausesUnbinderFor(pod) }):
		c.checkUnbinder(o.subject, "this cluster has no Redpanda resource on which to pause it", fix)
	case !o.isAtLeast(firstToPause):
		c.checkUnbinder(o.subject, fmt.Sprintf("it heeds a pause only from v26.2.1, and its image has the tag %q", o.tag), fix)
	default:
		c.name(upgrade.RivalPVCUnbinder, o.subject, upgrade.RivalHeldOff, "it heeds the pause on "+c.pauses[0].String())
	}
}

func (c *clusterConflicts) checkDecommissioner(subject, fix string) {
	if !c.scaled {
		c.name(upgrade.RivalDecommissioner, subject, upgrade.RivalHarmless, "it acts on a StatefulSet that is scaled down, and none is")
		return
	}
	c.block(upgrade.RivalDecommissioner, subject,
		"a decommissioner heeds no pause, and would delete the claims of a broker that is scaled away without waiting for Decant's proof",
		fix+" Or do without scaling: set surge to never and retire to false.")
}

func (c *clusterConflicts) checkUnbinder(subject, unpausable, fix string) {
	if len(c.stranded) == 0 {
		c.name(upgrade.RivalPVCUnbinder, subject, upgrade.RivalHarmless, "it acts on local claims, and the members to stop have none")
		return
	}
	c.block(upgrade.RivalPVCUnbinder, subject, "a PVC unbinder would delete the claims of a member that waits for its cordoned node, and "+unpausable, fix)
}

func (c *clusterConflicts) block(kind upgrade.RivalKind, subject, why, fix string) {
	c.name(kind, subject, upgrade.RivalBlocks, why)
	c.blockers = lists.AppendNew(c.blockers, upgrade.Blocker{Reason: upgrade.ReasonRival, Subject: c.found.Ref.String(), Message: "in " + subject + ", " + why, Fix: fix})
}

func (c *clusterConflicts) name(kind upgrade.RivalKind, subject string, handling upgrade.RivalHandling, detail string) {
	c.controllers = lists.AppendNew(c.controllers, upgrade.Rival{Kind: kind, Subject: subject, Cluster: c.found.Ref.String(), Handling: handling, Detail: detail})
}

// operator is one pod of the Redpanda operator. Unlike its Deployment, a pod takes no further permission to read, and shows what runs now.
type operator struct {
	subject string
	tag     string
	flags   inventory.Flags
}

func operatorsOver(o inventory.Objects, namespace string) []operator {
	var operators []operator
	for i := range o.Pods {
		pod := &o.Pods[i]
		for _, container := range pod.Spec.Containers {
			name, tag := inventory.ImageOf(container)
			// The operator's chart always passes this flag, whatever a mirror calls the image.
			fromChart := slices.ContainsFunc(container.Args, func(argument string) bool { return strings.HasPrefix(argument, "--configurator-base-image") })
			if inventory.PodFinished(pod) || !fromChart && (name != "redpanda-operator" || slices.Contains(container.Args, "sidecar")) {
				continue
			}
			found := operator{subject: "pod " + inventory.NameOf(pod), tag: tag, flags: inventory.FlagsOf(container)}
			if scope := found.flags.Last("namespace"); scope == "" || scope == namespace || strings.Contains(scope, "$(") {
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
	after := o.flags.Last("unbind-pvcs-after")
	if wait, err := time.ParseDuration(after); after == "" || err == nil && wait <= 0 {
		return false
	}
	owner := metav1.GetControllerOf(pod)
	selector, err := labels.Parse(o.flags.Last("unbinder-label-selector"))
	return owner != nil && owner.Kind == "StatefulSet" && (err != nil || selector.Matches(labels.Set(pod.Labels)))
}
