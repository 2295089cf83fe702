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
	voterCacheTTL     = time.Minute
	voterQueryTimeout = time.Minute
)

// voterCache remembers which pods are the voters of each cluster. No label identifies a voter, so the cluster must be
// asked, and a large cluster can take longer to answer than the webhook's timeout.
type voterCache struct {
	queries singleflight.Group
	entries sync.Map // model.ClusterRef to cachedVoters
}

type cachedVoters struct {
	voters []model.Voter
	readAt time.Time
}

// fillInVoters sets a cluster's voters from the cache. It waits for the cluster's answer only if the cache has no
// entry. If the entry has expired, fillInVoters uses it anyway and refreshes it in the background. That is safe because
// voters keep their pod names.
func (g *Guard) fillInVoters(ctx context.Context, cluster *observed.DiscoveredCluster) error {
	entry, cached := g.voters.entries.Load(cluster.Ref)
	if !cached || g.Clock.Since(entry.(cachedVoters).readAt) >= voterCacheTTL {
		refresh := func() (any, error) { return g.refreshVoters(context.WithoutCancel(ctx), cluster.Ref) }
		query := g.voters.queries.DoChan(cluster.Ref.String(), refresh)
		if !cached {
			select {
			case <-ctx.Done():
				return errors.New("cluster " + cluster.Ref.String() + " has not yet reported which pods are its voters")
			case result := <-query:
				if result.Err != nil {
					return errors.New(observed.UnreachableBlocker(cluster.Ref, result.Err).String())
				}
				entry = result.Val
			}
		}
	}
	cluster.State.Voters = entry.(cachedVoters).voters
	return nil
}

// refreshVoters asks a cluster for its voters, and stores them in the cache.
func (g *Guard) refreshVoters(ctx context.Context, ref model.ClusterRef) (cachedVoters, error) {
	ctx, cancel := context.WithTimeout(ctx, voterQueryTimeout)
	defer cancel()
	cluster, err := g.Catalog.Connect(ctx, ref)
	if err != nil {
		return cachedVoters{}, err
	}
	defer cluster.Close()
	state, err := cluster.Observe(ctx)
	if err != nil {
		return cachedVoters{}, err
	}
	fresh := cachedVoters{voters: state.Voters, readAt: g.Clock.Now()}
	// While a voter's pod is missing, the cluster reports that voter without a pod name. In that case, keep the cached
	// voters whose pods the new answer does not name.
	if previous, cached := g.voters.entries.Load(ref); cached {
		for _, voter := range previous.(cachedVoters).voters {
			if voter.Pod != "" && state.VoterIn(voter.Pod) == nil && state.VoterIn("") != nil {
				fresh.voters = append(fresh.voters, voter)
			}
		}
	}
	g.voters.entries.Store(ref, fresh)
	return fresh, nil
}
