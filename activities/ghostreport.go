package activities

import (
	"context"

	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// ReportGhosts lists the ghost brokers of the named cluster, or of all clusters if the name is empty. It changes
// nothing and does not need Temporal.
func ReportGhosts(ctx context.Context, a *Activities, name string) ([]upgrade.GhostReport, error) {
	snapshot, err := a.snapshotOfCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	reports := []upgrade.GhostReport{}
	for _, found := range snapshot.Clusters {
		if found.HasOnlyControllers() && name == "" {
			continue
		}
		report := upgrade.GhostReport{Cluster: found.Ref.String(), System: found.Ref.System, Ghosts: []upgrade.Ghost{}}
		if ghosts, err := a.readGhosts(ctx, snapshot, found); err != nil {
			report.Error = err.Error()
		} else if report.HeldBy, err = a.Kube.OtherClusterLockHolder(ctx, Owner{}, found.Ref); err != nil {
			return nil, err
		} else {
			report.Ghosts, report.Limit = ghosts, found.State.WhyFencedUnknown
		}
		if onlyVoters := report.Error == "" && len(found.State.Brokers) == 0; !onlyVoters || name != "" {
			reports = append(reports, report)
		}
	}
	return reports, nil
}

// ghostsForPlan lists the ghost brokers of the clusters that a plan has read. If a cluster does not answer this time,
// its suspected ghosts are listed as unproven.
func (a *Activities) ghostsForPlan(ctx context.Context, snapshot observed.Snapshot) []upgrade.Ghost {
	var all []upgrade.Ghost
	for _, found := range snapshot.Clusters {
		if found.Err != nil || len(found.State.SuspectedGhosts()) == 0 {
			continue
		}
		ghosts, err := a.readGhosts(ctx, snapshot, &observed.DiscoveredCluster{Ref: found.Ref, Pods: found.Pods})
		if err != nil {
			ghosts = ghostbroker.ListUnproven(found, err)
		}
		all = append(all, ghosts...)
	}
	return all
}

// readGhosts connects to a cluster, records its id in found, and examines its ghost brokers.
func (a *Activities) readGhosts(ctx context.Context, snapshot observed.Snapshot, found *observed.DiscoveredCluster) ([]upgrade.Ghost, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	cluster, err := a.Catalog.Connect(ctx, found.Ref)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	if found.State, err = cluster.Observe(ctx); err != nil {
		return nil, err
	}
	found.Ref.ID = found.State.ID
	return examineGhosts(ctx, cluster, snapshot, found)
}

// examineGhosts finds the ghost brokers of a cluster that has been observed. It asks every pod for its broker id, and
// asks the cluster which other brokers have copies of each ghost's partitions.
func examineGhosts(ctx context.Context, cluster system.Connection, snapshot observed.Snapshot, found *observed.DiscoveredCluster) ([]upgrade.Ghost, error) {
	if len(found.State.SuspectedGhosts()) == 0 {
		return []upgrade.Ghost{}, nil
	}
	queryCluster(ctx, cluster, found, snapshot.Objects, found.Pods)
	if found.Err != nil {
		return nil, found.Err
	}
	ghosts := ghostbroker.Find(snapshot, found)
	for i := range ghosts {
		ghost := &ghosts[i]
		if !ghost.Proven() {
			continue
		}
		copies, err := cluster.Copies(ctx, ghost.ID)
		if err != nil {
			ghost.Blockers = append(ghost.Blockers, observed.UnreachableBlocker(found.Ref, err))
			continue
		}
		ghost.Blockers = append(ghost.Blockers, ghostbroker.CopyBlockers(found.State, *ghost, copies)...)
		if ghost.Removable() {
			ghost.Why += "; " + safety.CopyEvidence(copies, ghost.ID)
		}
	}
	return ghosts, nil
}
