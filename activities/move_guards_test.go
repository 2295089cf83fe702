package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

func TestADecommissionBeginsOnlyForThePinnedBrokerOfAHealthyCluster(t *testing.T) {
	prepare := func(s *scene) { s.pin("broker-0", upgrade.FateMove) }
	step := func(s *scene) string { return perform(s, s.Decommission, s.evacuation()) }
	trial{system: brokers.Redpanda, prepare: prepare, step: step, effects: []any{brokers.Decommission}, obstacle: map[string]obstacle{
		"another broker is down":         {"not healthy", func(s *scene) { s.powerOff("old-1") }},
		"another broker runs in its pod": {"no longer broker", func(s *scene) { s.member.ID = (s.member.ID + 1) % 4 }},
		"its pod is on another disk":     {"no longer broker", otherClaim},
		"the upgrade is paused":          paused,
		"the lock is gone":               unlocked,
	}}.run(t)
}

func (s *scene) evacuation() BrokerMove {
	return BrokerMove{Member: s.member, Route: model.Route{Leaving: []int32{s.member.ID}}}
}

func TestAMoveEndsOnlyOnTheClustersWord(t *testing.T) {
	step := func(s *scene) string { return perform(s, s.AwaitEmpty, s.evacuation()) }
	trial{system: brokers.Kafka, prepare: emptied, step: step, effects: []any{passed}, obstacle: map[string]obstacle{
		"a replica is left":         {"replicas to leave", newTopic},
		"the brokers do not answer": brokersSilent,
	}}.run(t)
}

func TestARebuiltBrokersOldIDIsDecommissionedOnlyWhileItAloneIsDown(t *testing.T) {
	prepare := func(s *scene) {
		toRebuild(s)
		s.powerOff("old-0")
	}
	step := func(s *scene) string { return perform(s, s.DecommissionOldID, s.evacuation()) }
	trial{system: brokers.Redpanda, prepare: prepare, step: step, effects: []any{brokers.Decommission}, obstacle: map[string]obstacle{
		"another node is down": anotherNodeDown,
		"it is live": {"to be listed as down", func(s *scene) {
			s.kube.PowerOn("old-0")
			s.until(s.brokers.Healthy)
		}},
	}}.run(t)
}

func TestABrokerIsBackOnlyAsItselfAndCaughtUp(t *testing.T) {
	prepare := func(s *scene) { s.pin("broker-0", upgrade.FateKeep) }
	lags := func(s *scene) { s.lag("broker-0") }
	for name, c := range map[string]struct {
		step func(*scene) string
		obstacle
	}{
		"AwaitReturn":  {func(s *scene) string { return perform(s, s.AwaitRejoin, Rejoin{Member: s.member}) }, obstacle{`"disk-lost"`, func(s *scene) { s.member.DiskID = "earlier" }}},
		"AwaitCatchUp": {func(s *scene) string { return perform(s, s.AwaitCatchUp, s.member) }, obstacle{`"overdue"`, lags}},
		"AwaitRefill":  {func(s *scene) string { return perform(s, s.AwaitRebuild, s.member) }, obstacle{"to be refilled", lags}},
		"AwaitHealthy": {func(s *scene) string {
			return perform(s, s.AwaitHealthy, HealthCheck{Clusters: []model.ClusterRef{s.cluster}})
		}, obstacle{"not healthy", lags}},
	} {
		t.Run(name, trial{system: brokers.Kafka, prepare: prepare, step: c.step, effects: []any{passed}, obstacle: map[string]obstacle{
			"it is not":                 c.obstacle,
			"the brokers do not answer": brokersSilent,
		}}.run)
	}
}

func TestHealthMustHoldWithoutABreak(t *testing.T) {
	const settle, outage = 30 * time.Second, 10 * time.Second
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		silence := func(party wire.Service) func() {
			return func() {
				s.mutex.Lock()
				defer s.mutex.Unlock()
				s.silent = party
			}
		}
		began := time.Now()
		time.AfterFunc(outage, silence(wire.Brokers))
		time.AfterFunc(2*outage, silence(""))
		assert.JSONEq(s.t, `{"done":true}`, perform(s, s.AwaitHealthy, HealthCheck{Clusters: []model.ClusterRef{s.cluster}, For: upgrade.Duration(settle)}))
		assert.GreaterOrEqual(s.t, time.Since(began), 2*outage+settle, "in simulated time")
	})
}

func TestOnlyOurOwnDecommissionOfAGhostIsRecalled(t *testing.T) {
	var ghost upgrade.Ghost
	prepare := func(s *scene) {
		ghost = upgrade.Ghost{ID: s.brokers.BrokerIn("broker-0")}
		s.powerOff("old-0")
		require.NoError(s.t, s.brokers.Redpanda.Execute(brokers.Decant, brokers.Decommission, ghost.ID))
	}
	step := func(s *scene) string {
		return perform(s, s.RecommissionGhost, GhostRecommission{GhostTarget: GhostTarget{Cluster: s.cluster, Ghost: ghost}})
	}
	trial{system: brokers.Redpanda, prepare: prepare, step: step, effects: []any{brokers.Recommission}, obstacle: map[string]obstacle{
		"it was leaving already": {`"done":true`, func(*scene) { ghost.Leaving = true }},
	}}.run(t)
}

// Redpanda's account of itself does not say which replica lags, so only the proof can tell.
func TestNoWorkIsGivenUpForARebuildWhoseProofWouldFail(t *testing.T) {
	prepare := func(s *scene) {
		toRebuild(s)
		s.askForRebuild(false)
	}
	step := func(s *scene) string {
		in := model.RebuildTarget{Machine: s.machine, InProgress: true, Members: []model.Member{s.member}, Clusters: []model.ClusterRef{s.cluster}}
		return perform(s, s.InspectRebuild, RebuildInspection{Request: upgrade.Request{Provider: "cloud"}.WithDefaults(), RebuildTarget: in})
	}
	trial{system: brokers.Redpanda, prepare: prepare, step: step, effects: []any{passed}, obstacle: map[string]obstacle{
		"another broker lags": {"too few replicas in sync", func(s *scene) { s.lag("broker-1") }},
	}}.run(t)
}
