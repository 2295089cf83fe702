package sim

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

const (
	// tolerance is how far the time remaining may be from the truth, as a share of the truth.
	tolerance = 0.25
	// finalStretch is left out of the comparison, because a single poll is then a large share of the truth.
	finalStretch    = 2 * time.Minute
	readingInterval = 10 * time.Second
)

// reading is the time remaining that the status showed at one moment, and the truth.
type reading struct {
	shown, truth time.Duration
	message      string
	// held is true if the upgrade was standing still for a pause, a blocker or the approval.
	held bool
}

func (r reading) error() float64 { return float64(r.shown-r.truth) / float64(r.truth) }

// readTimeRemaining runs an upgrade, and reads its status as package starter does. It returns the readings from the end
// of the first wave on. In a pool with members, that is the first wave of nodes with members.
func readTimeRemaining(t *testing.T, scenario Scenario, prepare func(*run)) (readings []reading, outcome Outcome) {
	var times []time.Time
	var firstWave []string
	outcome = runWith(t, scenario, func(r *run) {
		prepare(r)
		hasMembers := scenario.Request.Selector != "" || slices.Contains(scenario.Request.Nodes, "old-0")
		r.timeline.Every(readingInterval, func() {
			status, running := temporal.Query[upgrade.Status](r.server, upgradeID, upgrade.QueryStatus)
			if !running || status.TimeRemaining == nil {
				return
			}
			isDone := func(node upgrade.Task) bool { return node.State == upgrade.TaskDone }
			nodes := lists.Filter(status.Nodes, func(node upgrade.Task) bool { return strings.HasPrefix(node.Name, "old-") == hasMembers })
			if !slices.ContainsFunc(nodes, isDone) {
				nodes = lists.Filter(nodes, func(node upgrade.Task) bool { return node.State == upgrade.TaskRunning })
				firstWave = lists.Map(nodes, func(node upgrade.Task) string { return node.Name })
				return
			}
			if slices.ContainsFunc(nodes, func(node upgrade.Task) bool { return slices.Contains(firstWave, node.Name) && !isDone(node) }) {
				return
			}
			live := progress.LiveTasksOf(withLiveState(r.server, status), time.Now())
			estimate, _ := temporal.QueryWith[progress.Estimate](r.server, upgradeID, upgrade.QueryTimeRemaining, live)
			held := status.AwaitingApproval || status.Phase != upgrade.PhaseRunning && status.Progress == nil
			message := status.Message
			for _, task := range live.Tasks {
				if task.Progress != nil {
					message += ": " + task.Progress.String()
				}
			}
			readings = append(readings, reading{shown: time.Duration(*estimate.TimeRemaining), message: message, held: held})
			times = append(times, time.Now())
		})
	})
	var heldLater time.Duration
	for i := range slices.Backward(readings) {
		if readings[i].held {
			heldLater += readingInterval
		}
		readings[i].truth = outcome.Status.FinishedAt.Sub(times[i]) - heldLater
	}
	return lists.Filter(readings, func(r reading) bool { return r.truth >= finalStretch }), outcome
}

// withLiveState adds to a status what package starter adds: the running tasks as their workflows have them, and their
// latest heartbeats.
func withLiveState(server *temporal.Server, status upgrade.Status) upgrade.Status {
	status.Nodes, status.Clusters = slices.Clone(status.Nodes), slices.Clone(status.Clusters)
	for _, node := range slices.Clone(status.Nodes) {
		if len(status.Nodes) > upgrade.LargePool && node.State == upgrade.TaskRunning {
			live, _ := temporal.Query[[]upgrade.Task](server, node.WorkflowID, upgrade.QueryTasks)
			for _, task := range live {
				if i := slices.IndexFunc(status.Nodes, func(t upgrade.Task) bool { return t.Name == task.Name }); i >= 0 {
					status.Nodes[i] = task
				}
			}
		}
	}
	for _, tasks := range [][]upgrade.Task{status.Nodes, status.Clusters} {
		for i, task := range tasks {
			if wait, found := server.Heartbeat(task.WorkflowID, task.Activity).(upgrade.Wait); found && task.Current() != "" {
				tasks[i].Wait = wait
			}
		}
	}
	return status
}

func describeReadings(readings []reading) string {
	return strings.Join(lists.Map(readings, func(r reading) string {
		return fmt.Sprintf("shown %8s  truth %8s  %+4.0f%%  %s", r.shown, r.truth.Round(time.Second), 100*r.error(), r.message)
	}), "\n")
}

func isAccurate(r reading) bool { return math.Abs(r.error()) <= tolerance }

func TestTheTimeRemainingIsAccurateAfterTheFirstWave(t *testing.T) {
	pause := func(during string, nth int) []Incident {
		return []Incident{{Fault: FaultPause, During: during, Nth: nth, Duration: 15 * time.Minute}}
	}
	plainNodes := func(count int) func(*Scenario) {
		return func(s *Scenario) {
			s.PlainNodes, s.DedicatedNodes, s.Request.Selector, s.Request.MaxUnavailable = count, true, "", "3"
			for i := range count {
				s.Request.Nodes = append(s.Request.Nodes, fmt.Sprint("plain-", i))
			}
		}
	}
	for name, change := range map[string]func(*Scenario){
		"Kafka":                              func(*Scenario) {},
		"Redpanda":                           func(s *Scenario) { s.System = brokers.Redpanda },
		"three brokers in three zones":       func(s *Scenario) { s.Racks = 3 },
		"six brokers in three zones":         func(s *Scenario) { s.Brokers, s.Racks = 6, 3 },
		"the lazy strategy":                  func(s *Scenario) { s.Request.Strategy = upgrade.StrategyLazy },
		"a throttle":                         func(s *Scenario) { s.Request.Throttle = 10 << 20 },
		"kept disks":                         func(s *Scenario) { s.Request.Disk, s.Request.Provider = upgrade.DiskKeep, ProviderReboot },
		"rebuilt disks":                      func(s *Scenario) { s.Request.Disk = upgrade.DiskRebuild },
		"a canary":                           func(s *Scenario) { s.Request.Canary = 1 },
		"nodes with and without brokers":     func(s *Scenario) { s.PlainNodes, s.DedicatedNodes = 3, true },
		"only nodes without brokers":         plainNodes(12),
		"a large pool":                       plainNodes(upgrade.LargePool + 10),
		"a pause that holds up a first step": func(s *Scenario) { s.Incidents = pause("AwaitMachine", 1) },
		"a pause during the first move":      func(s *Scenario) { s.Incidents = pause("AwaitEmpty", 1) },
		"a blocker in the first wave": func(s *Scenario) {
			s.Incidents = []Incident{{Fault: FaultQuota, During: "InspectWave", Nth: 1, Duration: 15 * time.Minute}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := basicScenario(brokers.Kafka)
			s.CopyRate, s.PollInterval, s.Request = 20<<20, 10*time.Second, upgrade.Request{Selector: "pool=old", Provider: ProviderReplace}
			change(&s)
			readings, outcome := readTimeRemaining(t, s, func(r *run) { r.cloud.BootDelay = 2 * time.Minute })
			requireSuccess(t, s, outcome)
			require.NotEmpty(t, readings)
			t.Logf("%+.0f%% just after the first wave", 100*readings[0].error())
			assert.True(t, lists.All(readings, isAccurate), describeReadings(readings))
			assert.Nil(t, outcome.Status.TimeRemaining)
		})
	}
}
