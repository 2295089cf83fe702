package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"
)

func (s Setup) checkGates(ctx context.Context) []Check {
	if s.ConfigErr != nil {
		return []Check{Check{Name: "gate"}.skip(noConfiguration)}
	}
	return each(slices.Sorted(maps.Keys(s.Gates)), func(name string) Check {
		check := Check{Name: "gate", Subject: name}
		switch firing, err := within(ctx, s.Gates[name].Firing); {
		case err != nil:
			return check.fail("cannot tell whether any alert is firing: "+err.Error(), "Check Prometheus, and gates."+name+" in the configuration.")
		case len(firing) > 0:
			return check.warn("alerts are firing: "+strings.Join(firing, ", "), "Deal with them, or an upgrade that names this gate waits.")
		}
		return check.ok("no alert is firing")
	})
}
