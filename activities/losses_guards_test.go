package activities

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

// witness is a provider that can be asked about a machine that somebody else has removed.
type witness struct{ provider.Provider }

func (w witness) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	return w.State(ctx, machine)
}

// addDatabase starts StatefulSet db, with a local PVC on plain-0, and takes that node.
func (s *scene) addDatabase(namespace string) {
	s.call.NamesLosses = true
	s.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: namespace, Name: "db", Replicas: 1, Nodes: []string{"plain-0"}}})
	s.elapse(10 * time.Second)
	s.take("plain-0")
}

func (s *scene) lossInspection() LossInspection {
	return LossInspection{Provider: "cloud", DrainTarget: DrainTarget{Machine: s.machine, Allow: model.Allowances{LocalData: true}}}
}

// drainDatabase pins the database's PVC and evicts its pod.
func (s *scene) drainDatabase() LostPVCs {
	s.addDatabase("shop")
	pinned, err := s.RecordLosses(s.ctx, s.call, s.lossInspection())
	require.NoError(s.t, err)
	s.kube.DeletePod("shop", "db-0")
	s.elapse(time.Minute)
	return LostPVCs{Provider: "cloud", Machine: s.machine, PVCs: pinned.Value.PVCs, Removed: true}
}

func (s *scene) destroy() {
	s.kube.Destroy(s.machine.Node)
	s.kube.DeleteNode(s.machine.Node)
}

func TestALostPVCIsDeletedOnlyOnceItsMachineIsProvenGone(t *testing.T) {
	var in LostPVCs
	step := func(s *scene) string { return perform(s, s.DeleteLostPVCs, in) }
	// Each obstacle takes the place of the machine's end.
	ends := func(end func(*scene)) func(*scene) string {
		return func(s *scene) string {
			if s.member.Pod == "" {
				end(s)
			}
			return step(s)
		}
	}
	instead := func(why string, change func(*scene)) obstacle {
		return obstacle{why, func(s *scene) {
			s.member.Pod = "obstructed"
			change(s)
		}}
	}
	forgotten := func(s *scene) { s.kube.Isolate("plain-0", true); s.kube.DeleteNode("plain-0") }
	off := func(s *scene) { s.powerOff("plain-0"); s.kube.DeleteNode("plain-0") }
	external := func(s *scene) {
		in = s.drainDatabase()
		in.Provider, in.Removed, s.Providers["cloud"] = upgrade.ProviderExternal, false, witness{s.Providers["cloud"]}
	}
	effects := []any{kubernetes.PVCDeleted, proven}

	t.Run("Decant removed it", trial{system: brokers.Kafka, prepare: func(s *scene) { in = s.drainDatabase() }, step: ends((*scene).destroy), effects: effects, obstacle: map[string]obstacle{
		"only its Node is gone":      instead("says that the machine is running", forgotten),
		"it is only off":             instead("says that the machine is off", off),
		"the provider is silent":     {"connection refused", func(s *scene) { s.silent = wire.Provider }},
		"Kubernetes is silent":       {"connection refused", func(s *scene) { s.silent = wire.Kubernetes }},
		"the PVC is a later one":     {`"done":true`, func(*scene) { in.PVCs[0].UID = "earlier" }},
		"its node is still in place": instead(`{"done":true}`, func(*scene) {}),
	}}.run)

	t.Run("somebody else removed it", trial{system: brokers.Kafka, prepare: external, step: ends((*scene).destroy), effects: effects, obstacle: map[string]obstacle{
		"no provider can tell":   {"no provider knows the machine", func(s *scene) { s.Providers["cloud"] = s.Providers["cloud"].(witness).Provider }},
		"the provider is silent": {"cannot be asked", func(s *scene) { s.silent = wire.Provider }},
		"only its Node is gone":  instead("kubectl -n shop delete pvc datadir-db-0", forgotten),
		"it is only off":         instead("says that the machine is off", off),
		"it is rebooting":        instead("is not proven gone", func(s *scene) { s.isolate("plain-0") }),
	}}.run)

	declared := func(s *scene) {
		in = s.drainDatabase()
		in.Provider, in.Removed, in.Dead = upgrade.ProviderExternal, false, true
		s.askForRebuild(true)
	}
	t.Run("a person declared it dead", trial{system: brokers.Kafka, prepare: declared, step: ends(off), effects: effects, obstacle: map[string]obstacle{
		"nobody did": {"is not proven gone", func(s *scene) { s.askForRebuild(false) }},
		"only a provider says that it is off": {"is not proven gone", func(s *scene) {
			s.askForRebuild(false)
			s.Providers["cloud"] = witness{s.Providers["cloud"]}
		}},
		"it has come back since":    {"is not proven gone", func(*scene) { in.Dead = false }},
		"its Node may yet be Ready": instead("is not proven gone", func(s *scene) { s.powerOff("plain-0") }),
	}}.run)
}

