package prometheus

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

const (
	rulesFile = "rules.json"

	inactive = "inactive"
	pending  = "pending"
	firing   = "firing"
)

type alert struct {
	state  string
	labels map[string]string
}

// Fire makes an alert fire, and returns once Prometheus shows that.
func (s *Server) Fire(ctx context.Context, name string, labels map[string]string) error {
	return s.setAlert(ctx, name, alert{state: firing, labels: maps.Clone(labels)})
}

// SetPending makes an alert pending, and returns once Prometheus shows that. The alert stays pending for a day.
func (s *Server) SetPending(ctx context.Context, name string, labels map[string]string) error {
	return s.setAlert(ctx, name, alert{state: pending, labels: maps.Clone(labels)})
}

// Resolve makes an alert inactive, and returns once Prometheus shows that.
func (s *Server) Resolve(ctx context.Context, name string) error {
	return s.setAlert(ctx, name, alert{state: inactive})
}

func (s *Server) setAlert(ctx context.Context, name string, wanted alert) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alerts[name] = wanted
	if err := s.writeRules(); err != nil {
		return err
	}
	if _, err := s.call(ctx, http.MethodPost, "/-/reload"); err != nil {
		return err
	}
	return s.awaitAlerts(ctx, time.Time{})
}

// writeRules puts each alert in its own rule group, so that changing one alert does not disturb the others. A reload
// leaves unchanged groups running.
func (s *Server) writeRules() error {
	var groups []any
	for name, a := range s.alerts {
		rule := map[string]any{"alert": name, "labels": a.labels, "expr": "vector(1)"}
		switch a.state {
		case inactive:
			rule["expr"] = "vector(1) < 0"
		case pending:
			rule["for"] = "1d"
		}
		groups = append(groups, map[string]any{"name": name, "rules": []any{rule}})
	}
	encoded, err := json.Marshal(map[string]any{"groups": groups})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, rulesFile), encoded, 0o600)
}

// awaitAlerts waits until Prometheus shows every alert in the state that s.alerts has for it. Only evaluations after
// the given time count.
func (s *Server) awaitAlerts(ctx context.Context, after time.Time) error {
	return s.process.Await(ctx, func(ctx context.Context) error {
		body, err := s.call(ctx, http.MethodGet, "/api/v1/rules")
		if err != nil {
			return err
		}
		var reply struct {
			Data struct {
				Groups []struct {
					Rules []struct {
						Name, State, Health string
						LastEvaluation      time.Time
					}
				}
			}
		}
		if err := json.Unmarshal(body, &reply); err != nil {
			return err
		}
		shown := map[string]string{}
		for _, group := range reply.Data.Groups {
			for _, rule := range group.Rules {
				if rule.Health == "ok" && rule.LastEvaluation.After(after) {
					shown[rule.Name] = rule.State
				}
			}
		}
		for name, a := range s.alerts {
			if shown[name] != a.state {
				return fmt.Errorf("alert %s is not %s yet", name, a.state)
			}
		}
		return nil
	})
}

func (s *Server) call(ctx context.Context, method, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // a kept-alive connection would be dead after a restart
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s returned %s: %s", path, response.Status, body)
	}
	return body, err
}
