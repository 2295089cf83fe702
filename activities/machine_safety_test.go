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

func (f *fixture) drainTarget() DrainTarget {
	return DrainTarget{Machine: f.machine, Clusters: []model.ClusterRef{f.cluster}}
}

func (f *fixture) machineOperation() MachineOperation {
	return MachineOperation{Provider: "cloud", Key: "key", DrainTarget: f.drainTarget()}
}

// addPod starts an ordinary pod on the node in progress, even if that node is cordoned.
func (f *fixture) addPod(workload kubernetes.Workload) {
	workload.Namespace, workload.Replicas, workload.Nodes = "shop", 1, []string{f.machine.Node}
	f.kube.AddWorkload(workload)
	f.elapse(10 * time.Second)
}

func lockNodeWithoutBrokers(f *fixture) { f.lockAndCordon("plain-0") }

func addWebPod(f *fixture) { f.addPod(kubernetes.Workload{Name: "web"}) }

func runDrain(f *fixture) string { return runActivity(f, f.Drain, f.drainTarget()) }

func TestADrainEvictsNothingFromANodeThatIsNotAsPlanned(t *testing.T) {
	prepare := func(f *fixture) {
		lockNodeWithoutBrokers(f)
		addWebPod(f)
	}
	guardTest{system: brokers.Kafka, prepare: prepare, run: runDrain, effects: []any{kubernetes.PodEvicted}, unsafeCases: map[string]unsafeCase{
		"it is uncordoned":      uncordoned,
		"it is a replacement":   {`{"done":true}`, func(f *fixture) { f.machine.UID = "earlier" }},
		"the upgrade is paused": paused,
		"it is down":            {`"node-down"`, func(f *fixture) { f.powerOff("plain-0") }},
		"it hosts a broker": {"where the plan did not expect it", func(f *fixture) {
			f.lockAndCordon("old-0")
			f.addPod(kubernetes.Workload{Name: "cart"})
		}},
		"a pod would lose its data": {"shop/cache", func(f *fixture) {
			f.addPod(kubernetes.Workload{Name: "cache", Adjust: func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}}}
			}})
		}},
	}}.test(t)
}

func TestADrainForceDeletesOnlyEvictedPodsOnADeadMachine(t *testing.T) {
	dies := func(f *fixture) {
		f.powerOff("plain-0")
		f.elapse(5 * time.Second) // so that the PDBs' status is updated
		f.requestRebuild(false)
	}
	step := func(f *fixture) string {
		if kubernetes.NodeReady(f.kube.Node("plain-0")) {
			addWebPod(f)
			dies(f)
		}
		return runDrain(f)
	}
	guardTest{system: brokers.Kafka, prepare: lockNodeWithoutBrokers, run: step, effects: []any{kubernetes.PodForceDeleted}, unsafeCases: map[string]unsafeCase{
		"the machine is only cut off": {"does not prove", func(f *fixture) {
			addWebPod(f)
			f.isolate("plain-0")
			f.requestRebuild(false)
		}},
		"a PDB refuses the eviction": {"eviction is refused", func(f *fixture) {
			f.addPod(kubernetes.Workload{Name: "web", MaxUnavailable: new(int32(0))})
			dies(f)
		}},
	}}.test(t)
}

func TestAMachineIsRemovedOrOfferedOnlyIfItIsEmpty(t *testing.T) {
	cases := map[string]unsafeCase{
		"it has a broker's disk": {"this broker, or its disk", func(f *fixture) {
			f.recordMember("broker-0", upgrade.FateMove)
			f.recreatePod()
		}},
		"a pod has arrived":             {"after the drain", addWebPod},
		"it is uncordoned":              uncordoned,
		"the upgrade is paused":         paused,
		"the upgrade has lost its lock": {"no longer holds", func(f *fixture) { f.kube.Annotate("plain-0", "decant/upgrade", "") }},
		"several brokers' nodes are down": {"several brokers would be down", func(f *fixture) {
			f.disconnectKubelet("old-1")
			f.disconnectKubelet("old-2")
		}},
	}
	offer := func(f *fixture) string { return runActivity(f, f.HandOverMachine, f.drainTarget()) }
	t.Run("offered to somebody else", guardTest{system: brokers.Kafka, prepare: lockNodeWithoutBrokers, run: offer, effects: []any{returnsProof}, unsafeCases: cases}.test)

	cases["it is uncordoned after the proof"] = unsafeCase{"somebody uncordoned", func(f *fixture) { f.hookOn, f.hook = "patch node", f.uncordon }}
	cases["another machine has its name"] = unsafeCase{`{"done":true}`, func(f *fixture) { f.machine.ProviderID = "earlier" }}
	t.Run("removed by a provider", guardTest{system: brokers.Kafka, prepare: lockNodeWithoutBrokers, run: removeOrReboot, effects: []any{cloud.Remove, returnsProof}, unsafeCases: cases}.test)
}

