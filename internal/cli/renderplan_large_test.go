package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

const largePoolSize = 50

// largePool is 50 Kafka brokers in three racks, with three KRaft controllers, a web application on every node and a
// database on twelve of them. A provider replaces the machines.
func largePool() *plantest.World {
	racks, brokersInRack := make([]string, largePoolSize), [3][]int32{}
	for i := range racks {
		racks[i] = fmt.Sprintf("eu-west-1%c", 'a'+i%3)
		brokersInRack[i%3] = append(brokersInRack[i%3], int32(10+i))
	}
	w := plantest.NewWorld(racks...)
	w.MachineAction = model.MachineReplace
	w.Estimates.CopyRate, w.Estimates.MachineTime = 100<<20, upgrade.Duration(5*time.Minute)
	w.AddControllers("old-0", "old-1", "old-2")
	state := &w.Cluster.State
	state.Partitions = nil
	for i := range state.Brokers {
		state.Brokers[i].Disk = &observed.Disk{Free: 4 << 40, Total: 8 << 40}
	}
	for i := range 2000 {
		partition := plantest.Partition(fmt.Sprint("events-", i), int64(1+i%7)<<30)
		for _, brokers := range brokersInRack {
			partition.Replicas = append(partition.Replicas, brokers[i%len(brokers)])
		}
		state.Partitions = append(state.Partitions, partition)
	}
	for i, node := range w.OldNodes() {
		w.AddAppPod("Deployment", "web", node, "emptyDir:tmp:/tmp")
		if i < 12 {
			w.AddAppPod("StatefulSet", "postgres", node, "local:data:/var/lib/postgresql")
		}
	}
	return w
}

// Each case runs the real planner, so that the plan has the waves, notes and blockers that a user would see.
func TestAPlanOfFiftyBrokersFitsAFewScreens(t *testing.T) {
	const maxLines = 120
	for name, c := range map[string]struct {
		arrange     func(*plantest.World)
		lastSection string
		// merged is how a note or blocker that applies to many nodes is listed.
		merged string
	}{
		"a move": {arrange: func(*plantest.World) {}, lastSection: "Notes:"},
		"a rebuild, with a note for each broker": {
			func(w *plantest.World) { w.Request.Disk = upgrade.DiskRebuild }, "Notes:", "49 more: broker-1 to broker-49",
		},
		"a blocker on each node": {func(w *plantest.World) {
			for i, node := range w.OldNodes() {
				w.AddPod(fmt.Sprint("debug-", i), node, "")
			}
		}, "Blockers,", "49 more: streaming/debug-1 to streaming/debug-49 (with old-1 to old-49)"},
	} {
		t.Run(name, func(t *testing.T) {
			w := largePool()
			c.arrange(w)
			plan := w.Plan(w.OldNodes()...)
			require.Len(t, plan.Nodes, largePoolSize)
			text := renderPlan(plan, "https://k8s", planWidth)
			t.Log("\n" + text)

			lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
			assert.LessOrEqual(t, len(lines), maxLines)
			for _, line := range lines {
				assert.LessOrEqual(t, utf8.RuneCountInString(line), planWidth, line)
			}

			sections := strings.Split(text, "\n\n")
			for i, heading := range []string{"Plan for 50 nodes", "Summary:", "Data that will be destroyed:", "Waves, in order:", "Steps for each node:"} {
				require.True(t, strings.HasPrefix(sections[i], heading), "section %d is not %q", i, heading)
			}
			assert.True(t, strings.HasPrefix(sections[len(sections)-1], c.lastSection))
			assert.Equal(t, plan.Blocked(), strings.Contains(sections[1], "BLOCKED"))
			assert.Contains(t, sections[1], "50 brokers and 3 voters")
			assert.ElementsMatch(t, pvcsOf(plan), pvcsNamedIn(sections[2]))
			assert.Len(t, pvcsOf(plan), largePoolSize+3+12)
			for _, node := range plan.Nodes {
				assert.Regexp(t, fmt.Sprintf(` %s +%s +%d `, node.Name, node.Broker.Pod, *node.Broker.ID), sections[3])
			}

			assert.Contains(t, text, c.merged)
			unwrapped := strings.Join(strings.Fields(text), " ")
			for _, note := range plan.Notes {
				assert.LessOrEqual(t, strings.Count(unwrapped, note), 1, note)
			}
			for _, blocker := range plan.Blockers {
				assert.LessOrEqual(t, strings.Count(unwrapped, blocker.Message), 1, blocker)
				assert.LessOrEqual(t, strings.Count(unwrapped, blocker.Fix), 1, blocker)
			}
		})
	}
}

func pvcsOf(plan upgrade.Plan) (pvcs []string) {
	for _, member := range membersOf(plan) {
		pvcs = append(pvcs, member.DeletesClaims...)
	}
	for _, data := range plan.Losses {
		pvcs = append(pvcs, lists.Map(data.Volumes, func(volume upgrade.LostVolume) string { return volume.Name })...)
	}
	return pvcs
}

var listOfPVCs = regexp.MustCompile(`\d+ PVCs.*: (.*)`)

// pvcsNamedIn reads the names of the PVCs back from the section on destroyed data.
func pvcsNamedIn(section string) (pvcs []string) {
	const continuation = "\n             "
	for _, match := range listOfPVCs.FindAllStringSubmatch(strings.ReplaceAll(section, continuation, " "), -1) {
		pvcs = append(pvcs, expandRanges(match[1])...)
	}
	return pvcs
}
