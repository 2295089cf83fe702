package doctor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/internal/provider"
)

func (s Setup) checkConfiguration() Check {
	check := Check{Name: "configuration"}
	if s.ConfigErr != nil {
		return check.fail(s.ConfigErr.Error(),
			"Correct the file that DECANT_CONFIG names, or config in the Helm chart's values. A worker does not start with an invalid configuration.")
	}
	return check.ok(cmp.Or(s.ConfigPath, "DECANT_CONFIG is not set, so the defaults apply"))
}

func (s Setup) checkProviders(ctx context.Context) []Check {
	if s.ConfigErr != nil {
		return []Check{Check{Name: "provider"}.skip(skippedForConfiguration)}
	}
	return inParallel(slices.Sorted(maps.Keys(s.Providers)), func(name string) Check { return s.checkProvider(ctx, name) })
}

func (s Setup) checkProvider(ctx context.Context, name string) Check {
	check := Check{Name: "provider", Subject: name}
	prober, canProbe := s.Providers[name].(provider.AccessProber)
	switch {
	case !canProbe:
		return check.skip("this kind of provider has no read-only check")
	case s.Kube == nil && len(s.ProviderNeeds[name]) > 0:
		return check.skip(skippedForKubernetes)
	}
	result, err := withTimeout(ctx, prober.Probe)
	entry := "providers." + name + " in the configuration"
	if provider.IsRefusal(err) {
		return check.fail(err.Error(), "The provider refused the request. Check Decant's credentials for it, their permissions, and "+entry+".")
	}
	if err != nil {
		return check.fail(err.Error(), "Check the network path to the provider, Decant's credentials for it, and "+entry+".")
	}
	message := result.Checked + "; not tried: " + result.NotChecked
	if len(result.Warnings) > 0 {
		return check.warn(message+". "+strings.Join(result.Warnings, " "), "If that is not intended, correct it at the provider, or under "+entry+".")
	}
	return check.ok(message)
}

func (s Setup) checkGates(ctx context.Context) []Check {
	if s.ConfigErr != nil {
		return []Check{Check{Name: "gate"}.skip(skippedForConfiguration)}
	}
	return inParallel(slices.Sorted(maps.Keys(s.Gates)), func(name string) Check {
		check := Check{Name: "gate", Subject: name}
		switch firing, err := withTimeout(ctx, s.Gates[name].Firing); {
		case err != nil:
			return check.fail("cannot tell whether any alert is firing: "+err.Error(), "Check Prometheus, and gates."+name+" in the configuration.")
		case len(firing) > 0:
			return check.warn("alerts are firing: "+strings.Join(firing, ", "), "Resolve the alerts. Until then, an upgrade that uses this gate waits.")
		}
		return check.ok("no alert is firing")
	})
}

func (s Setup) checkReceivers() []Check {
	return inParallel(s.Receivers, func(name string) Check {
		return Check{Name: "receiver", Subject: name}.skip("testing the receiver would send a notification")
	})
}
