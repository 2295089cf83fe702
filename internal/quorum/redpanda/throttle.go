package redpanda

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/quorum"
)

// rateProperty limits what each broker sends to new replicas.
const rateProperty = "raft_learner_recovery_rate"

type configChange struct {
	Upsert map[string]int64 `json:"upsert"`
	Remove []string         `json:"remove"`
}

// rateSetting is the property as one broker shows it.
type rateSetting struct {
	inForce int64
	// override is nil while the value is the default one, even if somebody set it so.
	override *int64
}

func (r rateSetting) is(override *int64) bool {
	if override == nil {
		return r.override == nil
	}
	return r.inForce == *override
}

func (c *cluster) rate(ctx context.Context, w witness) (rateSetting, error) {
	var all, overrides struct {
		Rate *int64 `json:"raft_learner_recovery_rate"`
	}
	if err := c.admin.get(ctx, w.pod, "/v1/cluster_config", &all); err != nil {
		return rateSetting{}, err
	}
	if all.Rate == nil {
		return rateSetting{}, fmt.Errorf("%s does not report %s", w.pod.Name, rateProperty)
	}
	err := c.admin.get(ctx, w.pod, "/v1/cluster_config?include_defaults=false", &overrides)
	return rateSetting{inForce: *all.Rate, override: overrides.Rate}, err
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
	current, err := c.rate(ctx, w)
	if err != nil {
		return err
	}
	if entries.Rate == 0 {
		entries.Rate = int64(terms.Throttle)
		if entries.Lifted == 0 || current.inForce != entries.Lifted {
			entries.Before = current.override
		}
		if err := terms.Ledger.Save(ctx, entries); err != nil {
			return err
		}
	} else if !current.is(entries.Before) {
		return nil // it is Decant's already, or a person has changed it since
	}
	return c.setRate(ctx, w, &entries.Rate)
}

// Unthrottle leaves a rate that somebody has changed since.
func (c *cluster) Unthrottle(ctx context.Context, book quorum.Ledger, only ...int32) error {
	if len(only) > 0 {
		return nil // the limit is the whole cluster's
	}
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
	if current.inForce == entries.Rate || current.is(entries.Before) {
		if err := c.setRate(ctx, w, entries.Before); err != nil {
			return err
		}
	}
	entries.Rate, entries.Lifted = 0, entries.Rate
	return book.Save(ctx, entries)
}
