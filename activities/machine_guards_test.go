package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

func (s *scene) departure() DrainTarget {
	return DrainTarget{Machine: s.machine, Clusters: []model.ClusterRef{s.cluster}}
}

func (s *scene) order() MachineOperation {
	return MachineOperation{Provider: "cloud", Key: "key", DrainTarget: s.departure()}
}

// addPod starts a plain pod on the node in work, cordoned or not.
func (s *scene) addPod(workload kubernetes.Workload) {
	workload.Namespace, workload.Replicas, workload.Nodes = "shop", 1, []string{s.machine.Node}
	s.kube.AddWorkload(workload)
	s.elapse(10 * time.Second)
}

func plainNode(s *scene) { s.take("plain-0") }

func webPod(s *scene) { s.addPod(kubernetes.Workload{Name: "web"}) }

func runDrain(s *scene) string { return perform(s, s.Drain, s.departure()) }

func TestADrainEvictsNothingFromANodeThatIsNotAsPlanned(t *testing.T) {
	prepare := func(s *scene) {
		plainNode(s)
		webPod(s)
	}
	trial{system: brokers.Kafka, prepare: prepare, step: runDrain, effects: []any{kubernetes.PodEvicted}, obstacle: map[string]obstacle{
		"it is uncordoned":      uncordoned,
		"it is a replacement":   {`{"done":true}`, func(s *scene) { s.machine.UID = "earlier" }},
		"the upgrade is paused": paused,
		"it is down":            {`"node-down"`, func(s *scene) { s.powerOff("plain-0") }},
		"it hosts a broker": {"where the plan did not expect it", func(s *scene) {
			s.take("old-0")
			s.addPod(kubernetes.Workload{Name: "cart"})
		}},
		"a pod would lose its data": {"shop/cache", func(s *scene) {
			s.addPod(kubernetes.Workload{Name: "cache", Adjust: func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}}}
			}})
		}},
	}}.run(t)
}

func TestADrainForcesOnlyEvictedPodsAndOnlyOffADeadMachine(t *testing.T) {
	dies := func(s *scene) {
		s.powerOff("plain-0")
		s.elapse(5 * time.Second) // for the budgets to be counted again
		s.askForRebuild(false)
	}
	step := func(s *scene) string {
		if kubernetes.NodeReady(s.kube.Node("plain-0")) {
			webPod(s)
			dies(s)
		}
		return runDrain(s)
	}
	trial{system: brokers.Kafka, prepare: plainNode, step: step, effects: []any{kubernetes.PodForced}, obstacle: map[string]obstacle{
		"the machine is only cut off": {"does not prove", func(s *scene) {
			webPod(s)
			s.isolate("plain-0")
			s.askForRebuild(false)
		}},
		"a budget refuses the eviction": {"eviction is refused", func(s *scene) {
			s.addPod(kubernetes.Workload{Name: "web", MaxUnavailable: new(int32(0))})
			dies(s)
		}},
	}}.run(t)
}

func TestAMachineIsGivenUpOnlyWithNothingOfValueOnIt(t *testing.T) {
	obstacles := map[string]obstacle{
		"it has a broker's disk": {"this broker, or its disk", func(s *scene) {
			s.pin("broker-0", upgrade.FateMove)
			s.recreate()
		}},
		"a pod has arrived":         {"after the drain", webPod},
		"it is uncordoned":          uncordoned,
		"the upgrade is paused":     paused,
		"the upgrade has let it go": {"no longer holds", func(s *scene) { s.kube.Annotate("plain-0", "decant/upgrade", "") }},
		"several brokers' nodes are down": {"several brokers would be down", func(s *scene) {
			s.cutKubelet("old-1")
			s.cutKubelet("old-2")
		}},
	}
	offer := func(s *scene) string { return perform(s, s.OfferMachine, s.departure()) }
	t.Run("to somebody else", trial{system: brokers.Kafka, prepare: plainNode, step: offer, effects: []any{proven}, obstacle: obstacles}.run)

	obstacles["it is uncordoned after the proof"] = obstacle{"somebody uncordoned", func(s *scene) { s.cue, s.meanwhile = "patch node", s.uncordon }}
	obstacles["another machine has its name"] = obstacle{`{"done":true}`, func(s *scene) { s.machine.ProviderID = "earlier" }}
	t.Run("to a provider", trial{system: brokers.Kafka, prepare: plainNode, step: giveUp, effects: []any{cloud.Remove, proven}, obstacle: obstacles}.run)
}

