// Package telemetrytest records spans in memory, for tests.
package telemetrytest

import (
	"context"
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/decant/decant/internal/telemetry"
)

// Recorder has the spans that have been exported, in the order of export.
type Recorder struct{ *tracetest.SpanRecorder }

// Start returns a context with a tracer, and the recorder of that tracer's spans.
func Start(ctx context.Context) (context.Context, Recorder) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithIDGenerator(telemetry.IDGenerator{}),
		sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.AlwaysSample())))
	return telemetry.WithTracer(ctx, provider.Tracer("test")), Recorder{recorder}
}

// Attempt calls the function as if it were the first attempt of an activity, and returns the exported spans.
func Attempt(t *testing.T, do func(context.Context)) Recorder {
	ctx, recorder := Start(t.Context())
	ctx, work := telemetry.BeginAttempt(ctx, 1)
	do(ctx)
	work.End(nil)
	return recorder
}

// Names returns the names of all the spans.
func (r Recorder) Names() (names []string) {
	for _, span := range r.Ended() {
		names = append(names, span.Name())
	}
	return names
}

// Requests describes each request span, as in "kubernetes POST eviction, a write: 429".
func (r Recorder) Requests() (lines []string) {
	for _, span := range r.Ended() {
		if span.SpanKind() != trace.SpanKindClient {
			continue
		}
		line := span.Name()
		if Attribute(span, "decant.writes") == "true" {
			line += ", a write"
		}
		if failure := span.Status().Description; failure != "" {
			line += ": " + failure
		}
		lines = append(lines, line)
	}
	return lines
}

// String returns all the text in the spans, so that a test can search it for secrets.
func (r Recorder) String() (text string) {
	appendAttributes := func(attributes []attribute.KeyValue) {
		for _, a := range attributes {
			text += fmt.Sprintf(" %s=%s", a.Key, a.Value.String())
		}
	}
	for _, span := range r.Ended() {
		text += "\n" + span.Name() + " " + span.Status().Description
		appendAttributes(span.Attributes())
		for _, event := range span.Events() {
			text += " " + event.Name
			appendAttributes(event.Attributes)
		}
	}
	return text
}

// Attribute returns the value of a span's attribute, or "" if the span does not have it.
func Attribute(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	attributes := attribute.NewSet(span.Attributes()...)
	if value, found := attributes.Value(key); found {
		return value.String()
	}
	return ""
}
