package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// GhostList is a cluster, and the ghost brokers to remove from it.
type GhostList struct {
	Cluster model.ClusterRef `json:"cluster"`
	Ghosts  []upgrade.Ghost  `json:"ghosts,omitempty"`
	// Notes say which ghost brokers are not removed, and why.
	Notes []string `json:"notes,omitempty"`
	// HasLock is true if Call.Owner already has the cluster's lock.
	HasLock bool `json:"held,omitempty"` // stored histories use this JSON name
}

// FindGhosts parses a request to remove ghost brokers. It returns the cluster with its id, and the brokers to remove,
// which are proven to be ghosts.
func (a *Activities) FindGhosts(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[GhostList], error) {
	return poll(ctx, a, call, func(ctx context.Context) (GhostList, error) {
		if len(arguments) != 1 {
			const usage = `bad request: %s takes one input, such as {"cluster":"streaming/broker"}, and was given %d`
			return GhostList{}, upgrade.BadInput(usage, upgrade.GhostsWorkflowName, len(arguments))
		}
		removal, err := upgrade.ParseGhostRemoval(arguments[0])
		if err != nil {
			return GhostList{}, err
		}
		snapshot, err := a.snapshotOfCluster(ctx, removal.Cluster)
		if err != nil {
			return GhostList{}, err
		}
		discovered := snapshot.Clusters[0]
		ghosts, err := a.readGhosts(ctx, snapshot, discovered)
		if err != nil {
			return GhostList{}, a.attributeToCluster(discovered.Ref, err)
		}
		if blockers := membership.UnidentifiedPodBlockers(discovered); len(blockers) > 0 {
			return GhostList{}, a.blockedBy(blockers...)
		}
		list := GhostList{Cluster: discovered.Ref}
		if list.Ghosts, list.Notes, err = ghostbroker.Choose(discovered, ghosts, removal.Brokers); err == nil {
			list.HasLock, err = a.Kube.HasClusterLock(ctx, call.Owner, discovered.Ref)
		}
		return list, err
	})
}

// GhostTarget is one ghost broker that is to be removed.
type GhostTarget struct {
	Cluster model.ClusterRef `json:"cluster"`
	// Ghost is the ghost as FindGhosts found it. Its replicas go to its successor, the broker that now runs in the same
	// pod.
	Ghost upgrade.Ghost `json:"ghost"`
}

func (in GhostTarget) moveOptions(s session) system.MoveOptions {
	options := BrokerMove{Evacuation: ghostbroker.Evacuation(in.Ghost), Permanent: true}.moveOptions(s)
	options.DiskIsGone = true
	return options
}

// GhostVerdict is the result of a step in a ghost's removal.
type GhostVerdict struct {
	// Returned is true if the broker is running again, and so is not a ghost.
	Returned bool           `json:"returned,omitempty"`
	Proof    *upgrade.Proof `json:"proof,omitempty"`
}

// DecommissionGhost starts to move the replicas off a ghost broker. It first proves, from fresh state, that the broker
// is a ghost and that no data is lost with it.
func (a *Activities) DecommissionGhost(ctx context.Context, call Call, in GhostTarget) (Outcome[GhostVerdict], error) {
	var lastProof *upgrade.Proof // kept between polls, because a poll may fail after its write, and the next poll then has no proof
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (GhostVerdict, error) {
		verdict, err := s.actOnProvenGhost(ctx, in.Ghost, func(ghost observed.Broker) error {
			if err := a.requireOpenGate(ctx, call.Gate); err != nil {
				return err
			}
			// End the ghost's maintenance mode first. Only one broker at a time can be in that mode, and other brokers
			// need it long before this move ends. Old Redpanda releases also refuse to decommission a broker that is in
			// maintenance.
			if ghost.InMaintenance {
				if _, err := s.ClearStaleMaintenance(ctx); err != nil {
					return err
				}
			}
			return s.Decommission(ctx, ghost.ID, in.moveOptions(s))
		})
		lastProof = cmp.Or(verdict.Proof, lastProof)
		return GhostVerdict{Returned: verdict.Returned, Proof: lastProof}, err
	})
}

