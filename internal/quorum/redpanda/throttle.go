package redpanda

import (
	"context"

	"github.com/decant/decant/internal/quorum"
)

// rateProperty limits what each broker sends to new replicas.
const rateProperty = "raft_learner_recovery_rate"

// ledger is Redpanda's entry in a cluster's lock.
type ledger struct {
	// Rate is what Decant set, or zero.
	Rate int64 `json:"rate,omitempty"`
	// Before is nil if the property was at its default.
	Before *int64 `json:"before,omitempty"`
}

type configChange struct {
	Upsert map[string]int64 `json:"upsert"`
	Remove []string         `json:"remove"`
}

func (c *cluster) rate(ctx context.Context, w witness) (*int64, error) {
	var overrides struct {
		Rate *int64 `json:"raft_learner_recovery_rate"`
	}
	err := c.admin.get(ctx, w.pod, "/v1/cluster_config?include_defaults=false", &overrides)
	return overrides.Rate, err
}

func (c *cluster) setRate(ctx context.Context, w witness, rate *int64) error {
	change := configChange{Upsert: map[string]int64{}, Remove: []string{}}
	if rate == nil {
		change.Remove = append(change.Remove, rateProperty)
	} else {
		change.Upsert[rateProperty] = *rate
	}
	return c.admin.put(ctx, w.pod, "/v1/cluster_config", change)
}

func (c *cluster) throttle(ctx context.Context, w witness, terms quorum.Terms) error {
	if terms.Throttle == 0 {
		return nil
	}
	var entries ledger
	if err := terms.Ledger.Load(&entries); err != nil {
		return err
	}
	if entries.Rate == 0 {
		before, err := c.rate(ctx, w)
		if err != nil {
			return err
		}
		entries = ledger{Rate: int64(terms.Throttle), Before: before}
		if err := terms.Ledger.Save(ctx, entries); err != nil {
			return err
		}
	}
	return c.setRate(ctx, w, &entries.Rate)
}

// Unthrottle leaves a rate that somebody has changed since.
func (c *cluster) Unthrottle(ctx context.Context, book quorum.Ledger) error {
	var entries ledger
	if err := book.Load(&entries); err != nil || entries.Rate == 0 {
		return err
	}
	w, err := c.witness(ctx, nobody)
	if err != nil {
		return err
	}
	current, err := c.rate(ctx, w)
	if err != nil {
		return err
	}
	// A broker that still shows the earlier value may only be lagging, and writing it again is harmless.
	unchanged := current == nil && entries.Before == nil || current != nil && entries.Before != nil && *current == *entries.Before
	if unchanged || current != nil && *current == entries.Rate {
		if err := c.setRate(ctx, w, entries.Before); err != nil {
			return err
		}
	}
	return book.Save(ctx, ledger{})
}
