// Package export sends spans to a collector by OTLP, as the standard OTEL_* variables say.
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
	// flushTimeout is the most that a collector which is down adds to the end of a process.
	flushTimeout = 3 * time.Second
	// queueSize holds the look that marks each node of a large pool. The SDK's default is 2,048.
	queueSize = 16384
)

// Start returns a context under which work is traced, and the function that sends the last spans.
// If the variables ask for no traces, that is the same context. A bad value is an upgrade.InputError.
func Start(ctx context.Context, logger *slog.Logger) (traced context.Context, flush func(), err error) {
	on, err := enabled()
	if err != nil {
		return nil, nil, upgrade.BadInput("%v", err)
	}
	if !on {
		return ctx, func() {}, nil
	}
	service, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithHost(),
		resource.WithAttributes(attribute.String("service.name", "decant"), attribute.String("service.version", version.Get().Version)), resource.WithFromEnv())
	if err != nil {
		return nil, nil, err
	}
	exporter, err := otlptrace.New(ctx, newClient()) // it makes no connection yet
	if err != nil {
		return nil, nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithIDGenerator(telemetry.IDGenerator{}),
		sdktrace.WithSpanProcessor(newProcessor(&outageLoggingExporter{SpanExporter: exporter, logger: logger})))
	return telemetry.WithTracer(ctx, provider.Tracer("decant")), func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if provider.Shutdown(ctx) != nil {
			logger.Warn("The last spans are lost, as the trace collector did not take them in time.")
		}
	}, nil
}

func newClient() otlptrace.Client {
	if strings.EqualFold(exporterSetting("PROTOCOL"), "grpc") {
		return otlptracegrpc.NewClient()
	}
	return otlptracehttp.NewClient()
}

// newProcessor queues spans, and drops them rather than wait for room.
func newProcessor(exporter sdktrace.SpanExporter) sdktrace.SpanProcessor {
	var options []sdktrace.BatchSpanProcessorOption
	if getenv(queueVariable) == "" {
		options = append(options, sdktrace.WithMaxQueueSize(queueSize))
	}
	batcher := sdktrace.NewBatchSpanProcessor(exporter, options...)
	if getenv(delayVariable) != "" {
		return batcher
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &eagerProcessor{SpanProcessor: batcher, waiting: make(chan struct{}, 1), stop: stop}
	go p.run(ctx)
	return p
}

// eagerProcessor sends a batch as soon as the last has gone. The SDK would wait five seconds,
// and a worker that is killed meanwhile would take with it the parents of spans that have been sent.
type eagerProcessor struct {
	sdktrace.SpanProcessor
	waiting chan struct{}
	stop    func()
}

func (p *eagerProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	p.SpanProcessor.OnEnd(span)
	select {
	case p.waiting <- struct{}{}:
	default:
	}
}

func (p *eagerProcessor) run(ctx context.Context) {
	for {
		select {
		case <-p.waiting:
			_ = p.ForceFlush(ctx) // outageLoggingExporter has told of it
		case <-ctx.Done():
			return
		}
	}
}

// Shutdown stops the sending only afterwards, so as not to cut off a batch that is on its way.
func (p *eagerProcessor) Shutdown(ctx context.Context) error {
	defer p.stop()
	return p.SpanProcessor.Shutdown(ctx)
}

// outageLoggingExporter says when spans begin to be lost and when that ends, where the SDK would print a line for each batch.
type outageLoggingExporter struct {
	sdktrace.SpanExporter
	logger *slog.Logger
	lost   atomic.Int64
}

func (o *outageLoggingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := o.SpanExporter.ExportSpans(ctx, spans); err == nil {
		if lost := o.lost.Swap(0); lost > 0 {
			o.logger.Info("The trace collector takes spans again.", "lost", lost)
		}
	} else if count := int64(len(spans)); o.lost.Add(count) == count {
		message := err.Error()
		for _, secret := range secrets() {
			message = strings.ReplaceAll(message, secret, "[secret]")
		}
		o.logger.Warn("Spans are lost until the trace collector takes them; check OTEL_EXPORTER_OTLP_ENDPOINT. Upgrades go on.", "error", telemetry.CleanText(message))
	}
	return nil
}
