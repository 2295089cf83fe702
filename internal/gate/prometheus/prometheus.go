// Package prometheus implements a gate that reads the alerts of a Prometheus server, or the result of a query.
//
// For alerts, it reads the rules API and not the ALERTS series, because an empty query result looks the same whether no alert fires
// or no rule is being evaluated.
package prometheus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/decant/decant/internal/gate"
)

const callTimeout = 15 * time.Second

// Settings configure one Prometheus gate in the worker's configuration.
type Settings struct {
	URL string `json:"url"`
	// Match is a list of PromQL label matchers, such as severity="critical",team=~"data.*". If it is empty, every alert
	// matches.
	Match string `json:"match"`
	// Query, unless empty, is a PromQL query that replaces the alerts. The gate fires while a result is above Limit.
	Query     string   `json:"query"`
	Limit     *float64 `json:"limit"`
	TokenFile string   `json:"tokenFile"`
	CAFile    string   `json:"caFile"`
}

// Gate implements gate.Gate. Its errors never contain the token, the URL's user or the URL's query.
type Gate struct {
	api   v1.API
	match matchers
	query string
	limit float64
}

// New validates the settings and returns a gate. It makes no request.
func New(settings Settings) (*Gate, error) {
	api, err := newAPI(settings)
	if err != nil {
		return nil, err
	}
	switch hasQuery := strings.TrimSpace(settings.Query) != ""; {
	case hasQuery != (settings.Limit != nil):
		return nil, errors.New("give both query and limit, or neither")
	case hasQuery && settings.Match != "":
		return nil, errors.New("give either match or query, not both")
	case hasQuery:
		return &Gate{api: api, query: settings.Query, limit: *settings.Limit}, nil
	}
	match, err := parseMatchers(settings.Match)
	if err != nil {
		return nil, fmt.Errorf(`match: %w; write it like severity="critical",team=~"data.*"`, err)
	}
	return &Gate{api: api, match: match}, nil
}

// Firing describes the matching alerts that are firing. If there are none, it checks that every matching rule is able
// to fire, and returns an error otherwise.
func (g *Gate) Firing(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if g.query != "" {
		return g.resultsAboveLimit(ctx)
	}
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
	// The server's start time is read after the rules, so that a restart between the two requests is noticed and causes
	// an error. The start time stays zero if the server implements Prometheus' rules API but not its status API.
	runtimeInfo, err := g.api.Runtimeinfo(ctx)
	if err != nil && !errors.Is(err, errNotFound) {
		return nil, requestError("status/runtimeinfo", err)
	}
	for _, rule := range rules {
		if err := rule.checkSilenceIsReliable(runtimeInfo.StartTime); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// rule is an alerting rule with the evaluation interval of its group.
type rule struct {
	v1.AlertingRule
	interval time.Duration
}

// matchingRules returns the alerting rules that could raise a matching alert. Each rule keeps only its matching alerts.
func matchingRules(groups []v1.RuleGroup, match matchers) ([]rule, error) {
	var rules []rule
	alertingRuleCount := 0
	for _, group := range groups {
		for _, anyRule := range group.Rules {
			r, isAlerting := anyRule.(v1.AlertingRule)
			if !isAlerting {
				continue
			}
			if slices.Contains(r.Alerts, nil) {
				return nil, requestError("rules", errNotPrometheus)
			}
			alertingRuleCount++
			r.Alerts = slices.DeleteFunc(r.Alerts, func(a *v1.Alert) bool { return !match.matches(a.Labels) })
			if len(r.Alerts) > 0 || match.mayMatch(fixedLabels(r)) {
				rules = append(rules, rule{r, time.Duration(group.Interval * float64(time.Second))})
			}
		}
	}
	switch {
	case alertingRuleCount == 0:
		return nil, errors.New("the Prometheus server has no alerting rules, so nothing could fire: point url at the server that evaluates them")
	case len(rules) == 0:
		return nil, errors.New("no alerting rule in Prometheus can raise an alert with the labels in match: check their spelling")
	}
	return rules, nil
}

// fixedLabels returns the labels that have the same value in every alert of the rule. An alert's other labels come from
// the queried series and from templates.
func fixedLabels(r v1.AlertingRule) model.LabelSet {
	fixed := r.Labels.Clone()
	maps.DeleteFunc(fixed, func(_ model.LabelName, value model.LabelValue) bool { return strings.Contains(string(value), "{{") })
	fixed[model.AlertNameLabel] = model.LabelValue(r.Name)
	return fixed
}

// checkSilenceIsReliable is for a rule that is not firing. It returns an error if the rule's condition might
// nevertheless be true. serverStart is zero if the server's start time is unknown.
func (r rule) checkSilenceIsReliable(serverStart time.Time) error {
	// Scrapes are assumed to be about as frequent as evaluations, and at most a minute apart.
	scrapeInterval := min(r.interval, time.Minute)
	switch {
	case r.Health == v1.RuleHealthBad:
		return fmt.Errorf("the rule %.100q fails in Prometheus, so it cannot fire: repair it, or exclude it with match", r.Name)
	case r.Health != v1.RuleHealthGood:
		return fmt.Errorf("the rule %.100q has not been evaluated since Prometheus loaded it", r.Name)
	case !serverStart.IsZero() && r.LastEvaluation.Before(serverStart.Add(2*scrapeInterval)):
		return fmt.Errorf("the Prometheus server has just started, and the rule %.100q may not have seen fresh data yet", r.Name)
	}
	for _, a := range r.Alerts {
		switch {
		case a.State != v1.AlertStatePending && a.State != v1.AlertStateInactive:
			return fmt.Errorf("an alert of the rule %.100q is in a state that Decant does not know", r.Name)
		// A restart turns firing alerts into pending ones, so an alert that became pending soon after the start may
		// have been firing before. The margin allows for the time in which Prometheus replays its write-ahead log.
		case a.State == v1.AlertStatePending && !serverStart.IsZero() && a.ActiveAt.Before(serverStart.Add(r.interval+10*scrapeInterval)):
			return fmt.Errorf("the alert %.100q has been pending since Prometheus started, and may have been firing before", r.Name)
		}
	}
	return nil
}

func describeFiring(rules []rule) []string {
	var descriptions []string
	for _, r := range rules {
		for _, a := range r.Alerts {
			if a.State == v1.AlertStateFiring {
				descriptions = append(descriptions, describeAlert(r.Name, a.Labels))
			}
		}
	}
	return descriptions
}

func describeAlert(name string, labels model.LabelSet) string {
	var pairs []string
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		if label != model.AlertNameLabel {
			pairs = append(pairs, fmt.Sprintf("%s=%q", label, labels[label]))
		}
	}
	if len(pairs) == 0 {
		return name
	}
	return name + "{" + strings.Join(pairs, ",") + "}"
}
