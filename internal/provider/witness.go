package provider

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
)

// Foreign is a Witness's word on a machine that it cannot tell for its own.
const Foreign State = "foreign"

// StateReader is a Provider that can be asked about any node's machine. State will not do for that: it counts
// on a request to have named the right provider, and may take a name that it does not know for gone.
type StateReader interface {
	// MachineState says Off or Gone only of the very machine behind the node.
	MachineState(ctx context.Context, machine model.Machine) (State, error)
}

// HasStateReader reports whether any of the providers is a Witness.
func HasStateReader(providers map[string]Provider) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(providers)), func(p Provider) bool {
		_, testifies := p.(StateReader)
		return testifies
	})
}

// queryTimeout keeps one provider that hangs from holding up the others.
const queryTimeout = 30 * time.Second

// QueryProviders asks every Witness about a machine, and leaves out those that do not know it for their own.
// The provider named as vouched is known to be the machine's, so its State stands where it does not testify.
func QueryProviders(ctx context.Context, providers map[string]Provider, vouched string, machine model.Machine) map[string]health.ProviderAnswer {
	statements := map[string]health.ProviderAnswer{}
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		state, err := Foreign, error(nil)
		if witness, testifies := providers[name].(StateReader); testifies {
			state, err = witness.MachineState(ctx, machine)
		}
		if err == nil && state == Foreign && name == vouched {
			state, err = providers[name].State(ctx, machine)
		}
		cancel()
		if err != nil || state != Foreign {
			statements[name] = health.ProviderAnswer{State: string(state), Err: err, Stopped: state == Off || state == Gone}
		}
	}
	return statements
}
