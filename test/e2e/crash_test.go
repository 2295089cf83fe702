package e2e

// A crash at every step. Each row runs twice, in two labs: once in peace, and once with its worker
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

type crashRow struct {
	name    string
	lab     lab.Options
	request []string
	// workers run at once in the run with crashes. Only the one that writes is killed, and another takes its place.
	workers int
	// always matches the steps, as Workflow.Activity, that crash even without -all-crashes.
	always string
}

var (
	moveOne = []string{"--nodes", "old-0", "--provider", "lab", "--throttle", "1GiB"}
	keepOne = []string{"--nodes", "old-0", "--provider", "lab-reboot", "--disk", "keep"}
)

// Three brokers at replication factor 3 cannot move without a surge.
var crashMatrix = []crashRow{
	{name: "move on Redpanda", lab: lab.Options{System: lab.Redpanda, MoveTime: fastMove}, request: moveOne, workers: 2, always: `^UpgradeNode\.`},
	{name: "keep on Redpanda", lab: lab.Options{System: lab.Redpanda}, request: keepOne, workers: 1},
	{name: "move on Kafka", lab: lab.Options{System: lab.Kafka, MoveTime: fastMove, BytesPerBroker: 2 << 20}, request: moveOne, workers: 1},
	{name: "keep on Kafka", lab: lab.Options{System: lab.Kafka, Colocate: true, BytesPerBroker: 2 << 20}, request: keepOne, workers: 2},
}

func TestACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, row := range crashMatrix {
		if row.always != "" || *allCrashes {
			t.Run(row.name, row.compare)
		}
	}
}

func (row crashRow) compare(t *testing.T) {
	t.Parallel()
	steps := row.always
	if *allCrashes {
		steps = *crashSteps
	}
	peaceful, crashing := &crew{size: 1}, &crew{size: row.workers, crashesIn: regexp.MustCompile(steps)}
	var want, got []string
	t.Run("run", func(t *testing.T) { // it returns once both have ended
		t.Run("with crashes", func(t *testing.T) { got = row.run(t, crashing) })
		t.Run("in peace", func(t *testing.T) { want = row.run(t, peaceful) })
	})
	if t.Failed() {
		return
	}
	require.NotEmpty(t, want)
	assert.Equal(t, want, got, "what the upgrade has changed")
	t.Log(strings.Join(want, "\n"))

	require.NotEmpty(t, crashing.dead)
	for point := range peaceful.passed {
		// Whether a write is refused, as for a conflict, can be a matter of chance.
		if point.side != afterRefusal && crashing.crashesAt(point) {
			assert.NotEmpty(t, crashing.passed[point], "no crash in %s %s %s", point.step, point.side, point.target)
		}
	}
	assert.Len(t, crashing.seatsThatWrote, row.workers, "every worker has had a part")
}

// run returns what the upgrade has changed.
func (row crashRow) run(t *testing.T, workers *crew) []string {
	r := newRig(t, row.lab)
	before := r.state()
	workers.hire(r)
	r.start(row.request...)
	began := time.Now()
	workers.work()
	t.Logf("%d points, %d crashes, %s", workers.points(), len(workers.dead), time.Since(began).Round(time.Second))
	return append(changes(before, r.stateAfter(r.finish(upgrade.PhaseSucceeded))), r.cloudOrders()...)
}
