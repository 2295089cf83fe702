package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// GhostList is a cluster, and the ghosts to remove from it.
type GhostList struct {
	Cluster plan.ClusterRef `json:"cluster"`
	Ghosts  []upgrade.Ghost `json:"ghosts,omitempty"`
	// Notes say what is left alone, and why.
	Notes []string `json:"notes,omitempty"`
	// Held is true if the caller has the cluster's lock already.
	Held bool `json:"held,omitempty"`
}

// FindGhosts parses a request for a removal, and pins the cluster and its proven ghosts. It waits out a look-up that fails.
func (a *Activities) FindGhosts(ctx context.Context, call Call, arguments []json.RawMessage) (Outcome[GhostList], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[GhostList], error) {
		if len(arguments) != 1 {
			return failed[GhostList](upgrade.BadInput(`bad request: %s takes one input, such as {"cluster":"streaming/broker"}, and was given %d`, upgrade.GhostsWorkflowName, len(arguments)))
		}
		removal, err := upgrade.ParseGhostRemoval(arguments[0])
		if err != nil {
			return failed[GhostList](err)
		}
		snapshot, err := a.snapshotOf(ctx, removal.Cluster)
		if err != nil {
			return failed[GhostList](err)
		}
		found := snapshot.Clusters[0]
		ghosts, err := a.readGhosts(ctx, snapshot, found)
		if err != nil {
			return failed[GhostList](a.blame(found.Ref, err))
		}
		if blockers := found.Unanswered(); len(blockers) > 0 {
			return held[GhostList](a.blockedBy(blockers...))
		}
		list := GhostList{Cluster: found.Ref}
		if list.Ghosts, list.Notes, err = found.ChooseGhosts(ghosts, removal.Brokers); err == nil {
			list.Held, err = a.Kube.HoldsCluster(ctx, call.Owner, found.Ref)
		}
		return finding[GhostList]{done: true, value: list}, err
	})
}

// GhostOf is the removal of one ghost.
type GhostOf struct {
	Cluster plan.ClusterRef `json:"cluster"`
	// Ghost is as it was proven at first. Its successor is the one to get its replicas.
	Ghost upgrade.Ghost `json:"ghost"`
}

func (in GhostOf) terms(s session) quorum.Terms {
	return Evacuation{Route: plan.GhostRoute(in.Ghost), Final: true}.terms(s)
}

// GhostVerdict is the result of a step in a ghost's removal.
type GhostVerdict struct {
	// Returned is true if the member runs again, and so is no ghost.
	Returned bool           `json:"returned,omitempty"`
	Proof    *upgrade.Proof `json:"proof,omitempty"`
}

// DecommissionGhost starts to empty a ghost, on proof read here and now that it is one and that nothing is lost with it.
func (a *Activities) DecommissionGhost(ctx context.Context, call Call, in GhostOf) (Outcome[GhostVerdict], error) {
	var actedOn *upgrade.Proof // a look may fail after its write has taken effect, and the next then finds nothing left to prove
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[GhostVerdict], error) {
		found, err := s.onProofOf(ctx, in.Ghost, func(ghost plan.Broker) error {
			if err := cmp.Or(a.pass(ctx, call.Gate), requireLive(ctx, call)); err != nil {
				return err
			}
			// The slot is needed long before the move ends, and old releases decommission no broker that is in maintenance.
			if ghost.InMaintenance {
				if _, err := s.ClearStale(ctx); err != nil {
					return err
				}
			}
			return s.Decommission(ctx, ghost.ID, in.terms(s))
		})
		actedOn = cmp.Or(found.value.Proof, actedOn)
		found.value.Proof = actedOn
		return found, err
	})
}

