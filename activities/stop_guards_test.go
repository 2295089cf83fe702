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

func stopMember(s *scene) string {
	return perform(s, s.StopMembers, Stop{Machine: s.machine, Members: []model.Member{s.member}})
}

func emptied(s *scene) {
	s.pin("broker-0", upgrade.FateMove)
	s.empty()
}

func toRebuild(s *scene) { s.pin("broker-0", upgrade.FateRebuild) }

func TestAMovedBrokerIsStoppedOnlyOnProof(t *testing.T) {
	trial{system: brokers.Kafka, prepare: emptied, step: stopMember, effects: []any{kubernetes.PodEvicted, kubernetes.NodeChanged}, obstacle: map[string]obstacle{
		"it has received a replica":               {`"refused":"late/`, newTopic},
		"the brokers do not answer":               brokersSilent,
		"another node is down":                    anotherNodeDown,
		"the node is uncordoned":                  uncordoned,
		"the lock is gone":                        unlocked,
		"the upgrade is paused":                   paused,
		"its pod is on another disk":              {"another disk", otherClaim},
		"its pod is away by chance":               {"to run again", (*scene).recreate},
		"its operator is not there":               {"KafkaNodePool", func(s *scene) { s.member.Pool = "brokers" }},
		"the node is uncordoned during the proof": {"somebody uncordoned", func(s *scene) { s.cue, s.meanwhile = "brokers read", s.uncordon }},
	}}.run(t)
}

func TestALateAttemptLetsNoStoppedMemberBack(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		emptied(s)
		require.NoError(s.t, s.Kube.SetStage(s.ctx, s.call.Owner, s.machine, kube.StageStopping))
		paused.change(s)                            // which ends the attempt after that one write
		s.cue, s.meanwhile = "patch node", func() { // the next attempt stops it
			require.NoError(s.t, s.Kube.BeginWipe(s.ctx, s.call.Owner, s.machine))
			s.recreate()
		}
		stopMember(s)
		assert.Equal(s.t, kube.StageStopping, s.call.Owner.StageOf(s.kube.Node(s.machine.Node)))
	})
}

func TestABrokerIsStoppedForARebuildOnlyWithEnoughCopiesElsewhere(t *testing.T) {
	trial{system: brokers.Kafka, prepare: toRebuild, step: stopMember, effects: []any{kubernetes.PodEvicted}, obstacle: map[string]obstacle{
		"it has an only copy":       {`"only-copy"`, func(s *scene) { s.addTopic("sole", 1) }},
		"another broker lags":       {"too few replicas in sync", func(s *scene) { s.lag("broker-1") }},
		"the brokers do not answer": brokersSilent,
	}}.run(t)
}

func TestAVoterLosesItsDiskOnlyWhileTheOthersAreCaughtUp(t *testing.T) {
	for name, c := range map[string]struct {
		voting       brokers.VoterPlacement
		voter, other string
	}{
		"a controller":    {brokers.SeparateVoters, "controller-0", "controller-1"},
		"a combined node": {brokers.CombinedVoters, "broker-0", "broker-1"},
	} {
		running := func(s *scene) {
			if s.pin(c.voter, upgrade.FateRebuild); !s.member.VoterOnly {
				s.member.DiskAction = upgrade.FateMove
				s.empty()
			}
		}
		lags := map[string]obstacle{"another voter lags": {"is down or behind", func(s *scene) { s.lag(c.other) }}}
		// With the voter stopped, a quorum that lacks another would answer nothing at all.
		lagsUnseen := map[string]obstacle{"another voter lags": {"is down or behind", func(s *scene) {
			s.lag(c.other)
			s.outlivePod()
		}}}
		t.Run(name+" stops", trial{system: brokers.Kafka, voting: c.voting, prepare: running, step: stopMember, effects: []any{kubernetes.PodEvicted}, obstacle: lags}.run)
		t.Run(name+" is wiped", trial{system: brokers.Kafka, voting: c.voting, prepare: running, step: stoppedBefore(deleteClaims), effects: []any{kubernetes.PVCDeleted}, obstacle: lagsUnseen}.run)
	}
}

