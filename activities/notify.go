package activities

import (
	"context"
	"errors"
	"fmt"

	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/notify"
	"github.com/decant/decant/upgrade"
)

// Delivery is one event for one receiver.
type Delivery struct {
	Receiver string        `json:"receiver"`
	Event    upgrade.Event `json:"event"`
}

// Deliver makes one attempt to send an event. The other activities retry by polling, but Deliver returns its error and
// lets Temporal retry it, because a delivery may be abandoned in the end.
func (a *Activities) Deliver(ctx context.Context, in Delivery) error {
	receiver, known := a.Receivers[in.Receiver]
	if !known {
		return fmt.Errorf("receiver %s is not in this worker's configuration", in.Receiver)
	}
	err := receiver.Send(ctx, in.Event)
	if errors.Is(err, notify.ErrRejected) {
		return temporal.NewNonRetryableApplicationError(err.Error(), "Rejected", nil)
	}
	return err
}
