// Package export sends spans to a collector over OTLP. The standard OTEL_* variables configure it.
package export

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/version"
	"github.com/decant/decant/upgrade"
)

const (
	// flushTimeout is the longest that an unreachable collector can delay the exit of the process.
	flushTimeout = 3 * time.Second
	// queueSize is how many spans can wait for export. The SDK's default of 2,048 is too small for a poll that writes
	// to every node of a large upgrade.
	queueSize = 16384
)

// Start returns a context with a tracer, and a function that sends the remaining spans before the process exits. If the
// OTEL_* variables do not enable tracing, it returns ctx itself. If a variable has a bad value, the error is an
// upgrade.InputError.
func Start(ctx context.Context, logger *slog.Logger) (traced context.Context, flush func(), err error) {
	enabled, err := isTracingEnabled()
	if err != nil {
		return nil, nil, upgrade.BadInput("%v", err)
	}
	if !enabled {
		return ctx, func() {}, nil
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(attribute.String("service.name", "decant"), attribute.String("service.version", version.Get().Version)),
		resource.WithFromEnv())
	if err != nil {
		return nil, nil, err
	}
	exporter, err := otlptrace.New(ctx, newClient()) // this does not connect yet
	if err != nil {
		return nil, nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithIDGenerator(telemetry.IDGenerator{}),
		sdktrace.WithSpanProcessor(newProcessor(&outageLoggingExporter{SpanExporter: exporter, logger: logger})))
	return telemetry.WithTracer(ctx, provider.Tracer("decant")), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if provider.Shutdown(ctx) != nil {
			logger.Warn("The last spans are lost, because the trace collector did not accept them in time.")
		}
	}, nil
}

func newClient() otlptrace.Client {
	if strings.EqualFold(otlpSetting("PROTOCOL"), "grpc") {
		return otlptracegrpc.NewClient()
	}
	return otlptracehttp.NewClient()
}

// newProcessor returns a processor that queues spans, and drops them if the queue is full.
func newProcessor(exporter sdktrace.SpanExporter) sdktrace.SpanProcessor {
	var options []sdktrace.BatchSpanProcessorOption
	if getenv(queueSizeVariable) == "" {
		options = append(options, sdktrace.WithMaxQueueSize(queueSize))
	}
	batcher := sdktrace.NewBatchSpanProcessor(exporter, options...)
	if getenv(batchDelayVariable) != "" {
		return batcher
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &immediateProcessor{SpanProcessor: batcher, spansQueued: make(chan struct{}, 1), stop: stop}
	go p.run(ctx)
	return p
}

// immediateProcessor sends a batch of spans as soon as the previous batch has been sent. The SDK would wait five
// seconds between batches. A worker that is killed during that wait would lose its queued spans, which may be the
// parents of spans that are already exported.
type immediateProcessor struct {
	sdktrace.SpanProcessor
	spansQueued chan struct{}
	stop        func()
}

func (p *immediateProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	p.SpanProcessor.OnEnd(span)
	select {
	case p.spansQueued <- struct{}{}:
	default:
	}
}

func (p *immediateProcessor) run(ctx context.Context) {
	for {
		select {
		case <-p.spansQueued:
			_ = p.ForceFlush(ctx) // outageLoggingExporter logs the failure
		case <-ctx.Done():
			return
		}
	}
}

// Shutdown shuts down the SDK's processor first, and only then stops the method run. Stopping run first would cancel a
// batch in flight.
func (p *immediateProcessor) Shutdown(ctx context.Context) error {
	defer p.stop()
	return p.SpanProcessor.Shutdown(ctx)
}

// outageLoggingExporter logs once when exports begin to fail, and once when they recover. The SDK would log every
// failed batch.
type outageLoggingExporter struct {
	sdktrace.SpanExporter
	logger    *slog.Logger
	lostSpans atomic.Int64
}

func (o *outageLoggingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	err := o.SpanExporter.ExportSpans(ctx, spans)
	if err == nil {
		if lost := o.lostSpans.Swap(0); lost > 0 {
			o.logger.Info("The trace collector accepts spans again.", "lost", lost)
		}
		return nil
	}
	count := int64(len(spans))
	if o.lostSpans.Add(count) == count { // this is the first failed batch of an outage
		message := err.Error()
		for _, secret := range secrets() {
			message = strings.ReplaceAll(message, secret, "[secret]")
		}
		o.logger.Warn("Spans are lost, because the trace collector does not accept them. Check OTEL_EXPORTER_OTLP_ENDPOINT. Upgrades are not affected.",
			"error", telemetry.CleanText(message))
	}
	return nil
}
