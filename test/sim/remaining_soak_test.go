//go:build soak

package sim

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/upgrade"
)

var estimateSeeds = flag.String("estimate-seeds", "1-100", "the seeds of TestTheTimeRemainingOfRandomUpgrades, as FIRST-LAST; a single one also prints its readings")

// drawSteadyUpgrade returns a random upgrade of a whole pool without faults. Its brokers and machines are up to ten
// times as slow as the plan assumes, or faster.
func drawSteadyUpgrade(seed uint64) (Scenario, func(*run)) {
	s, rng := drawScenario(seed), timeline.NewRandom(seed).For("time remaining")
	s.Incidents, s.FaultRates, s.Database, s.NoLateWriteWait, s.PollInterval = nil, nil, Database{}, false, 10*time.Second
	s.Request.Nodes, s.Request.Selector, s.Request.AllowDataLossOf = nil, "pool=old", nil
	s.CopyRate = timeline.Pick[int64](rng, 10, 40, 150) << 20
	scale := timeline.Pick[int64](rng, 1, 4, 10)
	for i := range s.Topics {
		s.Topics[i].Bytes *= scale
	}
	s.DiskBytes = 1 << 40
	bootDelay, removalDelay := rng.Between(20*time.Second, 4*time.Minute), rng.Between(10*time.Second, time.Minute)
	return s, func(r *run) { r.cloud.BootDelay, r.cloud.RemovalDelay = bootDelay, removalDelay }
}

func TestTheTimeRemainingOfRandomUpgrades(t *testing.T) {
	var first, last uint64
	if n, _ := fmt.Sscanf(*estimateSeeds, "%d-%d", &first, &last); n == 1 {
		last = first
	}
	var mutex sync.Mutex
	var afterFirstWave, all []reading
	t.Run("seed", func(t *testing.T) {
		for seed := first; seed <= last; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				s, prepare := drawSteadyUpgrade(seed)
				readings, outcome := readTimeRemaining(t, s, prepare)
				if first == last {
					fmt.Printf("%s\n%s\n%s\n", strings.Join(outcome.Trace, "\n"), describeSteps(outcome.Status), describeReadings(readings))
				}
				// Some random requests cannot be met, such as a move without surge brokers in a cluster that needs them.
				if outcome.Status.Phase != upgrade.PhaseSucceeded || len(readings) == 0 {
					return
				}
				if share := len(lists.Filter(readings, isAccurate)) * 100 / len(readings); !isAccurate(readings[0]) || share < 90 {
					t.Logf("%+.0f%% after the first wave, and %d%% of the readings are accurate: %s, %d brokers, %d racks, disk %s, %s, %s, maxUnavailable %s, surge %s, canary %d, blockers %v",
						100*readings[0].error(), share, s.System, s.Brokers, s.Racks, s.Request.Disk, s.Request.Provider, s.Request.Strategy,
						s.Request.MaxUnavailable, s.Request.Surge, s.Request.Canary, outcome.BlockerReasons)
				}
				mutex.Lock()
				defer mutex.Unlock()
				afterFirstWave, all = append(afterFirstWave, readings[0]), append(all, readings...)
			})
		}
	})
	require.GreaterOrEqual(t, 2*len(afterFirstWave), int(last-first+1), "too few upgrades succeeded")
	for name, readings := range map[string][]reading{"just after the first wave": afterFirstWave, "from then on": all} {
		errors := lists.Map(readings, func(r reading) float64 { return math.Abs(r.error()) })
		slices.Sort(errors)
		accurate := len(lists.Filter(readings, isAccurate))
		t.Logf("%s: %d of %d readings are within %.0f%%; the median error is %.1f%%, and the largest %.0f%%",
			name, accurate, len(readings), 100*tolerance, 100*errors[len(errors)/2], 100*errors[len(errors)-1])
		assert.GreaterOrEqual(t, float64(accurate)/float64(len(readings)), 0.9, name)
	}
}

func describeSteps(status upgrade.Status) string {
	var lines []string
	for _, task := range slices.Concat(status.Nodes, status.Clusters) {
		for _, step := range task.Steps {
			lines = append(lines, fmt.Sprintf("%s: %s took %s, waited %s, and copied %s in %s, with a ramp of %s", task.Name, step.Step.Label(),
				step.FinishedAt.Sub(step.StartedAt).Round(time.Second), step.Waited, step.Copied, step.Copying, step.RampUp))
		}
	}
	return strings.Join(lines, "\n")
}