// UnregisterGhost waits until a ghost broker has no replicas, proves again that it is a ghost, and unregisters it. The
// poll that finds the broker empty also unregisters it, because a new partition can be placed even on a broker that is
// down.
func (a *Activities) UnregisterGhost(ctx context.Context, call Call, in GhostTarget) (Outcome[GhostVerdict], error) {
	meter, id, name := progress.ResumeMeter(lastWait(ctx, call).Progress), in.Ghost.ID, ghostbroker.Name(in.Ghost)
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (GhostVerdict, error) {
		state, err := s.Observe(ctx)
		if broker, _ := state.Broker(id); err != nil || broker.Alive {
			return GhostVerdict{Returned: true}, err
		}
		status, err := s.ContinueDecommission(ctx, id, in.moveOptions(s))
		if err != nil {
			return GhostVerdict{}, err
		}
		if !status.Done {
			waitingFor := fmt.Sprintf("the replicas of broker %d to be re-created on other brokers", id)
			return GhostVerdict{}, a.awaitingMove(meter, name, waitingFor, status)
		}
		if state.IsRegistered(id) || state.WhyFencedUnknown != "" {
			verdict, err := s.actOnProvenGhost(ctx, in.Ghost, func(observed.Broker) error { return s.Unregister(ctx, id) })
			if err != nil || verdict.Returned {
				return verdict, err
			}
			return GhostVerdict{}, a.expecting(name, "the cluster to stop listing broker %d", id)
		}
		proof, err := s.CheckEmpty(ctx, id)
		if err != nil || !proof.Empty || !proof.OutOfService {
			return GhostVerdict{}, waitOrError(a.expecting(name, "every broker to report that broker %d is gone: %s", id, proof.Evidence), err)
		}
		return GhostVerdict{Proof: a.newProof("the removal of "+name, proof.Evidence+"; it is no longer listed")}, nil
	})
}

// actOnProvenGhost calls act only if fresh state proves that the broker is a ghost, and nothing blocks its removal. If
// the broker is no longer listed as a ghost, actOnProvenGhost succeeds without calling act.
func (s session) actOnProvenGhost(ctx context.Context, recorded upgrade.Ghost, act func(observed.Broker) error) (GhostVerdict, error) {
	snapshot, discovered, err := s.observe(ctx)
	if err != nil {
		return GhostVerdict{}, err
	}
	ghosts, err := examineGhosts(ctx, s.Connection, snapshot, discovered)
	if err != nil {
		return GhostVerdict{}, err
	}
	broker, _ := discovered.State.Broker(recorded.ID)
	broker.ID = recorded.ID
	ghost, isListed := lists.Find(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == recorded.ID })
	switch {
	case !isListed && !broker.Alive && discovered.State.WhyFencedUnknown != "":
		return GhostVerdict{}, s.a.blockedBy(ghostbroker.UnprovenBlocker(recorded, discovered.State.WhyFencedUnknown))
	case !isListed:
		return GhostVerdict{Returned: broker.Alive}, nil
	case !ghost.Proven():
		return GhostVerdict{}, s.a.blockedBy(ghostbroker.UnprovenBlocker(recorded, ghost.Why))
	case len(ghost.Blockers) > 0:
		return GhostVerdict{}, s.a.blockedBy(ghost.Blockers...)
	}
	return GhostVerdict{Proof: s.a.newProof(ghostbroker.Name(recorded), ghost.Why)}, act(broker)
}

// GhostRecommission names a ghost broker whose decommission is to be cancelled.
type GhostRecommission struct {
	GhostTarget
	// SharesLock is true if the removal runs under the lock of an upgrade, which may have its own moves in progress.
	SharesLock bool `json:"shared,omitempty"` // stored histories use this JSON name
}

// RecommissionGhost cancels the decommission of a ghost broker. The result is true if the ghost is already removed.
func (a *Activities) RecommissionGhost(ctx context.Context, call Call, in GhostRecommission) (Outcome[bool], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (bool, error) {
		state, err := s.Observe(ctx)
		if err != nil {
			return false, err
		}
		// On Kafka, where Decant itself reassigns the replicas, a recommission would also cancel the moves of the
		// upgrade that has the lock.
		wouldCancelOtherMoves := in.SharesLock && !state.Rules().PlacesReplicas()
		if in.Ghost.Leaving || wouldCancelOtherMoves { // a ghost that was already leaving was decommissioned by somebody else
			return false, nil
		}
		removed, err := s.Recommission(ctx, in.Ghost.ID, s.lock)
		return removed || !state.IsRegistered(in.Ghost.ID), err
	})
}

