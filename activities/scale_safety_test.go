package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

func scaleUp(f *fixture) string {
	return runActivity(f, f.ScaleUp, model.Surge{Cluster: f.cluster, StatefulSet: "broker", ReplicasBefore: 4, Brokers: 1})
}

func scaleDown(f *fixture) string { return runActivity(f, f.ScaleDown, f.member) }

func prepareScaleDown(f *fixture) {
	f.recordMember("broker-3", upgrade.FateRetire)
	f.emptyBroker()
}

var rescaled = unsafeCase{"set this StatefulSet's replicas to 6", func(f *fixture) { f.kube.Scale(streaming, "broker", 6) }}

func TestAStatefulSetIsScaledUpOnlyByTheUpgradeThatHasTheLock(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: func(*fixture) {}, run: scaleUp, effects: []any{kubernetes.StatefulSetChanged}, unsafeCases: map[string]unsafeCase{
		"the lock is gone":       lockLost,
		"the attempt is stale":   staleAttempt,
		"the upgrade is paused":  paused,
		"somebody has scaled it": rescaled,
	}}.test(t)
}

func TestABrokerIsScaledDownOnlyOnProof(t *testing.T) {
	guardTest{system: brokers.Kafka, prepare: prepareScaleDown, run: scaleDown, effects: []any{kubernetes.StatefulSetChanged}, unsafeCases: map[string]unsafeCase{
		"it has received a replica":   {"is assigned", addLateTopic},
		"its pod is on another disk":  {"a different disk", replacePVC},
		"its node is down":            {"disks may be intact", func(f *fixture) { f.disconnectKubelet("old-3") }},
		"another node is down":        anotherNodeDown,
		"the brokers do not answer":   brokersUnreachable,
		"the attempt is stale":        staleAttempt,
		"the upgrade is paused":       paused,
		"somebody has scaled the set": rescaled,
	}}.test(t)
}

func TestAStaleAttemptDoesNotUndoAScaleDown(t *testing.T) {
	prepare := func(f *fixture) {
		prepareScaleDown(f)
		scaleDown(f)
	}
	step := func(f *fixture) string { return runActivity(f, f.UndoScaleDown, f.member) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{kubernetes.StatefulSetChanged}, unsafeCases: map[string]unsafeCase{"the attempt is stale": staleAttempt}}.test(t)
}

func TestAScaledDownPodIsForceDeletedOnlyOnADeadMachine(t *testing.T) {
	prepare := func(f *fixture) {
		prepareScaleDown(f)
		scaleDown(f)
		f.powerOff("old-3")
		f.requestRebuild(false)
	}
	step := func(f *fixture) string { return runActivity(f, f.AwaitFenced, f.member) }
	guardTest{system: brokers.Kafka, prepare: prepare, run: step, effects: []any{kubernetes.PodForceDeleted}, unsafeCases: map[string]unsafeCase{
		"the provider does not answer": {"does not prove", func(f *fixture) { f.unreachable = wire.Provider }},
		"another node is down":         anotherNodeDown,
	}}.test(t)
}

func TestASurgeBrokerStaysInAStatefulSetThatSomebodyElseHasScaled(t *testing.T) {
	withFixture(t, brokers.Kafka, brokers.ExternalVoters, func(f *fixture) {
		scaleUp(f)
		f.elapse(time.Minute)
		assert.Contains(f.t, runActivity(f, f.FindSurgeBrokers, f.cluster), `"pod":"broker-4"`)
		rescaled.change(f)
		assert.JSONEq(f.t, `{"done":true,"value":{"keep":"somebody else set the replicas of streaming/broker to 6"}}`, runActivity(f, f.FindSurgeBrokers, f.cluster))
	})
}
