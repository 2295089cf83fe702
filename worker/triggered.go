package worker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/upgrade"
)

// validateTriggered finds now what would otherwise fail in the middle of somebody's drain.
func (c Config) validateTriggered() error {
	r := c.Triggered
	if len(r.Nodes) > 0 || r.Selector+string(r.Disk)+r.Provider+string(r.Trigger)+r.PlanFingerprint != "" || r.DiskSurvives || r.DryRun || r.Expect != nil || r.Canary != 0 {
		return errors.New("triggered: nodes, selector, disk, diskSurvives, provider, trigger, expect, canary, planFingerprint and dryRun follow from the drain or the hook, and must be left out")
	}
	for _, name := range r.Gates {
		if _, known := c.Gates[name]; !known {
			return fmt.Errorf("triggered.gates: %q is not under gates", name)
		}
	}
	if err := guard.DrainRequest(r, "node", upgrade.DiskMove).Validate(); err != nil {
		return errors.New("triggered: " + strings.TrimPrefix(err.Error(), "bad request: "))
	}
	return nil
}