// ForgetGhost waits until a ghost holds nothing, and then has its cluster drop it, on fresh proof.
// The two are one look, since a new partition can be placed on a member that is down.
func (a *Activities) ForgetGhost(ctx context.Context, call Call, in GhostOf) (Outcome[GhostVerdict], error) {
	meter, id, name := plan.ResumeMeter(lastWait(ctx, call).Progress), in.Ghost.ID, plan.GhostName(in.Ghost)
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[GhostVerdict], error) {
		state, err := s.Observe(ctx)
		if broker, _ := state.Broker(id); err != nil || broker.Alive {
			return finding[GhostVerdict]{done: true, value: GhostVerdict{Returned: true}}, err
		}
		movement, err := s.Evacuate(ctx, id, in.terms(s))
		if err != nil {
			return failed[GhostVerdict](err)
		}
		if !movement.Done {
			return held[GhostVerdict](a.moving(meter, name, fmt.Sprintf("the replicas of broker %d to be made anew", id), movement))
		}
		if state.Lists(id) || state.HidesFenced != "" {
			found, err := s.onProofOf(ctx, in.Ghost, func(plan.Broker) error { return s.Forget(ctx, id) })
			if err != nil || !found.done || found.value.Returned {
				return found, err
			}
			return held[GhostVerdict](a.expecting(name, "the cluster to stop listing broker %d", id))
		}
		vacancy, err := s.Vacancy(ctx, id)
		if err != nil || !vacancy.Empty || !vacancy.Out {
			return finding[GhostVerdict]{holdUp: a.expecting(name, "every broker to show broker %d gone: %s", id, vacancy.Evidence)}, err
		}
		return done(GhostVerdict{Proof: a.proof("the removal of "+name, vacancy.Evidence+"; it is no longer listed")})
	})
}

// onProofOf acts only if the member is a ghost now, with nothing in the way. One that is no longer listed needs no act.
func (s session) onProofOf(ctx context.Context, pinned upgrade.Ghost, act func(plan.Broker) error) (finding[GhostVerdict], error) {
	snapshot, found, err := s.survey(ctx)
	if err != nil {
		return failed[GhostVerdict](err)
	}
	ghosts, err := examineGhosts(ctx, s.Cluster, snapshot, found)
	if err != nil {
		return failed[GhostVerdict](err)
	}
	broker, _ := found.State.Broker(pinned.ID)
	broker.ID = pinned.ID
	i := slices.IndexFunc(ghosts, func(ghost upgrade.Ghost) bool { return ghost.ID == pinned.ID })
	switch {
	case i < 0 && !broker.Alive && found.State.HidesFenced != "":
		return held[GhostVerdict](s.a.blockedBy(plan.Unproven(pinned, found.State.HidesFenced)))
	case i < 0:
		return done(GhostVerdict{Returned: broker.Alive})
	case !ghosts[i].Proven():
		return held[GhostVerdict](s.a.blockedBy(plan.Unproven(pinned, ghosts[i].Why)))
	case len(ghosts[i].Blockers) > 0:
		return held[GhostVerdict](s.a.blockedBy(ghosts[i].Blockers...))
	}
	return finding[GhostVerdict]{done: true, value: GhostVerdict{Proof: s.a.proof(plan.GhostName(pinned), ghosts[i].Why)}}, act(broker)
}

// GhostRetreat is a removal that is to be called off.
type GhostRetreat struct {
	GhostOf
	// Shared is true if the lock's holder may have moves of its own.
	Shared bool `json:"shared,omitempty"`
}

// RecallGhost calls off the emptying of a ghost. Its value is true if the cluster has removed it already.
func (a *Activities) RecallGhost(ctx context.Context, call Call, in GhostRetreat) (Outcome[bool], error) {
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[bool], error) {
		state, err := s.Observe(ctx)
		// A decommission that had begun is somebody else's. Where Decant places replicas, a recall would cancel the holder's moves too.
		if err != nil || in.Ghost.Leaving || state.KeepsEmptyMembers && in.Shared {
			return finding[bool]{done: true}, err
		}
		removed, err := s.Recall(ctx, in.Ghost.ID, s.lock)
		return finding[bool]{done: true, value: removed || !state.Lists(in.Ghost.ID)}, err
	})
}
