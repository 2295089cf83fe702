package otlp

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

func TestReceivesSpansFromRealExporters(t *testing.T) {
	for protocol, connect := range map[string]func(url string) otlptrace.Client{
		"http/protobuf": func(url string) otlptrace.Client {
			return otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(url+"/v1/traces"), otlptracehttp.WithCompression(otlptracehttp.GzipCompression))
		},
		"grpc": func(url string) otlptrace.Client { return otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(url)) },
	} {
		t.Run(protocol, func(t *testing.T) {
			receiver, err := Start("127.0.0.1:0")
			require.NoError(t, err)
			defer receiver.Close()
			exporter, err := otlptrace.New(t.Context(), connect(receiver.URL))
			require.NoError(t, err)
			provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
			ctx, parent := provider.Tracer("").Start(t.Context(), "parent")
			_, child := provider.Tracer("").Start(ctx, "child")
			child.SetAttributes(attribute.Int("order", 17))
			child.SetStatus(codes.Error, "refused")
			child.End()
			parent.End()
			require.NoError(t, provider.Shutdown(t.Context()))

			spans := receiver.Spans()
			require.Equal(t, []string{parent.SpanContext().TraceID().String()}, spans.TraceIDs())
			require.Equal(t, protocol, spans[0].Via.Protocol)
			require.Equal(t, spans.Named("parent"), spans.Ancestors(spans.Named("child")[0]))
			require.Empty(t, spans.TracesWith("18"))

			answer, err := http.Get(receiver.URL + "/traces/17")
			require.NoError(t, err)
			defer answer.Body.Close()
			out, err := io.ReadAll(answer.Body)
			require.NoError(t, err)
			require.Regexp(t, `2 spans\n  parent  \S+\n    child  \S+  FAILED: refused\n$`, string(out))
		})
	}
}

func TestIdenticalSiblingsShareOneLine(t *testing.T) {
	var spans Spans
	for i, line := range []string{"a  run", "b a look", "c b GET", "d a look", "e d GET", "f a look", "g f DELETE", "h z stray"} {
		fields, start := strings.Split(line, " "), time.Unix(int64(i), 0)
		spans = append(spans, Span{TraceID: "1", ID: fields[0], ParentID: fields[1], Name: fields[2], Start: start, End: start.Add(time.Second)})
	}
	require.Equal(t, `trace 1, 8 spans
  run  1s
    look ×2  2s
      GET  1s
    look  1s
      DELETE  1s
  (under spans that have not arrived)
    stray  1s
`, spans.String())
}
