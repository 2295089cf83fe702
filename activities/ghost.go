package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// GhostList is a cluster, and the ghosts to remove from it.
type GhostList struct {
	Cluster model.ClusterRef `json:"cluster"`
	Ghosts  []upgrade.Ghost  `json:"ghosts,omitempty"`
	// Notes say what is left alone, and why.
	Notes []string `json:"notes,omitempty"`
	// HasLock is true if the caller has the cluster's lock already.
	HasLock bool `json:"held,omitempty"`
}

// FindGhosts parses a request for a removal, and pins the cluster and its proven ghosts. It waits out a look-up that fails.
func (a *Activities) FindGhosts(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[GhostList], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[GhostList], error) {
		if len(arguments) != 1 {
			return failed[GhostList](upgrade.BadInput(`bad request: %s takes one input, such as {"cluster":"streaming/broker"}, and was given %d`, upgrade.GhostsWorkflowName, len(arguments)))
		}
		removal, err := upgrade.ParseGhostRemoval(arguments[0])
		if err != nil {
			return failed[GhostList](err)
		}
		snapshot, err := a.snapshotOfCluster(ctx, removal.Cluster)
		if err != nil {
			return failed[GhostList](err)
		}
		found := snapshot.Clusters[0]
		ghosts, err := a.readGhosts(ctx, snapshot, found)
		if err != nil {
			return failed[GhostList](a.attributeToCluster(found.Ref, err))
		}
		if blockers := membership.UnidentifiedPodBlockers(found); len(blockers) > 0 {
			return waitFor[GhostList](a.blockedBy(blockers...))
		}
		list := GhostList{Cluster: found.Ref}
		if list.Ghosts, list.Notes, err = ghostbroker.Choose(found, ghosts, removal.Brokers); err == nil {
			list.HasLock, err = a.Kube.HasClusterLock(ctx, call.Owner, found.Ref)
		}
		return pollResult[GhostList]{done: true, value: list}, err
	})
}

// GhostTarget is the removal of one ghost.
type GhostTarget struct {
	Cluster model.ClusterRef `json:"cluster"`
	// Ghost is as it was proven at first. Its successor is the one to get its replicas.
	Ghost upgrade.Ghost `json:"ghost"`
}

func (in GhostTarget) moveOptions(s session) system.MoveOptions {
	return BrokerMove{Route: ghostbroker.Route(in.Ghost), Final: true}.moveOptions(s)
}

// GhostVerdict is the result of a step in a ghost's removal.
type GhostVerdict struct {
	// Returned is true if the member runs again, and so is no ghost.
	Returned bool           `json:"returned,omitempty"`
	Proof    *upgrade.Proof `json:"proof,omitempty"`
}

// DecommissionGhost starts to empty a ghost, on proof read here and now that it is one and that nothing is lost with it.
func (a *Activities) DecommissionGhost(ctx context.Context, call Call, in GhostTarget) (Outcome[GhostVerdict], error) {
	var lastProof *upgrade.Proof // a look may fail after its write has taken effect, and the next then finds nothing left to prove
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[GhostVerdict], error) {
		found, err := s.actOnProvenGhost(ctx, in.Ghost, func(ghost observed.Broker) error {
			if err := a.requireOpenGate(ctx, call.Gate); err != nil {
				return err
			}
			// The slot is needed long before the move ends, and old releases decommission no broker that is in maintenance.
			if ghost.InMaintenance {
				if _, err := s.ClearStaleMaintenance(ctx); err != nil {
					return err
				}
			}
			return s.Decommission(ctx, ghost.ID, in.moveOptions(s))
		})
		lastProof = cmp.Or(found.value.Proof, lastProof)
		found.value.Proof = lastProof
		return found, err
	})
}

