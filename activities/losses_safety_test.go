package activities

import (
	"context"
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

// stateReader is a provider that can be asked about a machine that somebody else has removed.
type stateReader struct{ provider.Provider }

func (w stateReader) StateIfOwned(ctx context.Context, machine model.Machine) (provider.State, error) {
	return w.State(ctx, machine)
}

// addDatabase starts StatefulSet db with a local PVC on plain-0, and locks and cordons that node.
func (f *fixture) addDatabase(namespace string) {
	f.call.TracksDataLoss = true
	f.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: namespace, Name: "db", Replicas: 1, Nodes: []string{"plain-0"}}})
	f.elapse(10 * time.Second)
	f.lockAndCordon("plain-0")
}

func (f *fixture) lossInspection() LossInspection {
	return LossInspection{Provider: "cloud", DrainTarget: DrainTarget{Machine: f.machine, Allow: model.Allowances{LocalData: true}}}
}

// drainDatabase records the database's PVC and evicts its pod.
func (f *fixture) drainDatabase() LostPVCs {
	f.addDatabase("shop")
	recorded, err := f.RecordLosses(f.ctx, f.call, f.lossInspection())
	require.NoError(f.t, err)
	f.kube.DeletePod("shop", "db-0")
	f.elapse(time.Minute)
	return LostPVCs{Provider: "cloud", Machine: f.machine, PVCs: recorded.Value.PVCs, RemovalRequested: true}
}

func (f *fixture) destroyMachine() {
	f.kube.Destroy(f.machine.Node)
	f.kube.DeleteNode(f.machine.Node)
}

func TestALostPVCIsDeletedOnlyOnceItsMachineIsProvenGone(t *testing.T) {
	var in LostPVCs
	step := func(f *fixture) string { return runActivity(f, f.DeleteLostPVCs, in) }
	// A case made with instead replaces the machine's removal. It sets member.Pod, which is otherwise unused here, to
	// say so.
	ends := func(end func(*fixture)) func(*fixture) string {
		return func(f *fixture) string {
			if f.member.Pod == "" {
				end(f)
			}
			return step(f)
		}
	}
	instead := func(why string, change func(*fixture)) unsafeCase {
		return unsafeCase{why, func(f *fixture) {
			f.member.Pod = "obstructed"
			change(f)
		}}
	}
	onlyNodeDeleted := func(f *fixture) { f.kube.Isolate("plain-0", true); f.kube.DeleteNode("plain-0") }
	off := func(f *fixture) { f.powerOff("plain-0"); f.kube.DeleteNode("plain-0") }
	external := func(f *fixture) {
		in = f.drainDatabase()
		in.Provider, in.RemovalRequested, f.Providers["cloud"] = upgrade.ProviderExternal, false, stateReader{f.Providers["cloud"]}
	}
	effects := []any{kubernetes.PVCDeleted, returnsProof}

	t.Run("Decant removed it", guardTest{system: brokers.Kafka, prepare: func(f *fixture) { in = f.drainDatabase() }, run: ends((*fixture).destroyMachine), effects: effects, unsafeCases: map[string]unsafeCase{
		"only its Node is gone":        instead("says that the machine is running", onlyNodeDeleted),
		"it is only off":               instead("says that the machine is off", off),
		"the provider does not answer": {"connection refused", func(f *fixture) { f.unreachable = wire.Provider }},
		"Kubernetes does not answer":   {"connection refused", func(f *fixture) { f.unreachable = wire.Kubernetes }},
		"the PVC is a later one":       {`"done":true`, func(*fixture) { in.PVCs[0].UID = "earlier" }},
		"its node is still in place":   instead(`{"done":true}`, func(*fixture) {}),
	}}.test)

	t.Run("somebody else removed it", guardTest{system: brokers.Kafka, prepare: external, run: ends((*fixture).destroyMachine), effects: effects, unsafeCases: map[string]unsafeCase{
		"no provider can tell":         {"no provider knows the machine", func(f *fixture) { f.Providers["cloud"] = f.Providers["cloud"].(stateReader).Provider }},
		"the provider does not answer": {"cannot be asked", func(f *fixture) { f.unreachable = wire.Provider }},
		"only its Node is gone":        instead("kubectl -n shop delete pvc datadir-db-0", onlyNodeDeleted),
		"it is only off":               instead("says that the machine is off", off),
		"it is rebooting":              instead("is not proven gone", func(f *fixture) { f.isolate("plain-0") }),
	}}.test)

	declared := func(f *fixture) {
		in = f.drainDatabase()
		in.Provider, in.RemovalRequested, in.WasDown = upgrade.ProviderExternal, false, true
		f.requestRebuild(true)
	}
	t.Run("a person declared it dead", guardTest{system: brokers.Kafka, prepare: declared, run: ends(off), effects: effects, unsafeCases: map[string]unsafeCase{
		"nobody declared it dead": {"is not proven gone", func(f *fixture) { f.requestRebuild(false) }},
		"only a provider says that it is off": {"is not proven gone", func(f *fixture) {
			f.requestRebuild(false)
			f.Providers["cloud"] = stateReader{f.Providers["cloud"]}
		}},
		"it has come back since":    {"is not proven gone", func(*fixture) { in.WasDown = false }},
		"its Node may yet be Ready": instead("is not proven gone", func(f *fixture) { f.powerOff("plain-0") }),
	}}.test)
}

func TestTheDatabaseRunsAgainAndASecondDeletionChangesNothing(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		f.kube.SkipsPVCRecreation = true // so that only a new pod gets a new PVC
		in := f.drainDatabase()
		f.destroyMachine()
		f.simulatesPauses = true
		assert.Contains(f.t, runActivity(f, f.DeleteLostPVCs, in), `"deleted":[{"namespace":"shop","name":"datadir-db-0"`)
		f.elapseUntil(func() bool {
			pod := f.kube.Pod("shop", "db-0")
			return pod != nil && kubernetes.PodReady(pod)
		})
		runActivity(f, f.DeleteLostPVCs, in)
		assert.Equal(f.t, []any{succeeds}, f.effects)
	})
}

func TestLossesAreRecordedOnlyIfNoneCanBeAMembersDisk(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		f.addDatabase(streaming)
		assert.Contains(f.t, runActivity(f, f.RecordLosses, f.lossInspection()), `"name":"datadir-db-0"`)
		f.unreachable = wire.Brokers
		assert.Contains(f.t, runActivity(f, f.RecordLosses, f.lossInspection()), `"unreachable"`, "only the cluster can say that it is no voter")
		f.unreachable = ""
		f.lockAndCordon("old-0")
		assert.Contains(f.t, runActivity(f, f.RecordLosses, f.lossInspection()), "where the plan did not expect it")
	})
}

func TestScratchSpaceBlocksADrainOnlyInAFormat1Run(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		lockNodeWithoutBrokers(f)
		f.addPod(kubernetes.Workload{Name: "addon", Adjust: func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Gi"))}}}}
		}})
		assert.Contains(f.t, runActivity(f, f.Drain, f.drainTarget()), `"local-data"`)
		assert.Empty(f.t, f.effects)
		f.call.TracksDataLoss = true
		runActivity(f, f.Drain, f.drainTarget())
		assert.Contains(f.t, f.effects, kubernetes.PodEvicted)
	})
}
