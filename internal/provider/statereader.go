package provider

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
)

// Foreign is the state that a StateReader reports for a machine that it cannot identify as its own.
const Foreign State = "foreign"

// StateReader is a Provider that can be asked about the machine of any node. Provider.State is not safe for that: it
// assumes that the machine belongs to the provider, so it may report an unknown name as Gone.
type StateReader interface {
	// MachineState returns Off or Gone only for the exact machine behind the node, and Foreign for a machine that may
	// belong to somebody else.
	MachineState(ctx context.Context, machine model.Machine) (State, error)
}

// HasStateReader reports whether any of the providers is a StateReader.
func HasStateReader(providers map[string]Provider) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(providers)), func(p Provider) bool {
		_, isReader := p.(StateReader)
		return isReader
	})
}

// queryTimeout keeps a provider that hangs from delaying the other providers indefinitely.
const queryTimeout = 30 * time.Second

// QueryProviders asks every StateReader for a machine's state. It returns the answers by provider name, and leaves out
// the answer Foreign.
//
// knownProvider, if it is not empty, names the provider that is known to own the machine. If that provider is not a
// StateReader, or answers Foreign, its State method is used instead.
func QueryProviders(ctx context.Context, providers map[string]Provider, knownProvider string, machine model.Machine) map[string]health.ProviderAnswer {
	answers := map[string]health.ProviderAnswer{}
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		state, err := Foreign, error(nil)
		if reader, isReader := providers[name].(StateReader); isReader {
			state, err = reader.MachineState(ctx, machine)
		}
		if err == nil && state == Foreign && name == knownProvider {
			state, err = providers[name].State(ctx, machine)
		}
		cancel()
		if err != nil || state != Foreign {
			answers[name] = health.ProviderAnswer{State: string(state), Err: err, Stopped: state == Off || state == Gone}
		}
	}
	return answers
}
