package httpapi

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

func TestASignalsStatusCodeSaysWhetherItTookEffect(t *testing.T) {
	for signal, effect := range map[string]func(*upgrade.Status){
		upgrade.SignalPause:    func(s *upgrade.Status) { s.Paused = true },
		upgrade.SignalResume:   func(s *upgrade.Status) { s.Resumes++ },
		upgrade.SignalApprove:  func(s *upgrade.Status) { s.Approved = true },
		upgrade.SignalAbort:    func(s *upgrade.Status) { s.Aborting = true },
		upgrade.SignalNodeDone: awaiting(),
	} {
		t.Run(signal, func(t *testing.T) {
			runWithFixture(t, func(t *testing.T, f *fixture) {
				line := "POST /v1/upgrades/v1.35/" + signal
				f.send(line, "").requireProblem(404, "no such upgrade")
				f.temporal.set("v1.35", func(s *upgrade.Status) { s.AwaitingApproval, s.AwaitingNodes, s.Resumes = true, []string{"a"}, 1 })
				f.send(line, `{"by": "somebody else"}`).requireProblem(400, "body")
				f.send(line, "", withToken(readerToken)).requireProblem(403, "needs an operator")
				assert.Empty(t, f.temporal.signals)

				f.send(line, "").requireStatus(202)
				f.temporal.onSignal = effect
				f.send(line, "{}", withToken("pod-secret")).requireStatus(200)
				assert.Regexp(t, "^"+signal+` .*"by":"pod"`, f.temporal.signals[1])

				f.temporal.set("v1.35", inPhase(upgrade.PhaseSucceeded))
				f.send(line, "").requireProblem(409, "v1.35")
				assert.Len(t, f.temporal.signals, 2)
			})
		})
	}
}

func TestASignalThatTheUpgradeDoesNotAwaitIsAConflict(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("u", nil)
		f.send("POST /v1/upgrades/u/approve", "").requireProblem(409, "not awaiting approval")
		f.send("POST /v1/upgrades/u/node-done", "").requireProblem(409, "is not waiting for any node")
		f.temporal.set("u", func(s *upgrade.Status) { s.Approved, s.AwaitingNodes = true, []string{"a", "b"} })
		f.send("POST /v1/upgrades/u/approve", "").requireProblem(409, "already been approved")
		f.send("POST /v1/upgrades/u/node-done", "").requireProblem(409, "name the node that is done")
		f.send("POST /v1/upgrades/u/node-done", `{"node": "c"}`).requireProblem(409, "is waiting for a, b, not for c")
		f.send("POST /v1/upgrades/u/node-done", `{"node": ""}`).requireProblem(400, "node is empty")
		f.send("POST /v1/upgrades/u/node-done", `{"node": "b"}`).requireStatus(202)
		assert.Equal(t, []string{`node-done {"node":"b","by":"ci (static token)"}`}, f.temporal.signals)
	})
}

func TestARebuildNamesANodeThatTheUpgradeKnows(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		const line = "POST /v1/upgrades/u/rebuild"
		f.temporal.set("u", func(s *upgrade.Status) {
			s.Nodes, s.Blockers = []upgrade.Task{{Name: "a"}}, []upgrade.Blocker{{Reason: upgrade.ReasonNodeDown, Subject: "spare"}}
		})
		f.send(line, `{}`).requireProblem(400, "node is required")
		f.send(line, `{"node": "a", "deadd": true}`).requireProblem(400, "deadd")
		f.send(line, `{"node": "b"}`).requireProblem(409, "is not part of upgrade")
		f.send(line, `{"node": "a"}`, withToken(readerToken)).requireProblem(403, "needs an operator")
		assert.Empty(t, f.temporal.signals)

		f.send(line, `{"node": "a"}`).requireStatus(202)
		f.temporal.onSignal = func(s *upgrade.Status) { s.Rebuilds = append(s.Rebuilds, upgrade.Rebuild{Node: "spare"}) }
		f.send(line, `{"node": "spare", "dead": true}`).requireStatus(200)
		assert.Equal(t, `rebuild {"node":"spare","dead":true,"by":"ci (static token)"}`, f.temporal.signals[1])
	})
}

func TestAnAbortWaitsForAWorkerAndSaysIfItCameTooLate(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		f.temporal.set("u", nil)
		f.temporal.noWorker = true
		assert.Contains(t, bodyOf[upgrade.Status](f.send("POST /v1/upgrades/u/abort", "").requireStatus(202)).Message, "no worker answered")
		f.temporal.onSignal = inPhase(upgrade.PhaseSucceeded)
		f.send("POST /v1/upgrades/u/abort", "").requireProblem(409, "too late")
	})
}