func TestABrokerStopsWithItsDiskOnlyIfItsClusterCanSpareIt(t *testing.T) {
	prepare := func(s *scene) {
		s.pin("broker-0", upgrade.FateKeep)
		s.lively = true
	}
	trial{system: brokers.Redpanda, prepare: prepare, step: stopMember, effects: []any{brokers.EnterMaintenance, kubernetes.PodEvicted}, obstacle: map[string]obstacle{
		"another broker is down": {"not healthy", func(s *scene) { s.powerOff("old-1") }},
		"another has restarted since the cached health report": {"broker 1 to catch up", func(s *scene) {
			s.kube.CrashPod(streaming, "broker-1")
			s.elapse(4 * time.Second)
			s.lively = false
		}},
		"another's node is back, and still tainted as down": {`"node-down"`, func(s *scene) {
			s.cutKubelet("old-1")
			s.elapse(5 * time.Second)
			s.kube.DisconnectKubelet("old-1", false)
			s.awaitReadiness("old-1", true)
			s.lively = false
		}},
		"a topic would go offline":       {"sole", func(s *scene) { s.addTopic("sole", 1) }},
		"another broker runs in its pod": {"no longer broker", func(s *scene) { s.member.ID = 9 }},
		"the node is uncordoned":         uncordoned,
	}}.run(t)
}

func TestABrokerWithDataStopsOnlyOnceItHasSteppedDown(t *testing.T) {
	for _, fate := range []upgrade.Fate{upgrade.FateKeep, upgrade.FateRebuild} {
		prepare := func(s *scene) {
			s.pin("broker-0", fate)
			s.lively = true
		}
		t.Run(string(fate), trial{system: brokers.Redpanda, prepare: prepare, step: stopMember, effects: []any{kubernetes.PodEvicted}, obstacle: map[string]obstacle{
			"it still leads": {`"overdue"`, func(s *scene) { s.lively = false }},
			"its own probe finds a risk": {"orders would be offline", func(s *scene) {
				s.cue, s.meanwhile = "enter maintenance", func() { s.cue, s.meanwhile = "read maintenance", func() { s.lag("broker-1") } }
			}},
		}}.run)
	}
}

func TestAMemberIsForcedOffOnlyADeadMachineThatIsToBeRebuilt(t *testing.T) {
	prepare := func(s *scene) {
		toRebuild(s)
		s.powerOff("old-0")
		s.askForRebuild(false)
	}
	revive := func(s *scene) {
		s.kube.PowerOn("old-0")
		s.awaitReadiness("old-0", true)
		s.until(s.brokers.Healthy)
	}
	trial{system: brokers.Kafka, prepare: prepare, step: stopMember, effects: []any{kubernetes.PodForced, proven}, obstacle: map[string]obstacle{
		"nobody asked for a rebuild": {"disks may be intact", func(s *scene) { s.call.Rebuilds.Requests = nil }},
		"the provider is silent":     {"does not prove", func(s *scene) { s.silent = wire.Provider }},
		"the machine is only cut off": {"does not prove", func(s *scene) {
			revive(s)
			s.isolate("old-0")
			s.askForRebuild(false)
		}},
		"a person errs, and the broker still serves": {"still hears from", func(s *scene) {
			revive(s)
			s.cutKubelet("old-0")
			s.askForRebuild(true)
		}},
		"the node returns during the proof": {"", func(s *scene) { s.cue, s.meanwhile = "patch node", func() { revive(s) } }},
		"another broker lags":               {"too few replicas in sync", func(s *scene) { s.lag("broker-1") }},
		"another node is down":              anotherNodeDown,
		"its pod is on another disk":        {"another disk", otherClaim},
		"the node is uncordoned":            uncordoned,
		"the upgrade is paused":             paused,
	}}.run(t)
}

func TestNoMemberStopsWhileABudgetWouldKeepAnotherRunning(t *testing.T) {
	var members []model.Member
	prepare := func(s *scene) {
		s.pin("controller-0", upgrade.FateRebuild)
		voter := s.member
		emptied(s)
		members = []model.Member{voter, s.member}
	}
	step := func(s *scene) string { return perform(s, s.StopMembers, Stop{Machine: s.machine, Members: members}) }
	trial{system: brokers.Kafka, voting: brokers.SeparateVoters, prepare: prepare, step: step, effects: []any{kubernetes.PodEvicted}, obstacle: map[string]obstacle{
		"the broker's budget is spent": {"eviction is refused", func(s *scene) {
			s.kube.AddWorkload(kubernetes.Workload{Namespace: streaming, Name: "strict", Labels: s.brokers.Labels(), MaxUnavailable: new(int32(0))})
			s.elapse(5 * time.Second)
		}},
	}}.run(t)
}
