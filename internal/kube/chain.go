package kube

import (
	"context"

	"github.com/decant/decant/internal/model"
)

// chainAnnotation is on a cluster's lock while a model.Chain is in progress.
const chainAnnotation = "decant/chain"

// RecordChain stores a chain in its cluster's lock, where a cleanup can find it. A chain without links removes the
// record.
func (c *Client) RecordChain(ctx context.Context, owner Owner, chain model.Chain) error {
	if !chain.HasBegun() {
		return c.annotateLock(ctx, owner, chain.Cluster, chainAnnotation, "")
	}
	return c.RecordInLock(ctx, owner, chain.Cluster, chainAnnotation, chain)
}

// Chain reads the chain that the owner has recorded in a cluster's lock. The chain has no links if there is no record.
func (c *Client) Chain(ctx context.Context, owner Owner, cluster model.ClusterRef) (model.Chain, error) {
	chains, err := RecordsInLock[model.Chain](ctx, c, owner, cluster, chainAnnotation)
	if len(chains) == 0 {
		return model.Chain{}, err
	}
	return chains[0], nil
}
