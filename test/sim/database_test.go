package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

func TestDatabaseOnABrokerNode(t *testing.T) {
	dies := Incident{Fault: FaultNodeDeath, During: "ReadRequest", Nth: 1, Target: "old-0"}
	for name, c := range map[string]struct {
		change  func(*Scenario)
		phase   upgrade.Phase
		deleted bool
	}{
		"its machine is replaced":              {func(*Scenario) {}, upgrade.PhaseSucceeded, true},
		"Kubernetes does not recreate its PVC": {func(s *Scenario) { s.OldKubernetes = true }, upgrade.PhaseSucceeded, true},
		"its machine is rebooted":              {func(s *Scenario) { s.Request.Provider = ProviderReboot }, upgrade.PhaseSucceeded, false},
		"its dead machine is rebuilt": {func(s *Scenario) {
			s.Request.Disk, s.Incidents = upgrade.DiskRebuild, []Incident{dies}
		}, upgrade.PhaseSucceeded, true},
		"the worker dies at the deletion": {func(s *Scenario) {
			s.Incidents = []Incident{{Fault: FaultWorkerCrash, During: "DeleteLostPVCs", Nth: 1, Delay: 100 * time.Millisecond, Duration: time.Minute}}
		}, upgrade.PhaseSucceeded, true},
		"an abort comes during the drain": {func(s *Scenario) {
			s.Incidents = []Incident{{Fault: FaultAbort, During: "Drain", Nth: 1, Delay: 200 * time.Millisecond}}
		}, upgrade.PhaseAborted, false},
		"an abort comes during the machine's removal": {func(s *Scenario) {
			s.Incidents = []Incident{{Fault: FaultAbort, During: "AwaitRemoval", Nth: 1}}
		}, upgrade.PhaseAborted, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario := basicScenario(brokers.Kafka)
			scenario.Database, scenario.Request.AllowDataLossOf = Database{Node: "old-0", Storage: kubernetes.Local}, []string{databaseName}
			c.change(&scenario)
			outcome := Run(t, scenario)
			trace := strings.Join(outcome.Trace, "\n")
			require.Empty(t, outcome.Violations, trace)
			require.Equal(t, c.phase, outcome.Status.Phase, trace)
			assert.Equal(t, c.deleted, outcome.Final.WorkloadData[0].UID != outcome.Initial.WorkloadData[0].UID)
			assert.True(t, slices.ContainsFunc(outcome.Final.Pods, func(pod check.Pod) bool { return pod.Name == "db-0" && pod.Node != "" }),
				"the database has a node")
		})
	}
}
