package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"
)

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
