package lab

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/decant/decant/test/lab/otlp"
)

const otlpEndpointEnv = "OTEL_EXPORTER_OTLP_ENDPOINT"

func (l *Lab) startTraces(context.Context) (err error) {
	if !l.options.Traces {
		return nil
	}
	if l.Traces, err = otlp.Start(net.JoinHostPort(l.network.Host(), "0")); err == nil {
		l.onDown(l.Traces.Close)
	}
	return err
}

// FormatTraces formats the received traces as trees. If text is not empty, a trace is included only if text equals the
// trace's id or the value of an attribute in the trace.
func (l *Lab) FormatTraces(text string) (string, error) {
	if l.Traces == nil {
		return "", errors.New("the lab receives no traces, because it was started without the option Traces")
	}
	spans := l.Traces.Spans()
	if len(spans) == 0 {
		return "", fmt.Errorf("no span has arrived yet: run Decant with the lab's %s, and wait a few seconds", otlpEndpointEnv)
	}
	if text != "" {
		spans = spans.TracesWith(text)
		if len(spans) == 0 {
			return "", fmt.Errorf("no trace has %q as its id or as the value of an attribute", text)
		}
	}
	return spans.String(), nil
}
