package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

func stopMember(f *fixture) string {
	return runActivity(f, f.StopMembers, MemberStop{Machine: f.machine, Members: []model.Member{f.member}})
}

func prepareEmptiedBroker(f *fixture) {
	f.recordMember("broker-0", upgrade.FateMove)
	f.emptyBroker()
}

func prepareRebuild(f *fixture) { f.recordMember("broker-0", upgrade.FateRebuild) }

func TestAnEmptiedBrokerIsStoppedOnlyOnProof(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: prepareEmptiedBroker, run: stopMember, effects: []any{kubernetes.PodEvicted, kubernetes.NodeChanged}, unsafeCases: map[string]unsafeCase{
		"it has received a replica":               {`"refused":"late/`, addLateTopic},
		"the brokers do not answer":               brokersUnreachable,
		"another node is down":                    anotherNodeDown,
		"the node is uncordoned":                  uncordoned,
		"the lock is gone":                        lockLost,
		"the upgrade is paused":                   paused,
		"its pod is on another disk":              {"a different disk", replacePVC},
		"its pod is absent by accident":           {"to run again", (*fixture).recreatePod},
		"its operator is not there":               {"KafkaNodePool", func(f *fixture) { f.member.Pool = "brokers" }},
		"the node is uncordoned during the proof": {"somebody uncordoned", func(f *fixture) { f.hookOn, f.hook = "brokers read", f.uncordon }},
	}}.test(t)
}

func TestAStaleAttemptDoesNotCancelALaterAttemptsStop(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		prepareEmptiedBroker(f)
		require.NoError(f.t, f.Kube.SetStage(f.ctx, f.call.Owner, f.machine, kube.StageStopping))
		paused.change(f)                          // the pause ends the attempt after its one write
		f.hookOn, f.hook = "patch node", func() { // meanwhile, the next attempt stops the member
			require.NoError(f.t, f.Kube.BeginWipe(f.ctx, f.call.Owner, f.machine))
			f.recreatePod()
		}
		stopMember(f)
		assert.Equal(f.t, kube.StageStopping, f.call.Owner.StageOf(f.kube.Node(f.machine.Node)))
	})
}

func TestABrokerIsStoppedForARebuildOnlyWithEnoughCopiesElsewhere(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: prepareRebuild, run: stopMember, effects: []any{kubernetes.PodEvicted}, unsafeCases: map[string]unsafeCase{
		"it has an only copy":       {`"only-copy"`, func(f *fixture) { f.addTopic("sole", 1) }},
		"another broker lags":       {"too few replicas in sync", func(f *fixture) { f.makeLag("broker-1") }},
		"the brokers do not answer": brokersUnreachable,
	}}.test(t)
}

func TestAVoterLosesItsDiskOnlyWhileTheOthersAreCaughtUp(t *testing.T) {
	for name, c := range map[string]struct {
		voting       brokers.VoterPlacement
		voter, other string
	}{
		"a controller":    {brokers.SeparateVoters, "controller-0", "controller-1"},
		"a combined node": {brokers.CombinedVoters, "broker-0", "broker-1"},
	} {
		running := func(f *fixture) {
			f.recordMember(c.voter, upgrade.FateRebuild)
			if !f.member.VoterOnly {
				f.member.DiskAction = upgrade.FateMove
				f.emptyBroker()
			}
		}
		lags := map[string]unsafeCase{"another voter lags": {"is down or behind", func(f *fixture) { f.makeLag(c.other) }}}
		// If the voter had really stopped, a quorum with another voter behind would not answer at all.
		lagsWhileRunning := map[string]unsafeCase{"another voter lags": {"is down or behind", func(f *fixture) {
			f.makeLag(c.other)
			f.forceDeleteRunningPod()
		}}}
		t.Run(name+" stops", guardTest{system: brokers.Kafka, voting: c.voting, prepare: running, run: stopMember, effects: []any{kubernetes.PodEvicted}, unsafeCases: lags}.test)
		t.Run(name+" is wiped", guardTest{system: brokers.Kafka, voting: c.voting, prepare: running, run: afterStoppingPod(deletePVCs), effects: []any{kubernetes.PVCDeleted}, unsafeCases: lagsWhileRunning}.test)
	}
}

