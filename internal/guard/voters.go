package guard

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

const (
	votersFreshFor = time.Minute
	askTimeout     = time.Minute
)

// voters remembers which pods vote in each cluster. No label tells, and a large cluster answers more slowly than a webhook must.
type voters struct {
	asking singleflight.Group
	known  sync.Map // a votersAt for each plan.ClusterRef
}

type votersAt struct {
	voters []model.Voter
	at     time.Time
}

// findVoters fills in a cluster's voters. An old answer serves while a new one is asked for, since voters keep their pods' names.
func (g *Guard) findVoters(ctx context.Context, found *observed.DiscoveredCluster) error {
	stored, known := g.voters.known.Load(found.Ref)
	if !known || g.Clock.Since(stored.(votersAt).at) >= votersFreshFor {
		asked := g.voters.asking.DoChan(found.Ref.String(), func() (any, error) { return g.askVoters(context.WithoutCancel(ctx), found.Ref) })
		if !known {
			select {
			case <-ctx.Done():
				return errors.New(found.Ref.String() + " has not said yet which pods are its voters")
			case answer := <-asked:
				if answer.Err != nil {
					return errors.New(observed.UnreachableBlocker(found.Ref, answer.Err).String())
				}
				stored = answer.Val
			}
		}
	}
	found.State.Voters = stored.(votersAt).voters
	return nil
}

func (g *Guard) askVoters(ctx context.Context, ref model.ClusterRef) (votersAt, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	cluster, err := g.Catalog.Connect(ctx, ref)
	if err != nil {
		return votersAt{}, err
	}
	defer cluster.Close()
	state, err := cluster.Observe(ctx)
	if err != nil {
		return votersAt{}, err
	}
	answer := votersAt{voters: state.Voters, at: g.Clock.Now()}
	// A voter whose pod is away for a moment is not named, and must not be forgotten for that.
	if stored, known := g.voters.known.Load(ref); known {
		for _, voter := range stored.(votersAt).voters {
			if voter.Pod != "" && state.VoterIn(voter.Pod) == nil && state.VoterIn("") != nil {
				answer.voters = append(answer.voters, voter)
			}
		}
	}
	g.voters.known.Store(ref, answer)
	return answer, nil
}
