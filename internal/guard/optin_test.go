package guard

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

const evening, morning = "2030-01-31T18:00:00Z", "2030-01-31T06:00:00Z"

func onDrainAnnotations(mode string, until ...string) map[string]string {
	annotations := map[string]string{onDrainAnnotation: mode}
	for _, text := range until {
		annotations[onDrainUntilAnnotation] = text
	}
	return annotations
}

func TestOptInOfANode(t *testing.T) {
	removal := inventory.ExternalCordon{RemovalTaint: "karpenter.sh/disrupted"}
	for name, c := range map[string]struct {
		own, otherCluster map[string]string
		sharesNode        bool
		cordon            inventory.ExternalCordon
		disk              upgrade.Disk
		ignored, invalid  string
	}{
		"no annotation":             {},
		"keep":                      {own: onDrainAnnotations("keep"), disk: upgrade.DiskKeep},
		"move with an expiry":       {own: onDrainAnnotations("move", evening), disk: upgrade.DiskMove},
		"move with a removal taint": {own: onDrainAnnotations("move"), cordon: removal, disk: upgrade.DiskMove},
		"move without an expiry or a removal taint":                      {own: onDrainAnnotations("move"), ignored: "needs decant/on-drain-until"},
		"move that has expired":                                          {own: onDrainAnnotations("move", morning), ignored: "expired at " + morning},
		"an expiry overrides a removal taint":                            {own: onDrainAnnotations("move", morning), cordon: removal, ignored: "expired"},
		"keep that has expired":                                          {own: onDrainAnnotations("keep", morning), ignored: "expired"},
		"an expiry alone":                                                {own: map[string]string{onDrainUntilAnnotation: evening}},
		"a misspelt mode":                                                {own: onDrainAnnotations("Move", evening), invalid: `"Move"`},
		"an unreadable expiry":                                           {own: onDrainAnnotations("move", "tomorrow"), invalid: `"tomorrow"`},
		"keep on a machine that is being removed":                        {own: onDrainAnnotations("keep"), cordon: removal, invalid: "being removed with its disks"},
		"another cluster's keep covers this one too":                     {sharesNode: true, otherCluster: onDrainAnnotations("keep"), disk: upgrade.DiskKeep},
		"another cluster's move is refused if this one has not opted in": {sharesNode: true, otherCluster: onDrainAnnotations("move", evening), invalid: "delete a disk of streaming/broker"},
		"both move":                           {sharesNode: true, own: onDrainAnnotations("move", evening), otherCluster: onDrainAnnotations("move", evening), disk: upgrade.DiskMove},
		"one moves, and the other would keep": {sharesNode: true, own: onDrainAnnotations("move", evening), otherCluster: onDrainAnnotations("keep"), invalid: "differ"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			if c.sharesNode {
				w.AddCluster("other", "old", "", "", "")
				w.StatefulSets[1].Annotations = c.otherCluster
			}
			w.FirstStatefulSet().Annotations = c.own
			got := nodeOptIn(w.Snapshot, w.PodNamed("broker-0"), w.Node("old-0"), c.cordon, plantest.Noon)
			assert.Equal(t, c.disk, got.disk)
			assert.Equal(t, c.ignored == "", got.ignoredBecause == "", got.ignoredBecause)
			assert.Contains(t, got.ignoredBecause, c.ignored)
			assert.Equal(t, c.invalid == "", got.invalidBecause == "", got.invalidBecause)
			assert.Contains(t, got.invalidBecause, c.invalid)
		})
	}
}

func TestOptInCoversVotersButNotOtherStatefulPods(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.FirstStatefulSet().Annotations = onDrainAnnotations("keep")
	w.AddPod("controller-0", "old-0", "StatefulSet")
	w.AddPod("postgres-0", "old-0", "StatefulSet")
	w.Cluster.State.Voters = []model.Voter{{Pod: "controller-0"}}
	assert.Equal(t, optIn{disk: upgrade.DiskKeep}, nodeOptIn(w.Snapshot, w.PodNamed("controller-0"), w.Node("old-0"), inventory.ExternalCordon{}, plantest.Noon))
	assert.Equal(t, optIn{}, nodeOptIn(w.Snapshot, w.PodNamed("postgres-0"), w.Node("old-0"), inventory.ExternalCordon{}, plantest.Noon))
}

func TestGKEsMaintenanceTaintDoesNotProveThatTheMachineIsBeingRemoved(t *testing.T) {
	taints := []corev1.Taint{{Key: "cloud.google.com/impending-node-termination", Effect: corev1.TaintEffectNoSchedule}}
	cordon := inventory.ExternalCordonOf(&corev1.Node{Spec: corev1.NodeSpec{Taints: taints}}, false)
	assert.True(t, cordon.SuggestsDrainOf(&corev1.Pod{}))
	assert.Empty(t, parseOptIn("broker", map[string]string{onDrainAnnotation: "move"}, cordon, plantest.Noon).disk)
	assert.Equal(t, upgrade.DiskKeep, parseOptIn("broker", map[string]string{onDrainAnnotation: "keep"}, cordon, plantest.Noon).disk)
}
