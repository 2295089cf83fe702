package httpapi

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/decant/decant/starter"
)

const (
	probeTimeout = 2 * time.Second
	// probeCacheTTL is how long /readyz reuses its last result. Anybody can call /readyz without a token, so the cache
	// limits the load that callers can put on Temporal and Kubernetes.
	probeCacheTTL = 2 * time.Second
)

type health struct {
	Status string `json:"status" enum:"ok"`
}

type healthOutput struct {
	Body health
}

func (s *server) health(context.Context, *struct{}) (*healthOutput, error) {
	return &healthOutput{health{Status: "ok"}}, nil
}

// readinessCache has the result of the last check that Temporal and Kubernetes answer.
type readinessCache struct {
	mutex       sync.Mutex
	probedAt    time.Time
	unreachable []string
}

func (s *server) ready(ctx context.Context, in *struct{}) (*healthOutput, error) {
	r := &s.readiness
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if time.Since(r.probedAt) >= probeCacheTTL {
		r.unreachable = s.unreachableSystems(context.WithoutCancel(ctx))
		r.probedAt = time.Now()
	}
	if len(r.unreachable) > 0 {
		return nil, unavailable("no answer from %s; the worker's log says why", strings.Join(r.unreachable, " and "))
	}
	return s.health(ctx, in)
}

func (s *server) unreachableSystems(ctx context.Context) (unreachable []string) {
	check := func(system string, ask func(context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if err := ask(ctx); err != nil && !errors.Is(err, starter.ErrNoWorker) {
			s.Logger.Warn("Not ready.", "system", system, "error", err)
			unreachable = append(unreachable, system)
		}
	}
	check("Temporal", s.Upgrades.CheckWorker)
	check("Kubernetes", func(ctx context.Context) error {
		_, err := s.Kubernetes.Discovery().ServerVersionWithContext(ctx)
		return err
	})
	return unreachable
}