// UnregisterGhost waits until a ghost holds nothing, and then has its cluster drop it, on fresh proof.
// The two are one look, since a new partition can be placed on a member that is down.
func (a *Activities) UnregisterGhost(ctx context.Context, call Call, in GhostTarget) (Outcome[GhostVerdict], error) {
	meter, id, name := progress.ResumeMeter(lastWait(ctx, call).Progress), in.Ghost.ID, ghostbroker.Name(in.Ghost)
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[GhostVerdict], error) {
		state, err := s.Observe(ctx)
		if broker, _ := state.Broker(id); err != nil || broker.Alive {
			return pollResult[GhostVerdict]{done: true, value: GhostVerdict{Returned: true}}, err
		}
		movement, err := s.Evacuate(ctx, id, in.moveOptions(s))
		if err != nil {
			return failed[GhostVerdict](err)
		}
		if !movement.Done {
			return waitFor[GhostVerdict](a.awaitingMove(meter, name, fmt.Sprintf("the replicas of broker %d to be made anew", id), movement))
		}
		if state.IsRegistered(id) || state.WhyFencedUnknown != "" {
			found, err := s.actOnProvenGhost(ctx, in.Ghost, func(observed.Broker) error { return s.Unregister(ctx, id) })
			if err != nil || !found.done || found.value.Returned {
				return found, err
			}
			return waitFor[GhostVerdict](a.expecting(name, "the cluster to stop listing broker %d", id))
		}
		proof, err := s.CheckEmpty(ctx, id)
		if err != nil || !proof.Empty || !proof.Out {
			return pollResult[GhostVerdict]{waitReason: a.expecting(name, "every broker to show broker %d gone: %s", id, proof.Evidence)}, err
		}
		return done(GhostVerdict{Proof: a.newProof("the removal of "+name, proof.Evidence+"; it is no longer listed")})
	})
}

// actOnProvenGhost acts only if the member is a ghost now, with nothing in the way. One that is no longer listed needs no act.
func (s session) actOnProvenGhost(ctx context.Context, recorded upgrade.Ghost, act func(observed.Broker) error) (pollResult[GhostVerdict], error) {
	snapshot, found, err := s.observe(ctx)
	if err != nil {
		return failed[GhostVerdict](err)
	}
	ghosts, err := examineGhosts(ctx, s.Connection, snapshot, found)
	if err != nil {
		return failed[GhostVerdict](err)
	}
	broker, _ := found.State.Broker(recorded.ID)
	broker.ID = recorded.ID
	i := slices.IndexFunc(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == recorded.ID })
	switch {
	case i < 0 && !broker.Alive && found.State.WhyFencedUnknown != "":
		return waitFor[GhostVerdict](s.a.blockedBy(ghostbroker.UnprovenBlocker(recorded, found.State.WhyFencedUnknown)))
	case i < 0:
		return done(GhostVerdict{Returned: broker.Alive})
	case !ghosts[i].Proven():
		return waitFor[GhostVerdict](s.a.blockedBy(ghostbroker.UnprovenBlocker(recorded, ghosts[i].Why)))
	case len(ghosts[i].Blockers) > 0:
		return waitFor[GhostVerdict](s.a.blockedBy(ghosts[i].Blockers...))
	}
	return pollResult[GhostVerdict]{done: true, value: GhostVerdict{Proof: s.a.newProof(ghostbroker.Name(recorded), ghosts[i].Why)}}, act(broker)
}

// GhostRecommission is a removal that is to be called off.
type GhostRecommission struct {
	GhostTarget
	// SharesLock is true if the lock's holder may have moves of its own.
	SharesLock bool `json:"shared,omitempty"`
}

// RecommissionGhost calls off the emptying of a ghost. Its value is true if the cluster has removed it already.
func (a *Activities) RecommissionGhost(ctx context.Context, call Call, in GhostRecommission) (Outcome[bool], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[bool], error) {
		state, err := s.Observe(ctx)
		// A decommission that had begun is somebody else's. Where Decant places replicas, a recall would cancel the holder's moves too.
		if err != nil || in.Ghost.Leaving || !state.Rules().PlacesReplicas() && in.SharesLock {
			return pollResult[bool]{done: true}, err
		}
		removed, err := s.Recommission(ctx, in.Ghost.ID, s.lock)
		return pollResult[bool]{done: true, value: removed || !state.IsRegistered(in.Ghost.ID)}, err
	})
}
