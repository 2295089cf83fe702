// Package otlp is a fake trace collector. It receives spans over OTLP, as protobuf over HTTP or as gRPC on the same
// port. It keeps the spans in memory, and formats them as trees.
package otlp

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // a collector takes it
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

const protobufContentType = "application/x-protobuf"

// Receiver is a running collector.
type Receiver struct {
	// URL is the value for OTEL_EXPORTER_OTLP_ENDPOINT. A GET of the URL returns every trace as text. A GET of the path
	// /traces/{text} returns the traces that Spans.TracesWith(text) finds.
	URL    string
	server *http.Server

	mu    sync.Mutex
	spans Spans
}

// Start listens at an address such as 127.0.0.1:0.
func Start(address string) (*Receiver, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("start the trace receiver: %w", err)
	}
	r := &Receiver{URL: "http://" + listener.Addr().String()}
	rpc := grpc.NewServer()
	collector.RegisterTraceServiceServer(rpc, traceService{receiver: r})
	routes := http.NewServeMux()
	routes.Handle("POST /"+collector.TraceService_ServiceDesc.ServiceName+"/", rpc)
	routes.HandleFunc("POST /v1/traces", r.handleExport)
	routes.HandleFunc("GET /{$}", r.handleGet)
	routes.HandleFunc("GET /traces/{text}", r.handleGet)
	r.server = &http.Server{Handler: routes, Protocols: new(http.Protocols), ReadHeaderTimeout: time.Minute}
	r.server.Protocols.SetHTTP1(true)
	r.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = r.server.Serve(listener) }() // ends only through Close
	return r, nil
}

// Close stops listening. The spans can still be read.
func (r *Receiver) Close() { _ = r.server.Close() }

// Spans returns all spans received so far, in the order of arrival.
func (r *Receiver) Spans() Spans {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

func (r *Receiver) store(export *collector.ExportTraceServiceRequest, via Transport) {
	spans := decode(export, via)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spans = append(r.spans, spans...)
}

func (r *Receiver) handleExport(w http.ResponseWriter, request *http.Request) {
	if request.Header.Get("Content-Type") != protobufContentType {
		http.Error(w, "only "+protobufContentType+" is understood", http.StatusUnsupportedMediaType)
		return
	}
	export, err := readExport(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.store(export, Transport{Protocol: "http/protobuf", Header: request.Header})
	w.Header().Set("Content-Type", protobufContentType) // the body is empty, because the response to a full success has no fields
}

func readExport(request *http.Request) (_ *collector.ExportTraceServiceRequest, err error) {
	body := request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	export := &collector.ExportTraceServiceRequest{}
	return export, proto.Unmarshal(data, export)
}

func (r *Receiver) handleGet(w http.ResponseWriter, request *http.Request) {
	spans := r.Spans()
	if text := request.PathValue("text"); text != "" {
		spans = spans.TracesWith(text)
		if len(spans) == 0 {
			http.Error(w, "no trace has that as its id or as the value of an attribute", http.StatusNotFound)
			return
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, spans.String())
}

type traceService struct {
	collector.UnimplementedTraceServiceServer
	receiver *Receiver
}

func (s traceService) Export(ctx context.Context, export *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	header := http.Header{}
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		header[http.CanonicalHeaderKey(name)] = values
	}
	s.receiver.store(export, Transport{Protocol: "grpc", Header: header})
	return &collector.ExportTraceServiceResponse{}, nil
}
