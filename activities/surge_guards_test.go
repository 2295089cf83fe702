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

func scaleUp(s *scene) string {
	return perform(s, s.ScaleUp, model.Surge{Cluster: s.cluster, StatefulSet: "broker", From: 4, Brokers: 1})
}

func scaleAway(s *scene) string { return perform(s, s.ScaleDown, s.member) }

func retiring(s *scene) {
	s.pin("broker-3", upgrade.FateRetire)
	s.empty()
}

var rescaled = obstacle{"set its replicas to 6", func(s *scene) { s.kube.Scale(streaming, "broker", 6) }}

func TestASetGrowsOnlyForTheUpgradeThatHoldsIt(t *testing.T) {
	trial{system: brokers.Kafka, prepare: func(*scene) {}, step: scaleUp, effects: []any{kubernetes.StatefulSetChanged}, obstacle: map[string]obstacle{
		"the lock is gone":       unlocked,
		"the attempt is late":    superseded,
		"the upgrade is paused":  paused,
		"somebody has scaled it": rescaled,
	}}.run(t)
}

func TestABrokerIsScaledAwayOnlyOnProof(t *testing.T) {
	trial{system: brokers.Kafka, prepare: retiring, step: scaleAway, effects: []any{kubernetes.StatefulSetChanged}, obstacle: map[string]obstacle{
		"it has received a replica":   {"is assigned", newTopic},
		"its pod is on another disk":  {"another disk", otherClaim},
		"its node is down":            {"disks may be intact", func(s *scene) { s.cutKubelet("old-3") }},
		"another node is down":        anotherNodeDown,
		"the brokers do not answer":   brokersSilent,
		"the attempt is late":         superseded,
		"the upgrade is paused":       paused,
		"somebody has scaled the set": rescaled,
	}}.run(t)
}

func TestALateAttemptBringsNoBrokerBack(t *testing.T) {
	prepare := func(s *scene) {
		retiring(s)
		scaleAway(s)
	}
	step := func(s *scene) string { return perform(s, s.UndoScaleDown, s.member) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{kubernetes.StatefulSetChanged}, obstacle: map[string]obstacle{"the attempt is late": superseded}}.run(t)
}

func TestAScaledAwayPodIsForcedOnlyOffADeadMachine(t *testing.T) {
	prepare := func(s *scene) {
		retiring(s)
		scaleAway(s)
		s.powerOff("old-3")
		s.askForRebuild(false)
	}
	step := func(s *scene) string { return perform(s, s.AwaitFenced, s.member) }
	trial{system: brokers.Kafka, prepare: prepare, step: step, effects: []any{kubernetes.PodForced}, obstacle: map[string]obstacle{
		"the provider is silent": {"does not prove", func(s *scene) { s.silent = wire.Provider }},
		"another node is down":   anotherNodeDown,
	}}.run(t)
}

func TestASurgeStaysInASetThatSomebodyElseHasScaled(t *testing.T) {
	play(t, brokers.Kafka, brokers.ExternalVoters, func(s *scene) {
		scaleUp(s)
		s.elapse(time.Minute)
		assert.Contains(s.t, perform(s, s.FindSurgeBrokers, s.cluster), `"pod":"broker-4"`)
		rescaled.change(s)
		assert.JSONEq(s.t, `{"done":true,"value":{"keep":"somebody else set the replicas of streaming/broker to 6"}}`, perform(s, s.FindSurgeBrokers, s.cluster))
	})
}