func removeOrReboot(f *fixture) string {
	return runActivity(f, f.RemoveOrRebootMachine, f.machineOperation())
}

func TestAMachineIsRebootedOnce(t *testing.T) {
	prepare := func(f *fixture) {
		lockNodeWithoutBrokers(f)
		f.cloud.Reboots = true
		_, err := f.Kube.MarkRemovalRequested(f.ctx, f.call.Owner, f.machine)
		require.NoError(f.t, err)
	}
	guardTest{system: brokers.Kafka, prepare: prepare, run: removeOrReboot, effects: []any{cloud.Reboot}, unsafeCases: map[string]unsafeCase{
		"it has rebooted since the request": {`"done":true`, func(f *fixture) {
			f.kube.Reboot("plain-0", kubernetes.RebootOptions{Duration: time.Second})
			f.elapse(time.Minute)
		}},
	}}.test(t)
}

func TestARefusalClearsTheRemovalStageOnlyIfNoEarlierRequestWasSent(t *testing.T) {
	for earlier, want := range map[bool]kube.Stage{false: kube.StageStopping, true: kube.StageRemovalRequested} {
		withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
			lockNodeWithoutBrokers(f)
			if earlier {
				f.unreachable = wire.Provider
				removeOrReboot(f)
			}
			f.unreachable, f.cloud.Refusal = "", "over quota"
			assert.Contains(f.t, removeOrReboot(f), "over quota")
			assert.Equal(f.t, want, f.call.Owner.StageOf(f.kube.Node("plain-0")))
		})
	}
}

func TestANodeIsDeletedOnlyOnceItsProviderSaysThatTheMachineIsGone(t *testing.T) {
	prepare := func(f *fixture) {
		lockNodeWithoutBrokers(f)
		f.kube.Destroy("plain-0")
	}
	step := func(f *fixture) string { return runActivity(f, f.AwaitRemoval, f.machineOperation()) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{kubernetes.NodeDeleted, succeeds}, unsafeCases: map[string]unsafeCase{
		"the provider does not answer": {"connection refused", func(f *fixture) { f.unreachable = wire.Provider }},
		"the machine is only off": {"it is off", func(f *fixture) {
			f.lockAndCordon("old-3")
			f.powerOff("old-3")
		}},
	}}.test(t)
}

func TestASurplusMachineIsChosenOnlyIfItIsNotInUse(t *testing.T) {
	prepare := func(f *fixture) { f.machine.Node = "plain-0" }
	step := func(f *fixture) string { return runActivity(f, f.ChooseSurplusMachine, []string{f.machine.Node}) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{kubernetes.NodeChanged}, unsafeCases: map[string]unsafeCase{
		"it hosts a broker":             {"it hosts streaming/broker-3", func(f *fixture) { f.machine.Node = "old-3" }},
		"another upgrade has locked it": {`"keep":"it is locked`, func(f *fixture) { f.kube.Annotate("plain-0", "decant/upgrade", "theirs") }},
		"the attempt is stale":          staleAttempt,
	}}.test(t)
}

func TestALifecycleHookIsReleasedOnlyOnceAnotherUpgradeHasEmptiedTheMachine(t *testing.T) {
	step := func(f *fixture) string {
		f.call.Owner = Owner{Upgrade: "triggered", Run: "run-2"}
		return runActivity(f, f.ReleaseHookIfEmptied, HookedMachine{DrainTarget: f.drainTarget()})
	}
	const waits = "another upgrade to empty"
	guardTest{system: brokers.Kafka, prepare: lockNodeWithoutBrokers, run: step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
		"it hosts a broker":                {waits, func(f *fixture) { f.lockAndCordon("old-0") }},
		"it is uncordoned":                 {waits, (*fixture).uncordon},
		"it is a replacement":              {waits, func(f *fixture) { f.machine.UID = "earlier" }},
		"its turn has not come":            {waits, func(f *fixture) { require.NoError(f.t, f.Kube.Postpone(f.ctx, f.call.Owner, "plain-0", true)) }},
		"it is uncordoned after the proof": {"replaced or uncordoned", func(f *fixture) { f.hookOn, f.hook = "patch node", f.uncordon }},
	}}.test(t)
}
