package provider

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/model"
)

// Foreign is the state that StateIfOwned returns for a machine that the provider cannot identify as its own.
const Foreign State = "foreign"

// OwnershipChecker is a Provider that checks whether it owns a machine before it reports the machine's state, and so
// can be asked about any node. Provider.State assumes that the provider owns the machine, and may report another
// provider's running machine as Gone.
type OwnershipChecker interface {
	// StateIfOwned returns the machine's state, or Foreign if the machine may belong to somebody else. It returns Off
	// or Gone only if the provider has identified the machine as its own.
	StateIfOwned(ctx context.Context, machine model.Machine) (State, error)
}

// HasOwnershipChecker reports whether any of the providers is an OwnershipChecker.
func HasOwnershipChecker(providers map[string]Provider) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(providers)), func(p Provider) bool {
		_, isReader := p.(OwnershipChecker)
		return isReader
	})
}

// queryTimeout keeps a provider that hangs from delaying the other providers indefinitely.
const queryTimeout = 30 * time.Second

// QueryProviders asks every OwnershipChecker for a machine's state. It returns the answers by provider name, and leaves
// out the providers that answer Foreign.
//
// knownOwner names the provider that is known to own the machine, and may be empty. If that provider answers Foreign or
// is not an OwnershipChecker, QueryProviders calls its State method instead.
func QueryProviders(ctx context.Context, providers map[string]Provider, knownOwner string, machine model.Machine) map[string]health.ProviderAnswer {
	answers := map[string]health.ProviderAnswer{}
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		state, err := Foreign, error(nil)
		if reader, isReader := providers[name].(OwnershipChecker); isReader {
			state, err = reader.StateIfOwned(ctx, machine)
		}
		if err == nil && state == Foreign && name == knownOwner {
			state, err = providers[name].State(ctx, machine)
		}
		cancel()
		if err != nil || state != Foreign {
			answers[name] = health.ProviderAnswer{State: string(state), Err: err, OffOrGone: state == Off || state == Gone}
		}
	}
	return answers
}
