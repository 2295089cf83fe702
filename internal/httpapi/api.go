// Package httpapi is Decant's HTTP API: a thin layer over starter and the worker's plan.
// It keeps nothing but caches and limits, so any worker can answer any call.
package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"golang.org/x/sync/semaphore"

	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// Options are what the API works with. Only TokenFile may be left out.
type Options struct {
	Upgrades *starter.Client
	Plan     func(context.Context, upgrade.Request) (upgrade.Plan, error)
	// Kubernetes reviews the tokens that are not in TokenFile.
	Kubernetes *clientset.Clientset
	TokenFile  string
	Logger     *slog.Logger
}

type server struct {
	Options
	mux  *http.ServeMux
	huma huma.API

	tokens    *tokenFile
	reviewer  *reviewer
	readiness readiness

	callerLimits *rateLimiters
	longPolls    longPollLimiter
	planSlots    *semaphore.Weighted
}

// New returns the API's handler. A token file that cannot be used is an upgrade.InputError.
// The server that runs the handler must bound the time for reading a request.
func New(options Options) (http.Handler, error) {
	s := &server{
		Options: options, mux: http.NewServeMux(),
		tokens: &tokenFile{path: options.TokenFile, logger: options.Logger}, reviewer: newReviewer(options.Kubernetes, options.Logger),
		callerLimits: newRateLimiters(callerRate, callerBurst), longPolls: longPollLimiter{byCaller: map[string]int{}}, planSlots: semaphore.NewWeighted(maxConcurrentPlans),
	}
	if _, err := s.tokens.read(); err != nil {
		return nil, upgrade.BadInput("%v", err)
	}
	s.huma = humago.New(s.mux, humaConfig())
	s.registerRoutes()
	return s, s.serveOpenAPI()
}

func (s *server) registerRoutes() {
	register(s, route{
		name: "plan", method: http.MethodPost, path: "/v1/plans", permission: permission{verb: "create", resource: "plans", allowReaders: true},
		summary: "Say what a request would do, and change nothing. A blocked plan is a 200 too", body: upgrade.Request{},
	}, s.plan)
	register(s, route{
		name: "start", method: http.MethodPost, path: "/v1/upgrades", permission: permission{verb: "create", resource: "upgrades"},
		summary: "Start an upgrade", body: upgrade.Request{},
		successCodes: map[int]string{http.StatusCreated: "It has been started", http.StatusOK: "The Idempotency-Key has started it before"},
	}, s.start)
	register(s, route{
		name: "list", method: http.MethodGet, path: "/v1/upgrades", permission: permission{verb: "list", resource: "upgrades", allowReaders: true},
		summary: "List the upgrades, the running and the newest first",
	}, s.list)
	register(s, route{
		name: "status", method: http.MethodGet, path: "/v1/upgrades/{id}", permission: permission{verb: "get", resource: "upgrades", allowReaders: true},
		summary: "Read an upgrade's status, or wait for a change in it",
	}, s.status)

	s.registerSignal(upgrade.SignalPause, "Start nothing new; moves that have begun go on", nil, pause)
	s.registerSignal(upgrade.SignalResume, "End a pause, and order anew a machine or a Job that is blocked", nil, resume)
	s.registerSignal(upgrade.SignalApprove, "Go on after the canary", nil, approve)
	s.registerSignal(upgrade.SignalAbort, "End the upgrade safely", nil, abort)
	s.registerSignal(upgrade.SignalNodeDone, "Say that an awaited node's machine has been upgraded", doneNode{}, nodeDone)
	s.registerSignal(upgrade.SignalRebuild, "Delete the disks of a node's brokers, on proof of other copies, and refill them", upgrade.Rebuild{}, rebuild)

	huma.Register(s.huma, huma.Operation{OperationID: "health", Method: http.MethodGet, Path: "/healthz", Summary: "Say that the process runs"}, s.health)
	huma.Register(s.huma, huma.Operation{OperationID: "readiness", Method: http.MethodGet, Path: "/readyz", Summary: "Say whether Temporal and Kubernetes answer"}, s.ready)
	s.mux.HandleFunc(catchAllPattern, s.noRoute)
}

// route is one call under /v1.
type route struct {
	name, method, path, summary string
	permission                  permission
	// body is of the type that the call takes, if it takes one. It is required unless optional is set.
	body         any
	bodyOptional bool
	// successCodes tell the codes of success apart, where there are several.
	successCodes map[int]string
}

// register puts a handler behind the checks that every call under /v1 goes through.
//
// huma routes, fills in the parameters and writes the answers. It judges no input, so that faults read as on the command line.
func register[In, Out any](s *server, r route, handle func(context.Context, call, *In) (*Out, error)) {
	type callKey struct{}
	admit := func(ctx huma.Context, next func(huma.Context)) {
		request, w := humago.Unwrap(ctx)
		traced, work := beginCallSpan(request, r)
		defer work.End(nil)
		admitted, err := s.admit(w, request.WithContext(traced), r.permission, ctx.Operation())
		if err != nil {
			writeProblem(w, request, err)
			return
		}
		keepCallSpan(traced, request, admitted)
		next(huma.WithValue(huma.WithContext(ctx, traced), callKey{}, admitted))
	}
	huma.Register(s.huma, huma.Operation{
		OperationID: r.name, Method: r.method, Path: r.path, Summary: r.summary,
		SkipValidateParams: true, Middlewares: huma.Middlewares{admit},
	}, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handle(ctx, ctx.Value(callKey{}).(call), in)
		if err != nil {
			return nil, recordProblem(ctx, toProblem(err))
		}
		return out, nil
	})
	s.documentRoute(r)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Frees the connection of a caller who never reads the answer. It fails only where there is no connection.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxWait + time.Minute))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s.mux.ServeHTTP(w, r)
}

const catchAllPattern = "/"

// noRoute stands in for the mux's own 404 and 405, which are plain text.
func (s *server) noRoute(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/v1/") {
		if _, err := s.authenticate(r); err != nil {
			writeProblem(w, r, err)
			return
		}
	}
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != catchAllPattern {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		writeProblem(w, r, newProblem(http.StatusNotFound, "there is no such path; /openapi.json lists them"))
		return
	}
	allow := strings.Join(allowed, ", ")
	writeProblem(w, r, newProblem(http.StatusMethodNotAllowed, "this path takes only %s", allow).withHeader("Allow", allow))
}
