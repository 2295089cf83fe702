package activities

import (
	"errors"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// provider returns the named provider, or a blocker if the worker has none of that name.
func (a *Activities) provider(name string) (provider.Provider, error) {
	if found, ok := a.Providers[name]; ok {
		return found, nil
	}
	return nil, providerError(name, errors.New("this provider is not in this worker's configuration"))
}

// providerError describes the error of a provider as a blocker. It returns nil for nil.
func providerError(name string, err error) error {
	if err == nil {
		return nil
	}
	reason, fix := upgrade.ReasonUnreachable, "Check that the provider's service is running, and check its entry in the worker's configuration."
	refused := provider.IsRefusal(err)
	if refused {
		reason, fix = upgrade.ReasonProvider, "Fix the problem that the provider reports. Decant keeps retrying."
	}
	return &blockerError{Blocker: upgrade.Blocker{Reason: reason, Subject: "provider " + name, Message: err.Error(), Fix: fix}, isDefinite: refused}
}
