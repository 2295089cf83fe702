package doctor

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// checkLeftovers takes nil for a Temporal that cannot be asked.
func (s Setup) checkLeftovers(ctx context.Context, upgrades *starter.Client) []Check {
	all := Check{Name: "leftovers"}
	if s.Kube == nil {
		return []Check{all.skip(noKubernetes)}
	}
	remains, err := within(ctx, s.Kube.Leftovers)
	switch {
	case err != nil:
		return []Check{all.skip("cannot look for them: " + err.Error())}
	case len(remains) == 0:
		return []Check{all.ok("no upgrade has marks on Kubernetes objects")}
	}
	return each(remains, func(left *kube.Leftovers) Check { return checkRun(ctx, upgrades, left.Run) })
}

func checkRun(ctx context.Context, upgrades *starter.Client, run upgrade.Run) Check {
	check := Check{Name: "leftovers", Subject: run.Upgrade}
	const unasked = "it has marks on Kubernetes objects, and Temporal cannot tell whether it still runs"
	if upgrades == nil {
		return check.skip(unasked)
	}
	cleanup := fmt.Sprintf("`decant cleanup %s` shows and undoes what it left.", run.Upgrade)
	switch known, running, err := upgrades.Knows(ctx, run); { // it has a timeout of its own
	case err != nil:
		return check.skip(unasked + ": " + err.Error())
	case running:
		return check.ok("it still runs")
	case known:
		return check.fail("it has ended, and its marks keep other upgrades out", cleanup)
	}
	return check.warn("it has marks on Kubernetes objects, and this Temporal does not know it", "Make sure that it runs on no other. Then "+cleanup)
}
