package kinds_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
)

// brokerGroups is a third kind, of an imaginary operator whose BrokerGroup creates the pods broker-N on the PVCs
// datadir-broker-N. It has the methods that a plan calls. The embedded nil SuccessorScaler stands for those that make
// requests.
type brokerGroups struct{ workload.SuccessorScaler }

func (brokerGroups) Name() string { return "BrokerGroup" }

func (brokerGroups) IsStateful(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && owner.Kind == "BrokerGroup"
}

func (brokerGroups) LabelsOf(metav1.Object) inventory.OperatorLabels {
	return inventory.OperatorLabels{}
}
func (brokerGroups) Workloads(inventory.Objects) []inventory.Workload { return nil }

func (k brokerGroups) WorkloadOf(_ inventory.Objects, pod *corev1.Pod) inventory.Workload {
	if !k.IsStateful(pod) {
		return nil
	}
	return brokerGroup{}
}

func (brokerGroups) Check(_ observed.Snapshot, _ upgrade.Request, member model.Member, pod *corev1.Pod) []upgrade.Blocker {
	if pod.Labels["frozen"] == "" {
		return nil
	}
	return []upgrade.Blocker{{Reason: upgrade.ReasonRival, Subject: member.String(), Message: "its group is frozen", Fix: "Thaw the group."}}
}

func (brokerGroups) CountSurge(observed.Snapshot, *observed.DiscoveredCluster) int { return 0 }

func (brokerGroups) SurgeTemplate(move workload.Move) (inventory.Workload, *corev1.Pod) {
	return brokerGroup{}, move.Pod(plantest.Namespace, move.Member.Pod)
}

func (k brokerGroups) PlanSurge(_ workload.Move, surge *model.Surge) (inventory.Workload, []upgrade.Blocker) {
	surge.Pool, surge.PoolKind, surge.Pods = "main", k.Name(), []string{"broker-3"}
	return brokerGroup{}, nil
}

func (brokerGroups) PlanSuccessor(_ observed.Snapshot, _ observed.Cluster, member model.Member) (int32, string) {
	return member.ID + 10, "broker-3"
}

func (brokerGroups) CheckSuccessors(observed.Snapshot, model.Successors) ([]string, string, []upgrade.Blocker) {
	return []string{"broker-3"}, "The group gets new broker ids.", nil
}

type brokerGroup struct{}

func (brokerGroup) String() string                             { return "BrokerGroup streaming/main" }
func (brokerGroup) Namespace() string                          { return plantest.Namespace }
func (brokerGroup) WantedPods() []string                       { return nil }
func (brokerGroup) PVCNames(pod string) []string               { return []string{"datadir-" + pod} }
func (brokerGroup) NextPod(pod *corev1.Pod) *corev1.Pod        { return inventory.AsRecreated(pod) }
func (g brokerGroup) Annotations() (string, map[string]string) { return g.String(), nil }

func (brokerGroup) FillInMember(member *model.Member, pod *corev1.Pod) {
	member.Pool, member.PoolKind, member.Position = "main", "BrokerGroup", inventory.OrdinalOf(pod.Name)
}

// inBrokerGroup is three brokers of the imaginary operator, with the given kinds added to the list.
func inBrokerGroup(added ...inventory.WorkloadKind) *plantest.World {
	w := plantest.ThreeBrokers()
	w.Kinds, w.StatefulSets = slices.Concat(added, kinds.All), nil
	for pod := range w.AllPods {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "BrokerGroup", Name: "main", Controller: new(true)}}
	}
	return w
}

func TestAnOperatorWithoutAKindCanOnlyKeepDisks(t *testing.T) {
	plantest.Case{WantReason: upgrade.ReasonLayout, WantText: "BrokerGroup streaming/main add a broker or create a new PVC"}.Check(t, inBrokerGroup().Plan("old-0").Blockers)
}

func TestAThirdKindThatCannotScaleIsCheckedAndKeepsItsDisks(t *testing.T) {
	w := inBrokerGroup(struct{ workload.Kind }{brokerGroups{}})
	plantest.Case{WantReason: upgrade.ReasonLayout, WantText: "add a broker or create a new PVC"}.Check(t, w.Plan("old-0").Blockers)
	w.KeepDisks()
	require.Empty(t, w.Plan("old-0").Blockers)
	w.PodNamed("broker-0").Labels["frozen"] = "true"
	plantest.Case{WantReason: upgrade.ReasonRival, WantText: "its group is frozen"}.Check(t, w.Plan("old-0").Blockers)
}

func TestAThirdKindThatScalesGetsASurgeBroker(t *testing.T) {
	w := inBrokerGroup(struct{ workload.Scaler }{brokerGroups{}})
	require.Empty(t, w.Plan("old-0").Blockers)
	wave := w.NextWave("old-0")
	require.Equal(t, upgrade.FateMove, wave.Nodes[0].Members[0].DiskAction)
	require.Equal(t, []string{"broker-3"}, wave.Surges[0].Pods)

	// An activity finds the kind again from what the history has.
	var recorded model.Wave
	encoded, err := json.Marshal(wave)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &recorded))
	require.Equal(t, w.Kinds[0], workload.KindOf[workload.Scaler](w.Kinds, recorded.Surges[0].Workload()))
	require.Equal(t, w.Kinds[0], workload.KindOf[workload.Scaler](w.Kinds, recorded.Nodes[0].Members[0].Workload()))
}

func TestAThirdKindThatReplacesGetsASuccessor(t *testing.T) {
	w := inBrokerGroup(brokerGroups{})
	plan := w.Plan("old-0")
	require.Empty(t, plan.Blockers)
	require.Equal(t, upgrade.FateReplace, plan.Nodes[0].Broker.Fate)
	require.Contains(t, plan.Notes, "The group gets new broker ids.")
	require.Equal(t, []model.Successors{{Cluster: w.Cluster.Ref, Pool: "main", PoolKind: "BrokerGroup", NewIDs: map[int32]int32{10: 20}}}, w.NextWave("old-0").Successors)
}

func TestClassifyingAPodWithoutTheKindsPanics(t *testing.T) {
	w := plantest.StrimziWorld()
	w.Kinds = nil
	require.Panics(t, func() { drain.PlanFor(w.Snapshot, w.Node("old-0"), nil, model.Allowances{}) })
	require.Panics(t, func() { w.StatefulWorkloadOf(w.PodNamed("events-brokers-0")) })
	require.Panics(t, func() { kube.New(nil, nil, kube.ReachDirect, nil, nil) })
}

func TestEveryListedKindCanBeChecked(t *testing.T) {
	require.Len(t, inventory.OfType[workload.Kind](kinds.All), len(kinds.All))
}