func TestTheDatabaseRunsAgainAndASecondDeletionChangesNothing(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		s.kube.SkipsPVCRecreation = true // so that only a new pod gets a new PVC
		in := s.drainDatabase()
		s.destroy()
		s.lively = true
		assert.Contains(s.t, perform(s, s.DeleteLostPVCs, in), `"deleted":[{"namespace":"shop","name":"datadir-db-0"`)
		s.until(func() bool {
			pod := s.kube.Pod("shop", "db-0")
			return pod != nil && kubernetes.PodReady(pod)
		})
		perform(s, s.DeleteLostPVCs, in)
		assert.Equal(s.t, []any{passed}, s.effects)
	})
}

func TestALossIsPinnedOnlyOnceNoMemberCanBeAmongIt(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		s.addDatabase(streaming)
		assert.Contains(s.t, perform(s, s.RecordLosses, s.lossInspection()), `"name":"datadir-db-0"`)
		s.silent = wire.Brokers
		assert.Contains(s.t, perform(s, s.RecordLosses, s.lossInspection()), `"unreachable"`, "only the cluster can say that it is no voter")
		s.silent = ""
		s.take("old-0")
		assert.Contains(s.t, perform(s, s.RecordLosses, s.lossInspection()), "where the plan did not expect it")
	})
}

func TestOnlyANewRunDrainsScratchSpace(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		plainNode(s)
		s.addPod(kubernetes.Workload{Name: "addon", Adjust: func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}}}
		}})
		assert.Contains(s.t, perform(s, s.Drain, s.departure()), `"local-data"`)
		assert.Empty(s.t, s.effects)
		s.call.NamesLosses = true
		perform(s, s.Drain, s.departure())
		assert.Contains(s.t, s.effects, kubernetes.PodEvicted)
	})
}

func TestAPlanThatCannotNameEveryLossIsRefused(t *testing.T) {
	var decision model.Decision
	data := upgrade.WorkloadData{Workload: "search/elasticsearch", Kind: "StatefulSet"}
	for i := range 5000 {
		name := fmt.Sprintf("ip-10-0-%d.eu-central-1.compute.internal", i)
		decision.WithoutBrokers = append(decision.WithoutBrokers, model.PoolNode{Name: name})
		decision.Plan.Nodes = append(decision.Plan.Nodes, upgrade.NodePlan{Name: name, Steps: []upgrade.Step{
			upgrade.StepInspect, upgrade.StepAddMachine, upgrade.StepCordon, upgrade.StepDrain, upgrade.StepUpgradeMachine,
		}})
		data.Volumes = append(data.Volumes, upgrade.LostVolume{Type: upgrade.VolumePVC, Name: fmt.Sprint("data-elasticsearch-", i), Nodes: []string{name}, Allowed: true, Deleted: true})
	}
	decision.Plan.Waves = []upgrade.Wave{{Nodes: model.NamesOf(decision.WithoutBrokers)}}
	decision.Plan.Losses = []upgrade.WorkloadData{{Volumes: data.Volumes[:2500]}}
	request := upgrade.Request{Provider: "cloud"}
	require.NoError(t, checkDecision(request, decision))
	decision.Plan.Losses = []upgrade.WorkloadData{data, data}
	require.ErrorContains(t, checkDecision(request, decision), "upgrade fewer nodes at a time")
}
