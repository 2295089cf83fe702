// Package tracing has the Temporal interceptors that record what the workflows do: as spans, as log lines, and as
// Kubernetes Events on the nodes.
//
// The package adds no Temporal command to a workflow, and never changes what a workflow does. A span's id is derived
// from the workflow's history, so a span that began on one worker can be ended and exported by another. Temporal's own
// tracing interceptor generates new ids at each replay, so it is used only in the client.
package tracing

import (
	"context"
	"encoding/json"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/contrib/opentelemetry"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"

	"github.com/decant/decant/internal/telemetry"
)

// These are the keys in the Temporal header of an activity or a workflow. traceHeader is the key that all of Temporal's
// SDKs use for a trace.
const (
	traceHeader    = "_tracer-data"
	locationHeader = "decant"
)

// ClientInterceptors returns the interceptors that pass the context's trace to the workflows that a client starts.
// Queries get no span, because clients repeat them often.
func ClientInterceptors(ctx context.Context) []interceptor.ClientInterceptor {
	tracer := telemetry.Tracer(ctx)
	if tracer == nil {
		return nil
	}
	// NewTracingInterceptor cannot fail with these options. OpenTelemetry's baggage is disabled, because it would let a
	// caller store anything in a workflow's history.
	tracing, _ := opentelemetry.NewTracingInterceptor(opentelemetry.TracerOptions{
		Tracer: tracer, HeaderKey: traceHeader, DisableQueryTracing: true, DisableBaggage: true,
	})
	// The wrapper hides the interceptor's worker methods. Otherwise a worker would inherit the interceptor from its
	// client.
	return []interceptor.ClientInterceptor{struct{ interceptor.ClientInterceptor }{tracing}}
}

// WorkerInterceptor returns the interceptor that records the workflows and activities of a worker. It creates spans if
// the context has a tracer. recordEvent must not block.
func WorkerInterceptor(ctx context.Context, recordEvent func(telemetry.Event)) interceptor.WorkerInterceptor {
	return &workerInterceptor{tracer: telemetry.Tracer(ctx), recordEvent: recordEvent}
}

type workerInterceptor struct {
	interceptor.WorkerInterceptorBase
	// tracer is nil if tracing is off.
	tracer      trace.Tracer
	recordEvent func(telemetry.Event)
}

// location identifies the upgrade, node and step in which something happens.
type location struct {
	Upgrade string `json:"upgrade"`
	Node    string `json:"node,omitempty"`
	Step    string `json:"step,omitempty"`
}

func (l location) attributes() []attribute.KeyValue {
	return telemetry.Attributes(string(telemetry.UpgradeKey), l.Upgrade, string(telemetry.NodeKey), l.Node, "decant.step", l.Step)
}

// logFields converts key-value pairs for a logger, and leaves out the pairs whose value is empty.
func logFields(pairs ...string) (kept []any) {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			kept = append(kept, pairs[i], pairs[i+1])
		}
	}
	return kept
}

// header is the Temporal header of an activity or a workflow. It carries the location and the parent span.
type header map[string]*commonpb.Payload

func (h header) write(loc location, span trace.SpanContext) {
	encoder := converter.NewJSONPayloadConverter() // it cannot fail here, because the values contain only strings
	h[locationHeader], _ = encoder.ToPayload(loc)
	if span.IsValid() {
		carrier := propagation.MapCarrier{}
		span = span.WithTraceState(trace.TraceState{}) // drop the caller's tracestate, so that it is not stored for every activity
		propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), carrier)
		h[traceHeader], _ = encoder.ToPayload(carrier)
	}
}

// read decodes the location and the parent span. It treats a malformed value as missing, because tracing must never
// stop an upgrade.
func (h header) read() (loc location, parent trace.SpanContext) {
	carrier := propagation.MapCarrier{}
	_ = json.Unmarshal(h[locationHeader].GetData(), &loc)
	_ = json.Unmarshal(h[traceHeader].GetData(), &carrier)
	return loc, trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}
