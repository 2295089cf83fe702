// Package httpapi is Decant's HTTP API, a thin layer over package starter and the worker's planner. Its only state is
// caches and rate limits, so any worker can answer any call.
//
// The names of the types in request and response bodies are published as schema names in /openapi.json.
package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// Options are the API's dependencies. Only TokenFile is optional.
type Options struct {
	Upgrades *starter.Client
	Plan     func(context.Context, upgrade.Request) (upgrade.Plan, error)
	// Kubernetes authenticates and authorizes the callers whose tokens are not in TokenFile.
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
	readiness readinessCache

	callerLimits    *rateLimiters
	longPolls       longPollLimiter
	concurrentPlans *semaphore.Weighted
}

// New returns the API's handler. It returns an upgrade.InputError if the token file is unusable. The http.Server that
// runs the handler must set a read timeout.
func New(options Options) (http.Handler, error) {
	s := &server{
		Options: options, mux: http.NewServeMux(),
		tokens: &tokenFile{path: options.TokenFile, logger: options.Logger}, reviewer: newReviewer(options.Kubernetes, options.Logger),
		callerLimits: newRateLimiters(callerRate, callerBurst),
		longPolls:    longPollLimiter{byCaller: map[string]int{}}, concurrentPlans: semaphore.NewWeighted(maxConcurrentPlans),
	}
	if _, err := s.tokens.read(); err != nil {
		return nil, upgrade.BadInput("%v", err)
	}
	s.huma = humago.New(s.mux, humaConfig())
	s.registerRoutes()
	return s, s.registerOpenAPIRoute()
}

func (s *server) registerRoutes() {
	register(s, route{
		name: "plan", method: http.MethodPost, path: "/v1/plans", permission: permission{verb: "create", resource: "plans", allowReaders: true},
		summary: "Plan a request without changing anything. A plan that has blockers also returns 200", body: upgrade.Request{},
	}, s.plan)
	register(s, route{
		name: "start", method: http.MethodPost, path: "/v1/upgrades", permission: permission{verb: "create", resource: "upgrades"},
		summary: "Start an upgrade", body: upgrade.Request{},
		successCodes: map[int]string{
			http.StatusCreated: "The upgrade was started", http.StatusOK: "An earlier call with this Idempotency-Key started the upgrade",
		},
	}, s.start)
	register(s, route{
		name: "list", method: http.MethodGet, path: "/v1/upgrades", permission: permission{verb: "list", resource: "upgrades", allowReaders: true},
		summary: "List the upgrades: the running ones first, then the newest",
	}, s.list)
	register(s, route{
		name: "status", method: http.MethodGet, path: "/v1/upgrades/{id}", permission: permission{verb: "get", resource: "upgrades", allowReaders: true},
		summary: "Read an upgrade's status, or wait for a change in it",
	}, s.status)

	s.registerSignal(upgrade.SignalPause, "Pause the upgrade. Replica moves in progress continue", nil, sendPause)
	s.registerSignal(upgrade.SignalResume, "Resume a paused upgrade, and retry a blocked machine operation or Job", nil, sendResume)
	s.registerSignal(upgrade.SignalApprove, "Approve the canary, and continue with the other nodes", nil, sendApprove)
	s.registerSignal(upgrade.SignalAbort, "Abort the upgrade safely", nil, sendAbort)
	s.registerSignal(upgrade.SignalNodeDone, "Report that the machine of an awaited node has been upgraded", doneNode{}, sendNodeDone)
	s.registerSignal(upgrade.SignalRebuild, "Delete the disks of a node's brokers, after proof that other copies exist, and re-replicate their data",
		upgrade.Rebuild{}, sendRebuild)

	huma.Register(s.huma, huma.Operation{
		OperationID: "health", Method: http.MethodGet, Path: "/healthz", Summary: "Check that the process is running",
	}, s.health)
	huma.Register(s.huma, huma.Operation{
		OperationID: "readiness", Method: http.MethodGet, Path: "/readyz", Summary: "Check that Temporal and Kubernetes answer",
	}, s.ready)
	s.mux.HandleFunc(catchAllPattern, s.noRoute)
}

