package e2e

// This test crashes the worker at every step. Each case runs in two labs: once undisturbed, and once with the worker
// killed before and after every write that it makes. Both runs must change the same things.

import (
	"flag"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

var (
	allCrashes = flag.Bool("all-crashes", false, "run the whole crash matrix")
	crashSteps = flag.String("crash-steps", ".", "with -all-crashes, crash only in the steps that match, to narrow a failure down")
)

type crashCase struct {
	name    string
	lab     lab.Options
	request []string
	// workers is the number of workers in the run with crashes. Only the worker that writes is killed and replaced.
	workers int
	// defaultSteps matches the steps, as Workflow.Activity, in which the worker is killed without -all-crashes.
	defaultSteps string
}

var (
	moveOne = []string{"--nodes", "old-0", "--provider", "lab", "--throttle", "1GiB"}
	keepOne = []string{"--nodes", "old-0", "--provider", "lab-reboot", "--disk", "keep"}
)

// Three brokers at replication factor 3 cannot move without a surge.
var crashMatrix = []crashCase{
	{name: "move on Redpanda", lab: lab.Options{System: lab.Redpanda, MoveTime: fastMove}, request: moveOne, workers: 2, defaultSteps: `^UpgradeNode\.`},
	{name: "keep on Redpanda", lab: lab.Options{System: lab.Redpanda}, request: keepOne, workers: 1},
	{name: "move on Kafka", lab: lab.Options{System: lab.Kafka, MoveTime: fastMove, BytesPerBroker: 2 << 20}, request: moveOne, workers: 1},
	{name: "keep on Kafka", lab: lab.Options{System: lab.Kafka, Colocate: true, BytesPerBroker: 2 << 20}, request: keepOne, workers: 2},
}

func TestACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, c := range crashMatrix {
		if c.defaultSteps != "" || *allCrashes {
			t.Run(c.name, c.compare)
		}
	}
}

func (c crashCase) compare(t *testing.T) {
	t.Parallel()
	steps := c.defaultSteps
	if *allCrashes {
		steps = *crashSteps
	}
	withoutCrashes, crashing := &workerPool{size: 1}, &workerPool{size: c.workers, crashSteps: regexp.MustCompile(steps)}
	var want, got []string
	t.Run("run", func(t *testing.T) { // This call returns once both parallel subtests have ended.
		t.Run("with crashes", func(t *testing.T) { got = c.run(t, crashing) })
		t.Run("without crashes", func(t *testing.T) { want = c.run(t, withoutCrashes) })
	})
	if t.Failed() {
		return
	}
	require.NotEmpty(t, want)
	assert.Equal(t, want, got, "what the upgrade has changed")
	t.Log(strings.Join(want, "\n"))

	require.NotEmpty(t, crashing.killedPIDs)
	for point := range withoutCrashes.reached {
		// Whether a write is refused, as for a conflict, can be a matter of chance.
		if point.moment != afterRefusal && crashing.crashesAt(point) {
			assert.NotEmpty(t, crashing.reached[point], "no crash in %s %s %s", point.step, point.moment, point.target)
		}
	}
	assert.Len(t, crashing.slotsThatWrote, c.workers, "every worker has made a write")
}

// run runs the upgrade in a new lab, and returns what it has changed.
func (c crashCase) run(t *testing.T, workers *workerPool) []string {
	r := newRunner(t, c.lab)
	before := r.state()
	workers.start(r)
	r.start(c.request...)
	began := time.Now()
	workers.runUntilUpgradeEnds()
	t.Logf("%d points, %d crashes, %s", workers.countReached(), len(workers.killedPIDs), time.Since(began).Round(time.Second))
	return append(changes(before, r.stateAfter(r.awaitCleanEnd(upgrade.PhaseSucceeded))), r.cloudOperations()...)
}
