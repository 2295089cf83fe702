package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

// setPodOwner makes an operator's resource, and not a StatefulSet, the owner of the brokers' pods.
func setPodOwner(w *plantest.World, apiVersion, kind string) {
	w.StatefulSets = nil
	for i := range w.Pods {
		w.Pods[i].OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "bus", Controller: new(true)}}
	}
}

// generateName renames a broker's pod as the API server would name it for Koperator.
func generateName(w *plantest.World, i int, stem, suffix string) {
	old, name := w.Cluster.Pods[i], stem+suffix
	pod := w.PodNamed(old)
	pod.Name, pod.GenerateName = name, stem
	w.Cluster.Pods[i], w.Cluster.State.Brokers[i].Pod, w.Cluster.Identities[name] = name, name, w.Cluster.Identities[old]
}

func TestAnOwnerThatDecantCannotScale(t *testing.T) {
	kubeBlocks := func(more func(*plantest.World)) func(*plantest.World) {
		return func(w *plantest.World) {
			setPodOwner(w, "workloads.kubeblocks.io/v1", "InstanceSet")
			more(w)
		}
	}
	plantest.CheckPlans(t, map[string]plantest.Case{
		"keep":           {Arrange: kubeBlocks((*plantest.World).KeepDisks)},
		"a network disk": {Arrange: kubeBlocks(func(w *plantest.World) { w.SetFirstPersistentVolume(plantest.NetworkVolume()) })},
		"move":           {Arrange: kubeBlocks(func(*plantest.World) {}), WantReason: upgrade.ReasonLayout, WantText: "cannot make InstanceSet streaming/bus add a broker"},
		"rebuild":        {Arrange: kubeBlocks(func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }), WantReason: upgrade.ReasonLayout, WantText: "create a new PVC"},
		"pod names that differ only in their random suffix": {Arrange: kubeBlocks(func(w *plantest.World) {
			w.KeepDisks()
			generateName(w, 0, "bus-", "aaaaa")
			generateName(w, 1, "bus-", "bbbbb")
		}), WantReason: upgrade.ReasonLayout, WantText: "random suffix"},
	})
}

func TestAMemberIsFollowedToItsNextGeneratedName(t *testing.T) {
	w := plantest.ThreeBrokers()
	setPodOwner(w, "kafka.banzaicloud.io/v1beta1", "KafkaCluster")
	w.KeepDisks()
	generateName(w, 0, "bus-1-", "aaaaa")
	generateName(w, 1, "bus-10-", "aaaaa")
	decision := plan.Decide(w.Request, []string{"old-0"}, w.Snapshot)
	require.Empty(t, decision.Plan.Blockers)
	member := w.DecideFirstNode().Members[0]

	generateName(w, 0, "bus-1-", "bbbbb")
	pod := w.PodNamed("bus-1-bbbbb")
	pod.Spec.NodeName, pod.Status.Conditions = "", nil
	assert.Equal(t, pod.Name, w.WithCurrentPodName(member).Pod)
	require.Len(t, decision.NodeLocalPods, 1)
	assert.True(t, decision.NodeLocalPods[0].IsPod(pod.Name))
	assert.False(t, decision.NodeLocalPods[0].IsPod("bus-10-aaaaa"))
	assert.Empty(t, plantest.MachineBlockers(w.Snapshot, w.Node("old-0"), model.AllowancesOf(w.Request, w.MachineAction), []model.Member{member}))
	w.Cluster.ExpectDown([]model.WaveMember{member.AsWaveMember()})
	assert.Empty(t, health.PodProblems(w.Snapshot, w.Cluster))
}
