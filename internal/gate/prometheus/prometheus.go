// Package prometheus implements a gate that reads the alerts of a Prometheus server.
//
// It reads the rules API and not the ALERTS series, because an empty query result looks the same whether no alert fires
// or no rule is being evaluated.
package prometheus

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"

	"github.com/decant/decant/internal/gate"
)

const callTimeout = 15 * time.Second

// Settings configure one Prometheus gate in the worker's configuration.
type Settings struct {
	URL string `json:"url"`
	// Match is a list of PromQL label matchers, such as severity="critical",team=~"data.*". If it is empty, every alert
	// matches.
	Match     string `json:"match"`
	TokenFile string `json:"tokenFile"`
	CAFile    string `json:"caFile"`
}

// Gate implements gate.Gate. Its errors never contain the token, or the user or query of the URL.
type Gate struct {
	api   v1.API
	match matchers
}

// New validates the settings and returns a gate. It makes no request.
func New(settings Settings) (*Gate, error) {
	api, err := newAPI(settings)
	if err != nil {
		return nil, err
	}
	match, err := parseMatchers(settings.Match)
	if err != nil {
		return nil, fmt.Errorf(`match: %w; write it like severity="critical",team=~"data.*"`, err)
	}
	return &Gate{api: api, match: match}, nil
}

// Firing describes the matching alerts that are firing. If no alert is firing, it returns an error unless every
// matching rule is in a state in which the rule could have fired.
func (g *Gate) Firing(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := g.api.Rules(ctx, nil)
	if err != nil {
		return nil, requestError("rules", err)
	}
	rules, err := matchingRules(result.Groups, g.match)
	if err != nil {
		return nil, err
	}
	if alerts := describeFiring(rules); len(alerts) > 0 {
		return gate.Summarize(alerts), nil
	}
	// The start time is read after the rules, so that a restart between the two requests keeps the gate closed. The
	// start time stays zero for a server that implements Prometheus' rules API but not its status pages.
	runtime, err := g.api.Runtimeinfo(ctx)
	if err != nil && !errors.Is(err, errNotFound) {
		return nil, requestError("status/runtimeinfo", err)
	}
	for _, rule := range rules {
		if err := rule.checkCanFire(runtime.StartTime); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