// route describes one endpoint under /v1.
type route struct {
	name, method, path, summary string
	permission                  permission
	// body is a value of the request body's type, or nil if the route takes no body.
	body         any
	bodyOptional bool
	// successCodes has a description of each status code that means success, if the route has more than one such code.
	successCodes map[int]string
}

// register adds a route whose handler runs only after server.admit has authenticated and authorized the request.
//
// The library huma routes the request, fills in the parameters and writes the response. Its validation is turned off,
// so that Decant's own validation gives the same messages as on the command line.
func register[In, Out any](s *server, r route, handle func(context.Context, admittedCall, *In) (*Out, error)) {
	type callKey struct{}
	admit := func(ctx huma.Context, next func(huma.Context)) {
		request, w := humago.Unwrap(ctx)
		tracedCtx, callSpans := beginCallSpan(request, r)
		defer callSpans.End(nil)
		admitted, err := s.admit(w, request.WithContext(tracedCtx), r.permission, ctx.Operation())
		if err != nil {
			writeProblem(w, request, err)
			return
		}
		// Keep marks the span for export. That happens only after admit has succeeded, so that a caller without a token
		// cannot flood the trace collector.
		telemetry.MarkForExport(tracedCtx, telemetry.Attributes("decant.by", admitted.callerName, string(telemetry.UpgradeKey), request.PathValue("id"))...)
		next(huma.WithValue(huma.WithContext(ctx, tracedCtx), callKey{}, admitted))
	}
	huma.Register(s.huma, huma.Operation{
		OperationID: r.name, Method: r.method, Path: r.path, Summary: r.summary,
		SkipValidateParams: true, Middlewares: huma.Middlewares{admit},
	}, func(ctx context.Context, in *In) (*Out, error) {
		out, err := handle(ctx, ctx.Value(callKey{}).(admittedCall), in)
		if err != nil {
			return nil, recordProblemOnSpan(ctx, toProblem(err))
		}
		return out, nil
	})
	s.documentRoute(r)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The deadline frees the connection of a caller who never reads the response. Setting the deadline fails only if
	// the writer has no connection.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxLongPollWait + time.Minute))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s.mux.ServeHTTP(w, r)
}

const catchAllPattern = "/"

// noRoute handles a request that matches no route. It answers 404 or 405 with a JSON error (RFC 9457), where the mux
// would answer in plain text.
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
		writeProblem(w, r, newProblem(http.StatusNotFound, "there is no such path; /openapi.json lists the paths"))
		return
	}
	allow := strings.Join(allowed, ", ")
	writeProblem(w, r, newProblem(http.StatusMethodNotAllowed, "this path takes only %s", allow).withHeader("Allow", allow))
}

// beginCallSpan starts a span that continues the caller's trace. A GET gets no span, because a CI pipeline repeats its
// GETs throughout the upgrade, and their spans would flood the trace.
func beginCallSpan(request *http.Request, r route) (context.Context, *telemetry.Work) {
	ctx := request.Context()
	if r.method == http.MethodGet || telemetry.Tracer(ctx) == nil {
		return ctx, nil
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(request.Header))
	return telemetry.Begin(ctx, r.method+" "+r.path, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("http.request.method", r.method), attribute.String("http.route", r.path)))
}

// recordProblemOnSpan records the HTTP status of an error response on the call's span. It records the error's text only
// for a 5xx, because the text of a 4xx may quote what the caller sent.
func recordProblemOnSpan(ctx context.Context, p *problem) *problem {
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(attribute.Int("http.response.status_code", p.Status))
	if p.Status >= http.StatusInternalServerError {
		telemetry.SetError(span, p)
	}
	return p
}
