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

// logger writes to the standard error, in the form that --output asks for.
func (a *app) logger() *slog.Logger {
	if a.json() {
		return slog.New(slog.NewJSONHandler(a.errOut, nil))
	}
	return slog.New(slog.NewTextHandler(a.errOut, nil))
}

// startTracing gives the command's context a tracer, if the OTEL_* variables ask for one.
func (a *app) startTracing(command *cobra.Command) error {
	ctx, flush, err := export.Start(command.Context(), a.logger())
	if err == nil {
		command.SetContext(ctx)
		a.flush = flush
	}
	return err
}

// traceCommand begins a span, in the trace of the pipeline that has set TRACEPARENT if there is one.
func traceCommand(ctx context.Context, name string) (context.Context, *telemetry.Work) {
	if telemetry.Tracer(ctx) == nil {
		return ctx, nil
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE")})
	ctx, work := telemetry.Begin(ctx, name)
	telemetry.Keep(ctx)
	return ctx, work
}

// endCommand does not count an exit code as a failure, since the command has said why.
func endCommand(work *telemetry.Work, err error) {
	if _, said := errors.AsType[exit](err); said {
		err = nil
	}
	work.End(err)
}

func (a *app) sayStarted(ctx context.Context, id string) {
	telemetry.Keep(ctx, telemetry.UpgradeKey.String(id))
	fmt.Fprintf(a.talk(), "Started upgrade %s.\n", id)
	if traceID := telemetry.TraceID(ctx); traceID != "" {
		fmt.Fprintf(a.talk(), "Its trace is %s.\n", traceID)
	}
}
