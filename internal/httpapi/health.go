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
	// probeLife bounds the load that callers without a token can put on Temporal and Kubernetes.
	probeLife = 2 * time.Second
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

// readiness is the last probe's result.
type readiness struct {
	probing sync.Mutex
	at      time.Time
	silent  []string
}

func (s *server) ready(ctx context.Context, in *struct{}) (*healthOutput, error) {
	r := &s.readiness
	r.probing.Lock()
	defer r.probing.Unlock()
	if time.Since(r.at) >= probeLife {
		r.silent = s.probe(context.WithoutCancel(ctx))
		r.at = time.Now()
	}
	if len(r.silent) > 0 {
		return nil, unavailable("no answer from %s; the worker's log says why", strings.Join(r.silent, " and "))
	}
	return s.health(ctx, in)
}

// probe names the systems that do not answer.
func (s *server) probe(ctx context.Context) (silent []string) {
	check := func(system string, ask func(context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if err := ask(ctx); err != nil && !errors.Is(err, starter.ErrNoWorker) {
			s.Logger.Warn("Not ready.", "system", system, "error", err)
			silent = append(silent, system)
		}
	}
	check("Temporal", s.Upgrades.CheckWorker)
	check("Kubernetes", func(ctx context.Context) error {
		_, err := s.Kubernetes.Discovery().ServerVersionWithContext(ctx)
		return err
	})
	return silent
}
