package prometheus

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const nameLabel = "alertname"

type ruleGroups struct {
	Groups []struct {
		IntervalSeconds float64 `json:"interval"`
		Rules           []rule  `json:"rules"`
	} `json:"groups"`
}

type rule struct {
	Type           string            `json:"type"`
	Name           string            `json:"name"`
	Labels         map[string]string `json:"labels"`
	Health         string            `json:"health"`
	LastEvaluation time.Time         `json:"lastEvaluation"`
	Alerts         []alert           `json:"alerts"`
	interval       time.Duration
}

type alert struct {
	Labels   map[string]string `json:"labels"`
	State    string            `json:"state"`
	ActiveAt time.Time         `json:"activeAt"`
}

// concerning returns the alerting rules that could raise a matching alert, each with its matching alerts only.
func (g ruleGroups) concerning(match matchers) ([]rule, error) {
	var rules []rule
	alerting := 0
	for _, group := range g.Groups {
		for _, r := range group.Rules {
			if r.Type != "alerting" {
				continue
			}
			alerting++
			r.interval = time.Duration(group.IntervalSeconds * float64(time.Second))
			r.Alerts = slices.DeleteFunc(r.Alerts, func(a alert) bool { return !match.matches(a.Labels) })
			if len(r.Alerts) > 0 || match.mayMatch(r.fixedLabels()) {
				rules = append(rules, r)
			}
		}
	}
	switch {
	case alerting == 0:
		return nil, errors.New("the Prometheus server has no alerting rules, so nothing could fire: point url at the server that evaluates them")
	case len(rules) == 0:
		return nil, errors.New("no alerting rule in Prometheus can raise an alert that fits match: check its spelling")
	}
	return rules, nil
}

// fixedLabels are those that every alert of the rule has. The others come from series and templates.
func (r rule) fixedLabels() map[string]string {
	fixed := map[string]string{}
	for name, value := range r.Labels {
		if !strings.Contains(value, "{{") {
			fixed[name] = value
		}
	}
	fixed[nameLabel] = r.Name
	return fixed
}

// doubt says why the rule's silence proves nothing, if so.
func (r rule) doubt(started time.Time) error {
	// Scrapes are taken to be about as frequent as evaluations, and at most a minute apart.
	scrape := min(r.interval, time.Minute)
	switch {
	case r.Health == "err":
		return fmt.Errorf("the rule %.100q fails in Prometheus, so it cannot fire: repair it, or exclude it with match", r.Name)
	case r.Health != "ok":
		return fmt.Errorf("the rule %.100q has not been evaluated since Prometheus loaded it", r.Name)
	case !started.IsZero() && r.LastEvaluation.Before(started.Add(2*scrape)):
		return fmt.Errorf("the Prometheus server has just started, and the rule %.100q may not have seen fresh data yet", r.Name)
	}
	for _, a := range r.Alerts {
		switch {
		case a.State != "pending" && a.State != "inactive":
			return fmt.Errorf("an alert of the rule %.100q is in a state that Decant does not know", r.Name)
		// A restart turns firing alerts into pending ones. The margin covers reading the write-ahead log.
		case a.State == "pending" && !started.IsZero() && a.ActiveAt.Before(started.Add(r.interval+10*scrape)):
			return fmt.Errorf("the alert %.100q has been pending since Prometheus started, and may have been firing before", r.Name)
		}
	}
	return nil
}

func firing(rules []rule) []string {
	var descriptions []string
	for _, r := range rules {
		for _, a := range r.Alerts {
			if a.State == "firing" {
				descriptions = append(descriptions, describe(r.Name, a.Labels))
			}
		}
	}
	return descriptions
}

func describe(name string, labels map[string]string) string {
	var pairs []string
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		if label != nameLabel {
			pairs = append(pairs, fmt.Sprintf("%s=%q", label, labels[label]))
		}
	}
	if len(pairs) == 0 {
		return name
	}
	return name + "{" + strings.Join(pairs, ",") + "}"
}
