// Package tracing tells what the workflows do: as spans, as log lines, and as Events on the nodes.
//
// It adds no command to a workflow, and nothing in it changes what a workflow does. A span's id follows from
// the history, so whichever worker sees a workflow, a step or an activity end can export its span.
// Temporal's own tracing interceptor draws new ids at each replay, and so serves only the client.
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

// The headers of an activity or a workflow. The first is the one that all of Temporal's SDKs use.
const (
	traceHeader    = "_tracer-data"
	locationHeader = "decant"
)

// ClientInterceptors pass the context's trace on to the workflows that a client starts. Queries are polls, and get no span.
func ClientInterceptors(ctx context.Context) []interceptor.ClientInterceptor {
	tracer := telemetry.Tracer(ctx)
	if tracer == nil {
		return nil
	}
	// No options make it fail. Baggage would put into a history whatever a caller likes.
	tracing, _ := opentelemetry.NewTracingInterceptor(opentelemetry.TracerOptions{Tracer: tracer, HeaderKey: traceHeader, DisableQueryTracing: true, DisableBaggage: true})
	// The wrapper hides its methods for workers, which would take it over from their client.
	return []interceptor.ClientInterceptor{struct{ interceptor.ClientInterceptor }{tracing}}
}

// WorkerInterceptor tells the story of all that a worker runs, with the context's tracer if it has one. announce must not block.
func WorkerInterceptor(ctx context.Context, recordEvent func(telemetry.Event)) interceptor.WorkerInterceptor {
	return &workerInterceptor{tracer: telemetry.Tracer(ctx), recordEvent: recordEvent}
}

type workerInterceptor struct {
	interceptor.WorkerInterceptorBase
	// tracer is nil if tracing is off.
	tracer      trace.Tracer
	recordEvent func(telemetry.Event)
}

// location is where in an upgrade something happens.
type location struct {
	Upgrade string `json:"upgrade"`
	Node    string `json:"node,omitempty"`
	Step    string `json:"step,omitempty"`
}

func (p location) attributes() []attribute.KeyValue {
	attributes := []attribute.KeyValue{telemetry.UpgradeKey.String(p.Upgrade)}
	if p.Node != "" {
		attributes = append(attributes, telemetry.NodeKey.String(p.Node))
	}
	if p.Step != "" {
		attributes = append(attributes, attribute.String("decant.step", p.Step))
	}
	return attributes
}

// logFields are for a log line. Empty ones are left out.
func logFields(pairs ...string) (kept []any) {
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			kept = append(kept, pairs[i], pairs[i+1])
		}
	}
	return kept
}

type header map[string]*commonpb.Payload

func (h header) write(at location, span trace.SpanContext) {
	h.put(locationHeader, at)
	if span.IsValid() {
		carrier := propagation.MapCarrier{}
		span = span.WithTraceState(trace.TraceState{}) // it is the caller's text, and would be in every activity's header
		propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), carrier)
		h.put(traceHeader, carrier)
	}
}

func (h header) put(name string, value any) {
	data, _ := json.Marshal(value) // they hold only strings
	h[name] = &commonpb.Payload{Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)}, Data: data}
}

// read takes a header that is missing or garbled for none, since neither may stop an upgrade.
func (h header) read() (at location, parent trace.SpanContext) {
	carrier := propagation.MapCarrier{}
	_ = json.Unmarshal(h[locationHeader].GetData(), &at)
	_ = json.Unmarshal(h[traceHeader].GetData(), &carrier)
	return at, trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}
