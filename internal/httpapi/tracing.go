package httpapi

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/decant/decant/internal/telemetry"
)

// beginCallSpan continues the caller's trace. A GET gets no span: a pipeline polls with it for as long as the upgrade takes.
func beginCallSpan(request *http.Request, r route) (context.Context, *telemetry.Work) {
	ctx := request.Context()
	if r.method == http.MethodGet || telemetry.Tracer(ctx) == nil {
		return ctx, nil
	}
	return telemetry.Begin(propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(request.Header)), r.method+" "+r.path,
		trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attribute.String("http.request.method", r.method), attribute.String("http.route", r.path)))
}

// keepCallSpan comes after the checks, so that nobody without a token can fill the collector.
func keepCallSpan(ctx context.Context, request *http.Request, admitted call) {
	telemetry.Keep(ctx, attribute.String("decant.by", telemetry.CleanText(admitted.callerName)))
	if id := request.PathValue("id"); id != "" {
		telemetry.Keep(ctx, telemetry.UpgradeKey.String(id))
	}
}

// recordProblem leaves out the detail of the caller's own fault, which quotes what they sent.
func recordProblem(ctx context.Context, p *problem) *problem {
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(attribute.Int("http.response.status_code", p.Status))
	if p.Status >= http.StatusInternalServerError {
		telemetry.SetError(span, p)
	}
	return p
}
