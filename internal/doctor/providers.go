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
	return checkEach(slices.Sorted(maps.Keys(s.Providers)), func(name string) Check { return s.checkProvider(ctx, name) })
}

func (s Setup) checkProvider(ctx context.Context, name string) Check {
	check := Check{Name: "provider", Subject: name}
	prober, probes := s.Providers[name].(provider.AccessProber)
	switch {
	case !probes:
		return check.skip("this kind of provider has no read-only check")
	case s.Kube == nil && len(s.ProviderNeeds[name]) > 0:
		return check.skip(noKubernetes)
	}
	findings, err := withTimeout(ctx, prober.Probe)
	entry := "providers." + name + " in the configuration"
	if provider.IsRefusal(err) {
		return check.fail(err.Error(), "The provider refused the request. Check Decant's credentials for it, their permissions, and "+entry+".")
	}
	if err != nil {
		return check.fail(err.Error(), "Check the network path to the provider, Decant's credentials for it, and "+entry+".")
	}
	message := findings.Checked + "; not tried: " + findings.NotChecked
	if len(findings.Warnings) > 0 {
		return check.warn(message+". "+strings.Join(findings.Warnings, " "), "If that is not intended, correct it at the provider, or under "+entry+".")
	}
	return check.ok(message)
}