// ReportGhosts lists the ghost brokers of the named cluster, or of all clusters if the name is empty. It changes
// nothing and does not need Temporal.
func ReportGhosts(ctx context.Context, a *Activities, name string) ([]upgrade.GhostReport, error) {
	snapshot, err := a.snapshotOfCluster(ctx, name)
	if err != nil {
		return nil, err
	}
	reports := []upgrade.GhostReport{}
	for _, discovered := range snapshot.Clusters {
		if discovered.HasOnlyControllers() && name == "" {
			continue
		}
		report := upgrade.GhostReport{Cluster: discovered.Ref.String(), System: discovered.Ref.System, Ghosts: []upgrade.Ghost{}}
		if ghosts, err := a.readGhosts(ctx, snapshot, discovered); err != nil {
			report.Error = err.Error()
		} else if report.HeldBy, err = a.Kube.OtherClusterLockHolder(ctx, Owner{}, discovered.Ref); err != nil {
			return nil, err
		} else {
			report.Ghosts, report.Limit = ghosts, discovered.State.WhyFencedUnknown
		}
		if hasOnlyVoters := report.Error == "" && len(discovered.State.Brokers) == 0; !hasOnlyVoters || name != "" {
			reports = append(reports, report)
		}
	}
	return reports, nil
}

// ghostsForPlan lists the ghost brokers of the clusters in a plan's snapshot. It connects again to each cluster that
// has suspected ghosts, and lists them as unproven if the cluster does not answer.
func (a *Activities) ghostsForPlan(ctx context.Context, snapshot observed.Snapshot) []upgrade.Ghost {
	var allGhosts []upgrade.Ghost
	for _, discovered := range snapshot.Clusters {
		if discovered.Err != nil || len(discovered.State.SuspectedGhosts()) == 0 {
			continue
		}
		ghosts, err := a.readGhosts(ctx, snapshot, &observed.DiscoveredCluster{Ref: discovered.Ref, Pods: discovered.Pods})
		if err != nil {
			ghosts = ghostbroker.ListUnproven(discovered, err)
		}
		allGhosts = append(allGhosts, ghosts...)
	}
	return allGhosts
}

// readGhosts connects to a cluster, stores its state and its id in discovered, and examines its ghost brokers.
func (a *Activities) readGhosts(ctx context.Context, snapshot observed.Snapshot, discovered *observed.DiscoveredCluster) ([]upgrade.Ghost, error) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	conn, err := a.Catalog.Connect(ctx, discovered.Ref)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if discovered.State, err = conn.Observe(ctx); err != nil {
		return nil, err
	}
	discovered.Ref.ID = discovered.State.ID
	return examineGhosts(ctx, conn, snapshot, discovered)
}

// examineGhosts finds the ghost brokers of a cluster, whose state must already be in discovered. If that state suggests
// a ghost, it refreshes discovered, asks every pod for its broker id, and asks the cluster which other brokers have
// copies of each ghost's partitions.
func examineGhosts(
	ctx context.Context, conn system.Connection, snapshot observed.Snapshot, discovered *observed.DiscoveredCluster,
) ([]upgrade.Ghost, error) {
	if len(discovered.State.SuspectedGhosts()) == 0 {
		return []upgrade.Ghost{}, nil
	}
	queryCluster(ctx, conn, discovered, snapshot.Objects, discovered.Pods)
	if discovered.Err != nil {
		return nil, discovered.Err
	}
	ghosts := ghostbroker.Find(snapshot, discovered)
	for i := range ghosts {
		ghost := &ghosts[i]
		if !ghost.Proven() {
			continue
		}
		copies, err := conn.InSyncCopies(ctx, ghost.ID)
		if err != nil {
			ghost.Blockers = append(ghost.Blockers, observed.UnreachableBlocker(discovered.Ref, err))
			continue
		}
		ghost.Blockers = append(ghost.Blockers, ghostbroker.CopyBlockers(discovered.State, *ghost, copies)...)
		if ghost.Removable() {
			ghost.Why += "; " + safety.CopyEvidence(copies, ghost.ID)
		}
	}
	return ghosts, nil
}
