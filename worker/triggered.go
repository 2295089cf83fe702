package worker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/upgrade"
)

// validateTriggered checks the triggered settings at start-up. A mistake in them would otherwise show only in the
// middle of a drain.
func (c Config) validateTriggered() error {
	r := c.Triggered
	if len(r.Nodes) > 0 || r.Selector != "" || r.Disk != "" || r.Provider != "" || r.Trigger != "" || r.PlanFingerprint != "" ||
		r.DiskSurvives || r.DryRun || r.Expect != nil || r.Canary != 0 {
		return errors.New("triggered: nodes, selector, disk, diskSurvives, provider, trigger, expect, canary, planFingerprint and dryRun " +
			"must be left out, because the drain or the lifecycle hook determines them")
	}
	for _, name := range r.Gates {
		if _, known := c.Gates[name]; !known {
			return fmt.Errorf("triggered.gates: %q is not defined under gates", name)
		}
	}
	if err := guard.DrainRequest(r, "node", upgrade.DiskMove).Validate(); err != nil {
		return errors.New("triggered: " + strings.TrimPrefix(err.Error(), "bad request: "))
	}
	return nil
}
