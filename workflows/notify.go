package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// deliveryTimeout is how long a receiver is tried.
const deliveryTimeout = time.Hour

// Notification is the input of Notify.
type Notification struct {
	Event     upgrade.Event `json:"event"`
	Receivers []string      `json:"receivers"`
}

// Notify delivers one event. It outlives its upgrade, which so never waits for a receiver.
func Notify(ctx workflow.Context, in Notification) error {
	return inParallel(ctx, in.Receivers, func(ctx workflow.Context, receiver string) error {
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
			Summary: "tell " + receiver, StartToCloseTimeout: time.Minute, ScheduleToCloseTimeout: deliveryTimeout,
			RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 5 * time.Minute},
		})
		return workflow.ExecuteActivity(ctx, activities.DeliverName, activities.Delivery{Receiver: receiver, Event: in.Event}).Get(ctx, nil)
	})
}