func giveUp(s *scene) string { return perform(s, s.RemoveOrRebootMachine, s.order()) }

func TestAMachineIsRebootedOnce(t *testing.T) {
	prepare := func(s *scene) {
		plainNode(s)
		s.cloud.Reboots = true
		_, err := s.Kube.MarkRemovalRequested(s.ctx, s.call.Owner, s.machine)
		require.NoError(s.t, err)
	}
	trial{system: brokers.Kafka, prepare: prepare, step: giveUp, effects: []any{cloud.Reboot}, obstacle: map[string]obstacle{
		"it has rebooted since it was given up": {`"done":true`, func(s *scene) {
			s.kube.Reboot("plain-0", kubernetes.RebootOptions{Duration: time.Second})
			s.elapse(time.Minute)
		}},
	}}.run(t)
}

func TestARefusalTakesAMachineBackOnlyIfNoEarlierOrderMayStand(t *testing.T) {
	for earlier, want := range map[bool]kube.Stage{false: kube.StageStopping, true: kube.StageRemovalRequested} {
		play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
			if plainNode(s); earlier {
				s.silent = wire.Provider
				giveUp(s)
			}
			s.silent, s.cloud.Refusal = "", "over quota"
			assert.Contains(s.t, giveUp(s), "over quota")
			assert.Equal(s.t, want, s.call.Owner.StageOf(s.kube.Node("plain-0")))
		})
	}
}

func TestANodeIsDeletedOnlyOnceItsProviderSaysThatTheMachineIsGone(t *testing.T) {
	prepare := func(s *scene) {
		plainNode(s)
		s.kube.Destroy("plain-0")
	}
	step := func(s *scene) string { return perform(s, s.AwaitRemoval, s.order()) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{kubernetes.NodeDeleted, passed}, obstacle: map[string]obstacle{
		"the provider is silent": {"connection refused", func(s *scene) { s.silent = wire.Provider }},
		"the machine is only off": {"it is off", func(s *scene) {
			s.take("old-3")
			s.powerOff("old-3")
		}},
	}}.run(t)
}

func TestASpareIsTakenOnlyIfNothingHasSettledOnIt(t *testing.T) {
	prepare := func(s *scene) { s.machine.Node = "plain-0" }
	step := func(s *scene) string { return perform(s, s.ChooseSurplusMachine, []string{s.machine.Node}) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{kubernetes.NodeChanged}, obstacle: map[string]obstacle{
		"it hosts a broker":   {"it hosts streaming/broker-3", func(s *scene) { s.machine.Node = "old-3" }},
		"a rival holds it":    {`"keep":"it is held`, func(s *scene) { s.kube.Annotate("plain-0", "decant/upgrade", "theirs") }},
		"the attempt is late": superseded,
	}}.run(t)
}

func TestAHeldMachineIsReleasedOnlyOnceAnotherUpgradeHasEmptiedIt(t *testing.T) {
	step := func(s *scene) string {
		s.call.Owner = Owner{Upgrade: "keeper", Run: "run-2"}
		return perform(s, s.ReleaseIfEmptied, HookedMachine{DrainTarget: s.departure()})
	}
	const waits = "another upgrade to empty"
	trial{system: brokers.Kafka, prepare: plainNode, step: step, effects: []any{passed}, obstacle: map[string]obstacle{
		"it hosts a broker":                {waits, func(s *scene) { s.take("old-0") }},
		"it is uncordoned":                 {waits, (*scene).uncordon},
		"it is a replacement":              {waits, func(s *scene) { s.machine.UID = "earlier" }},
		"its turn has not come":            {waits, func(s *scene) { require.NoError(s.t, s.Kube.Postpone(s.ctx, s.call.Owner, "plain-0", true)) }},
		"it is uncordoned after the proof": {"replaced or uncordoned", func(s *scene) { s.cue, s.meanwhile = "patch node", s.uncordon }},
	}}.run(t)
}
