package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

const fixedSeeds = "1-300"

var seeds = flag.String("seeds", fixedSeeds, "the seeds to run, as FIRST-LAST; a single one also prints its trace")

var onlyChains = flag.Bool("chains", false, "make every seed's scenario one that suits a chain through zones")

func TestMain(m *testing.M) {
	// A run allocates much and keeps little, so collecting garbage less often saves a lot of time.
	debug.SetGCPercent(1600)
	os.Exit(m.Run())
}

func TestSeeds(t *testing.T) {
	var first, last uint64
	if n, _ := fmt.Sscanf(*seeds, "%d-%d", &first, &last); n == 1 {
		last = first
	}
	require.True(t, 0 < first && first <= last, "-seeds %s is neither a seed nor a range such as 1-300", *seeds)
	counts := statistics{counts: map[string]int{}}
	t.Run("seed", func(t *testing.T) {
		for seed := first; seed <= last; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				scenario := drawScenario(seed)
				if *onlyChains {
					scenario = drawScenarioWith(seed, 1)
				}
				outcome := Run(t, scenario)
				counts.add(scenario, outcome)
				if first == last {
					described, _ := json.Marshal(scenario)
					fmt.Printf("%s\n%s\n", described, strings.Join(outcome.Trace, "\n"))
				}
				if len(outcome.Violations) > 0 {
					t.Errorf("%s\nreplay: go test ./test/sim -run TestSeeds -seeds %d -chains=%t", outcome.Violations[0], seed, *onlyChains)
				}
			})
		}
	})
	if first < last && (testing.Verbose() || *seeds != fixedSeeds) {
		for _, name := range slices.Sorted(maps.Keys(counts.counts)) {
			fmt.Printf("%7d  %s\n", counts.counts[name], name)
		}
	}
	if *seeds == fixedSeeds {
		counts.requireCoverage(t)
	}
}

// statistics counts the requests, faults, blockers and endings of many runs.
type statistics struct {
	mutex  sync.Mutex
	counts map[string]int
}

func (c *statistics) add(scenario Scenario, outcome Outcome) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.counts["runs"]++
	c.counts[strings.TrimSpace(fmt.Sprint("ended: ", outcome.Status.Phase, " ", outcome.Status.Abort, " ", outcome.AbortedFor))]++
	c.counts[fmt.Sprint("request: ", scenario.System, " ", scenario.Request.Disk)]++
	if len(outcome.Violations) > 0 {
		c.counts["runs with a violation or a hang"]++
	}
	if outcome.BrokerChangedZone {
		c.counts["runs in which a broker changed zones"]++
	}
	if slices.ContainsFunc(outcome.Status.Clusters, func(task upgrade.Task) bool { return strings.Contains(task.Why, "one broker short") }) {
		c.counts["runs in which a broker returned to the first zone of a chain"]++
	}
	if scenario.NoLateWriteWait {
		c.counts["runs without the wait for late writes"]++
	}
	if len(outcome.LateWriteLeftovers) > 0 {
		c.counts["runs without the wait in which a late write left something behind"]++
	}
	for _, reason := range outcome.BlockerReasons {
		c.counts["blocked: "+string(reason)]++
	}
	for _, injected := range outcome.Faults {
		c.counts["fault: "+string(injected.Fault)]++
		if slices.Contains(commonFaults, injected.Fault) || injected.Fault == FaultAbort {
			c.counts["incident during: "+injected.Activity]++
		}
	}
	for _, write := range outcome.Writes {
		if strings.HasPrefix(write, "delete claim") {
			c.counts["PVCs deleted"]++
		}
	}
}

// requireCoverage keeps the seeds from passing only because little happens in them.
func (c *statistics) requireCoverage(t *testing.T) {
	assert.Greater(t, c.counts["ended: succeeded"], c.counts["runs"]/2)
	assert.Greater(t, c.counts["PVCs deleted"], c.counts["runs"]/2)
	assert.Positive(t, c.counts["runs in which a broker returned to the first zone of a chain"])
	for _, fault := range slices.Concat(commonFaults, readFaults, writeFaults, []Fault{FaultAbort, FaultOtherUpgrade, FaultNodeDeath, FaultRebuild}) {
		assert.Positive(t, c.counts["fault: "+string(fault)], fault)
	}
	for _, activity := range []string{
		"Lock", "Cordon", "Decommission", "AwaitEmpty", "StopMembers", "AwaitOut", "DeleteClaims",
		"Drain", "GiveUpMachine", "AwaitReturn", "HandBack", "ScaleAway",
	} {
		assert.Positive(t, c.counts["incident during: "+activity], activity)
	}
}

func TestSameSeedGivesTheSameTrace(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed+1), func(t *testing.T) {
			t.Parallel()
			require.Equal(t, Run(t, drawScenario(seed+1)).Trace, Run(t, drawScenario(seed+1)).Trace)
		})
	}
}
