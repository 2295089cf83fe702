package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/internal/provider"
)

func (s Setup) checkProviders(ctx context.Context) []Check {
	if s.ConfigErr != nil {
		return []Check{Check{Name: "provider"}.skip(noConfiguration)}
	}
	return each(slices.Sorted(maps.Keys(s.Providers)), func(name string) Check { return s.checkProvider(ctx, name) })
}

func (s Setup) checkProvider(ctx context.Context, name string) Check {
	check := Check{Name: "provider", Subject: name}
	prober, probes := s.Providers[name].(provider.Prober)
	switch {
	case !probes:
		return check.skip("it has no read to try")
	case s.Kube == nil && len(s.ProviderNeeds[name]) > 0:
		return check.skip(noKubernetes)
	}
	findings, err := within(ctx, prober.Probe)
	entry := "providers." + name + " in the configuration"
	if provider.Refused(err) {
		return check.fail(err.Error(), "Mend what it names: the credentials that Decant has for it, their permissions, or "+entry+".")
	}
	if err != nil {
		return check.fail(err.Error(), "Check that Decant has credentials for it, that the network lets Decant through, and "+entry+".")
	}
	message := findings.Seen + "; not tried: " + findings.Untried
	if len(findings.Doubts) > 0 {
		return check.warn(message+". "+strings.Join(findings.Doubts, " "), "Unless that is meant, mend it at the provider, or under "+entry+".")
	}
	return check.ok(message)
}
