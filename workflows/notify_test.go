package workflows

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/upgrade"
)

// eventsFrom runs a scenario against a notifier, and returns the events that were sent after the start event.
func eventsFrom(t *testing.T, scenario func(show func(upgrade.Status), sleep func(time.Duration))) (events []upgrade.Event) {
	environment := newEnvironment()
	// The environment cannot skip time while an activity runs, so a fake replaces the Notify workflow.
	environment.RegisterWorkflowWithOptions(func(_ workflow.Context, in Notification) error {
		if in.Event.Kind != upgrade.EventStarted {
			events = append(events, in.Event)
		}
		return nil
	}, workflow.RegisterOptions{Name: "Notify"})
	environment.ExecuteWorkflow(func(ctx workflow.Context) error {
		var n notifier
		n.open(ctx, []string{"pager"}, upgrade.Status{})
		scenario(func(status upgrade.Status) { n.observe(ctx, status) }, func(d time.Duration) { assert.NoError(t, workflow.Sleep(ctx, d)) })
		return workflow.Sleep(ctx, time.Hour)
	})
	require.NoError(t, environment.GetWorkflowError())
	return events
}

func TestAFlappingBlockerNotifiesOnceAndAgainAfterTheQuietPeriod(t *testing.T) {
	blocked := upgrade.Status{Blockers: []upgrade.Blocker{{Reason: upgrade.ReasonStalled, Subject: "broker-0"}}}
	events := eventsFrom(t, func(show func(upgrade.Status), sleep func(time.Duration)) {
		for range 5 {
			show(upgrade.Status{})
			sleep(time.Second)
			show(blocked)
			sleep(time.Minute)
		}
	})
	require.Len(t, events, 2)
	assert.Equal(t, quietPeriod, events[1].At.Sub(events[0].At).Round(time.Second))
}

func TestTheEventsOfALargePoolAreMergedWithoutLosingANode(t *testing.T) {
	const machines = 600
	events := eventsFrom(t, func(show func(upgrade.Status), sleep func(time.Duration)) {
		for i := range machines {
			show(upgrade.Status{AwaitingNodes: []string{strconv.Itoa(i)}})
			sleep(time.Second)
		}
	})
	notified := 0
	for _, event := range events {
		notified += len(event.Nodes)
	}
	assert.Equal(t, machines, notified)
	assert.Less(t, len(events), maxImmediateEvents+20)
}
