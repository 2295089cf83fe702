package doctor

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// checkLeftovers looks for the locks, cordons and annotations that ended upgrades have left behind. upgradeClient is
// nil if Temporal cannot be used.
func (s Setup) checkLeftovers(ctx context.Context, upgradeClient *starter.Client) []Check {
	checkWithoutSubject := Check{Name: "leftovers"}
	if s.Kube == nil {
		return []Check{checkWithoutSubject.skip(skippedForKubernetes)}
	}
	leftovers, err := withTimeout(ctx, s.Kube.Leftovers)
	switch {
	case err != nil:
		return []Check{checkWithoutSubject.skip("cannot look for leftovers: " + err.Error())}
	case len(leftovers) == 0:
		return []Check{checkWithoutSubject.ok("no upgrade has locks, cordons or annotations on Kubernetes objects")}
	}
	return inParallel(leftovers, func(left *kube.Leftovers) Check { return checkLeftoversOf(ctx, upgradeClient, left.Run) })
}

func checkLeftoversOf(ctx context.Context, upgradeClient *starter.Client, run upgrade.Run) Check {
	check := Check{Name: "leftovers", Subject: run.Upgrade}
	const cannotTell = "the upgrade has locks or annotations on Kubernetes objects, and Temporal cannot tell whether it is still running"
	if upgradeClient == nil {
		return check.skip(cannotTell)
	}
	cleanup := fmt.Sprintf("Run `decant cleanup %s` to see and undo what the upgrade left behind.", run.Upgrade)
	switch known, running, err := upgradeClient.Knows(ctx, run); { // Knows has its own timeout
	case err != nil:
		return check.skip(cannotTell + ": " + err.Error())
	case running:
		return check.ok("the upgrade is still running")
	case known:
		return check.fail("the upgrade has ended, but its locks still block other upgrades", cleanup)
	}
	return check.warn("the upgrade has locks or annotations on Kubernetes objects, but this Temporal server does not know it",
		"First make sure that no other Temporal server is running the upgrade. "+cleanup)
}
