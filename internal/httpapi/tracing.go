package httpapi

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/decant/decant/internal/telemetry"
)

// beginCallSpan starts a span that continues the caller's trace. A GET gets no span, because a pipeline polls with GETs
// for the whole upgrade.
func beginCallSpan(request *http.Request, r route) (context.Context, *telemetry.Work) {
	ctx := request.Context()
	if r.method == http.MethodGet || telemetry.Tracer(ctx) == nil {
		return ctx, nil
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(request.Header))
	return telemetry.Begin(ctx, r.method+" "+r.path, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("http.request.method", r.method), attribute.String("http.route", r.path)))
}

// keepCallSpan has the call's span exported. It is called only for an admitted request, so that a caller without a
// token cannot flood the collector.
func keepCallSpan(ctx context.Context, request *http.Request, admitted call) {
	telemetry.Keep(ctx, attribute.String("decant.by", telemetry.CleanText(admitted.callerName)))
	if id := request.PathValue("id"); id != "" {
		telemetry.Keep(ctx, telemetry.UpgradeKey.String(id))
	}
}

// recordProblem records the problem's status on the call's span. It leaves out the detail of a 4xx, which may quote
// what the caller sent.
func recordProblem(ctx context.Context, p *problem) *problem {
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(attribute.Int("http.response.status_code", p.Status))
	if p.Status >= http.StatusInternalServerError {
		telemetry.SetError(span, p)
	}
	return p
}
