package provider

import (
	"context"

	"github.com/decant/decant/internal/plan"
)

// Foreign is a Witness's word on a machine that it cannot tell for its own.
const Foreign State = "foreign"

// Witness is a Provider that can be asked about any node's machine. State will not do for that: it counts
// on a request to have named the right provider, and may take a name that it does not know for gone.
type Witness interface {
	// Testify says Off or Gone only of the very machine behind the node.
	Testify(ctx context.Context, machine plan.Machine) (State, error)
}
