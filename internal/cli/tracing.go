package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/propagation"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/export"
)

// logger returns a logger that writes to stderr, in the format of --output.
func (a *app) logger() *slog.Logger {
	if a.wantsJSON() {
		return slog.New(slog.NewJSONHandler(a.errOut, nil))
	}
	return slog.New(slog.NewTextHandler(a.errOut, nil))
}

// startTracing gives the command's context a tracer, if the OTEL_* variables ask for one.
func (a *app) startTracing(command *cobra.Command) error {
	ctx, flush, err := export.Start(command.Context(), a.logger())
	if err == nil {
		command.SetContext(ctx)
		a.flushSpans = flush
	}
	return err
}

// traceCommand begins the command's span. If a pipeline has set TRACEPARENT, the span joins the pipeline's trace.
func traceCommand(ctx context.Context, name string) (context.Context, *telemetry.Work) {
	if telemetry.Tracer(ctx) == nil {
		return ctx, nil
	}
	pipeline := propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE")}
	ctx = propagation.TraceContext{}.Extract(ctx, pipeline)
	ctx, work := telemetry.Begin(ctx, name)
	telemetry.Keep(ctx)
	return ctx, work
}

// endCommand ends the command's span. An exitError does not mark the span as failed, because it reports an outcome and
// not a fault of the command.
func endCommand(work *telemetry.Work, err error) {
	if _, explained := errors.AsType[exitError](err); explained {
		err = nil
	}
	work.End(err)
}

func (a *app) printStarted(ctx context.Context, id string) {
	telemetry.Keep(ctx, telemetry.UpgradeKey.String(id))
	fmt.Fprintf(a.messages(), "Started upgrade %s.\n", id)
	if traceID := telemetry.TraceID(ctx); traceID != "" {
		fmt.Fprintf(a.messages(), "Its trace id is %s.\n", traceID)
	}
}
