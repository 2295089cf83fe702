package activities

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// throttleNotes returns a plan's notes about `throttle: auto`: each cluster's ceiling, and the signals that are left out.
func (a *Activities) throttleNotes(ctx context.Context, request upgrade.Request, decision model.Decision) []string {
	if request.WithDefaultThrottle().Throttle != upgrade.ThrottleAuto || request.Disk != upgrade.DiskMove || decision.Plan.Bytes == 0 {
		return nil
	}
	return notesFromAdapters(ctx, a, decision.Clusters, describePacing)
}

func describePacing(ctx context.Context, ref model.ClusterRef, pacer system.Pacer) (notes []string) {
	limits, err := pacer.ThrottleLimits(ctx)
	switch {
	case err != nil:
		return []string{fmt.Sprintf("Decant could not read whether %s has a throttle of its own. If it has, that throttle is the ceiling.", ref)}
	case limits.LeftAlone != "":
		notes = append(notes, fmt.Sprintf("In %s, %s.", ref, limits.LeftAlone))
	case limits.Ceiling > 0:
		notes = append(notes, fmt.Sprintf("Decant paces the copying in %s, up to the cluster's own throttle of %s.", ref, limits.Ceiling))
	}
	reader, hasGroups := pacer.(system.ConsumerGroupReader)
	if !hasGroups {
		return append(notes, fmt.Sprintf("Decant cannot read the consumer lag in %s, and paces the copying without it.", ref))
	}
	if _, denied, err := reader.ConsumerGroups(ctx); err != nil {
		notes = append(notes, fmt.Sprintf("Decant could not read the consumer lag in %s. It copies slowly for as long as that lasts.", ref))
	} else if len(denied) > 0 {
		const noRight = "Decant paces the copying in %s without the consumer lag of %s, because its user lacks the right Describe on those groups."
		notes = append(notes, fmt.Sprintf(noRight, ref, wording.Enumerate(denied)))
	}
	return notes
}