func TestABrokerRestartsOnlyIfItsClusterCanDoWithoutIt(t *testing.T) {
	prepare := func(f *fixture) {
		f.recordMember("broker-0", upgrade.FateKeep)
		f.simulatesPauses = true
	}
	guardTest{system: brokers.Redpanda, prepare: prepare, run: stopMember, effects: []any{brokers.EnterMaintenance, kubernetes.PodEvicted}, unsafeCases: map[string]unsafeCase{
		"another broker is down": {"not healthy", func(f *fixture) { f.powerOff("old-1") }},
		"another broker has restarted since the cached health report": {"broker 1 to catch up", func(f *fixture) {
			f.kube.CrashPod(streaming, "broker-1")
			f.elapse(4 * time.Second)
			f.simulatesPauses = false
		}},
		"another broker's node is back, but still tainted as down": {`"node-down"`, func(f *fixture) {
			f.disconnectKubelet("old-1")
			f.elapse(5 * time.Second)
			f.kube.DisconnectKubelet("old-1", false)
			f.awaitReadiness("old-1", true)
			f.simulatesPauses = false
		}},
		"a topic would go offline":       {"sole", func(f *fixture) { f.addTopic("sole", 1) }},
		"another broker runs in its pod": {"no longer broker", func(f *fixture) { f.member.ID = 9 }},
		"the node is uncordoned":         uncordoned,
	}}.test(t)
}

func TestABrokerWithDataStopsOnlyAfterItsLeadershipIsTransferred(t *testing.T) {
	for _, action := range []upgrade.Fate{upgrade.FateKeep, upgrade.FateRebuild} {
		prepare := func(f *fixture) {
			f.recordMember("broker-0", action)
			f.simulatesPauses = true
		}
		t.Run(string(action), guardTest{system: brokers.Redpanda, prepare: prepare, run: stopMember, effects: []any{kubernetes.PodEvicted}, unsafeCases: map[string]unsafeCase{
			"it still leads": {`"overdue"`, func(f *fixture) { f.simulatesPauses = false }},
			"its own probe finds a risk": {"orders would be offline", func(f *fixture) {
				f.hookOn, f.hook = "enter maintenance", func() { f.hookOn, f.hook = "read maintenance", func() { f.makeLag("broker-1") } }
			}},
		}}.test)
	}
}

func TestAMemberIsForceDeletedOnlyOnADeadMachineThatIsToBeRebuilt(t *testing.T) {
	prepare := func(f *fixture) {
		prepareRebuild(f)
		f.powerOff("old-0")
		f.requestRebuild(false)
	}
	powerOn := func(f *fixture) {
		f.kube.PowerOn("old-0")
		f.awaitReadiness("old-0", true)
		f.elapseUntil(f.brokers.Healthy)
	}
	guardTest{system: brokers.Kafka, prepare: prepare, run: stopMember, effects: []any{kubernetes.PodForceDeleted, returnsProof}, unsafeCases: map[string]unsafeCase{
		"nobody asked for a rebuild":   {"disks may be intact", func(f *fixture) { f.call.Rebuilds.Requests = nil }},
		"the provider does not answer": {"does not prove", func(f *fixture) { f.unreachable = wire.Provider }},
		"the machine is only cut off": {"does not prove", func(f *fixture) {
			powerOn(f)
			f.isolate("old-0")
			f.requestRebuild(false)
		}},
		"a person declares it dead, but the broker still serves": {"still hears from", func(f *fixture) {
			powerOn(f)
			f.disconnectKubelet("old-0")
			f.requestRebuild(true)
		}},
		"the node returns during the proof": {"", func(f *fixture) { f.hookOn, f.hook = "patch node", func() { powerOn(f) } }},
		"another broker lags":               {"too few replicas in sync", func(f *fixture) { f.makeLag("broker-1") }},
		"another node is down":              anotherNodeDown,
		"its pod is on another disk":        {"a different disk", replacePVC},
		"the node is uncordoned":            uncordoned,
		"the upgrade is paused":             paused,
	}}.test(t)
}

func TestNoMemberStopsWhileAPDBWouldKeepAnotherRunning(t *testing.T) {
	var members []model.Member
	prepare := func(f *fixture) {
		f.recordMember("controller-0", upgrade.FateRebuild)
		voter := f.member
		prepareEmptiedBroker(f)
		members = []model.Member{voter, f.member}
	}
	step := func(f *fixture) string {
		return runActivity(f, f.StopMembers, MemberStop{Machine: f.machine, Members: members})
	}
	guardTest{system: brokers.Kafka, voting: brokers.SeparateVoters, prepare: prepare, run: step, effects: []any{kubernetes.PodEvicted}, unsafeCases: map[string]unsafeCase{
		"the broker's PDB allows no eviction": {"eviction is refused", func(f *fixture) {
			f.kube.AddWorkload(kubernetes.Workload{Namespace: streaming, Name: "strict", Labels: f.brokers.Labels(), MaxUnavailable: new(int32(0))})
			f.elapse(5 * time.Second)
		}},
	}}.test(t)
}
