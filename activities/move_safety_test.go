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

func TestADecommissionBeginsOnlyForTheRecordedBrokerOfAHealthyCluster(t *testing.T) {
	prepare := func(f *fixture) { f.recordMember("broker-0", upgrade.FateMove) }
	step := func(f *fixture) string { return runActivity(f, f.Decommission, f.brokerMove()) }
	guardTest{system: brokers.Redpanda, prepare: prepare, run: step, effects: []any{brokers.Decommission}, unsafeCases: map[string]unsafeCase{
		"another broker is down":         {"not healthy", func(f *fixture) { f.powerOff("old-1") }},
		"another broker runs in its pod": {"no longer broker", func(f *fixture) { f.member.ID = (f.member.ID + 1) % 4 }},
		"its pod is on another disk":     {"no longer broker", replacePVC},
		"the upgrade is paused":          paused,
		"the lock is gone":               lockLost,
	}}.test(t)
}

func (f *fixture) brokerMove() BrokerMove {
	return BrokerMove{Member: f.member, Evacuation: model.Evacuation{Leaving: []int32{f.member.ID}}}
}

func TestAMoveEndsOnlyWhenTheClusterReportsItDone(t *testing.T) {
	step := func(f *fixture) string { return runActivity(f, f.AwaitEmpty, f.brokerMove()) }
	guardTest{system: brokers.Kafka, prepare: prepareEmptiedBroker, run: step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
		"a replica is left":         {"replicas to leave", addLateTopic},
		"the brokers do not answer": brokersUnreachable,
	}}.test(t)
}

func TestARebuiltBrokersOldIDIsDecommissionedOnlyWhileItAloneIsDown(t *testing.T) {
	prepare := func(f *fixture) {
		prepareRebuild(f)
		f.powerOff("old-0")
	}
	step := func(f *fixture) string { return runActivity(f, f.DecommissionOldID, f.brokerMove()) }
	guardTest{system: brokers.Redpanda, prepare: prepare, run: step, effects: []any{brokers.Decommission}, unsafeCases: map[string]unsafeCase{
		"another node is down": anotherNodeDown,
		"it is live": {"to be listed as down", func(f *fixture) {
			f.kube.PowerOn("old-0")
			f.elapseUntil(f.brokers.Healthy)
		}},
	}}.test(t)
}

func TestABrokerHasRejoinedOnlyIfItIsUnchangedAndCaughtUp(t *testing.T) {
	prepare := func(f *fixture) { f.recordMember("broker-0", upgrade.FateKeep) }
	lags := func(f *fixture) { f.makeLag("broker-0") }
	for name, c := range map[string]struct {
		step func(*fixture) string
		unsafeCase
	}{
		"AwaitRejoin":  {func(f *fixture) string { return runActivity(f, f.AwaitRejoin, Rejoin{Member: f.member}) }, unsafeCase{`"disk-lost"`, func(f *fixture) { f.member.DiskID = "earlier" }}},
		"AwaitCatchUp": {func(f *fixture) string { return runActivity(f, f.AwaitCatchUp, f.member) }, unsafeCase{`"overdue"`, lags}},
		"AwaitRebuild": {func(f *fixture) string { return runActivity(f, f.AwaitRebuild, f.member) }, unsafeCase{"to re-replicate its data", lags}},
		"AwaitHealthy": {func(f *fixture) string {
			return runActivity(f, f.AwaitHealthy, HealthCheck{Clusters: []model.ClusterRef{f.cluster}})
		}, unsafeCase{"not healthy", lags}},
	} {
		t.Run(name, guardTest{system: brokers.Kafka, prepare: prepare, run: c.step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
			"the broker is not back":    c.unsafeCase,
			"the brokers do not answer": brokersUnreachable,
		}}.test)
	}
}

func TestAClusterMustStayHealthyWithoutABreak(t *testing.T) {
	const settle, outage = 30 * time.Second, 10 * time.Second
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		silence := func(party wire.Service) func() {
			return func() {
				f.mutex.Lock()
				defer f.mutex.Unlock()
				f.unreachable = party
			}
		}
		began := time.Now()
		time.AfterFunc(outage, silence(wire.Brokers))
		time.AfterFunc(2*outage, silence(""))
		assert.JSONEq(f.t, `{"done":true}`, runActivity(f, f.AwaitHealthy, HealthCheck{Clusters: []model.ClusterRef{f.cluster}, HealthyFor: upgrade.Duration(settle)}))
		assert.GreaterOrEqual(f.t, time.Since(began), 2*outage+settle, "in simulated time")
	})
}

func TestAGhostIsRecommissionedOnlyIfDecantDecommissionedIt(t *testing.T) {
	var ghost upgrade.Ghost
	prepare := func(f *fixture) {
		ghost = upgrade.Ghost{ID: f.brokers.BrokerIn("broker-0")}
		f.powerOff("old-0")
		require.NoError(f.t, f.brokers.Redpanda.Execute(brokers.Decant, brokers.Decommission, ghost.ID))
	}
	step := func(f *fixture) string {
		return runActivity(f, f.RecommissionGhost, GhostRecommission{GhostTarget: GhostTarget{Cluster: f.cluster, Ghost: ghost}})
	}
	guardTest{system: brokers.Redpanda, prepare: prepare, run: step, effects: []any{brokers.Recommission}, unsafeCases: map[string]unsafeCase{
		"it was leaving already": {`"done":true`, func(*fixture) { ghost.Leaving = true }},
	}}.test(t)
}

// Redpanda's cluster state does not say which replica lags, so only the proof can find that out.
func TestNoMoveIsCancelledForARebuildWhoseProofWouldFail(t *testing.T) {
	prepare := func(f *fixture) {
		prepareRebuild(f)
		f.requestRebuild(false)
	}
	step := func(f *fixture) string {
		in := model.RebuildTarget{Machine: f.machine, InProgress: true, Members: []model.Member{f.member}, Clusters: []model.ClusterRef{f.cluster}}
		return runActivity(f, f.InspectRebuild, RebuildInspection{Request: upgrade.Request{Provider: "cloud"}.WithDefaults(), RebuildTarget: in})
	}
	guardTest{system: brokers.Redpanda, prepare: prepare, run: step, effects: []any{succeeds}, unsafeCases: map[string]unsafeCase{
		"another broker lags": {"too few replicas in sync", func(f *fixture) { f.makeLag("broker-1") }},
	}}.test(t)
}
