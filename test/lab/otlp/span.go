package otlp

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// Span is a received span. Its ids are in hex, and its attribute values are converted to strings.
type Span struct {
	TraceID, ID, ParentID string
	Name                  string
	// Kind is server, client, internal, producer or consumer.
	Kind                 string
	Start, End           time.Time
	Attributes, Resource map[string]string
	Events               []Event
	// Failed is true if the span's status is Error. Message is the description of that status.
	Failed  bool
	Message string
	Via     Transport
}

// Event is something that happened during a span.
type Event struct {
	Name       string
	Attributes map[string]string
}

// Transport is how a span was sent.
type Transport struct {
	Protocol string
	Header   http.Header
}

// Spans is a list of spans, which may belong to different traces.
type Spans []Span

// Where returns the spans that match.
func (spans Spans) Where(match func(Span) bool) Spans {
	return slices.DeleteFunc(slices.Clone(spans), func(s Span) bool { return !match(s) })
}

// Named returns the spans whose names start with the prefix.
func (spans Spans) Named(prefix string) Spans {
	return spans.Where(func(s Span) bool { return strings.HasPrefix(s.Name, prefix) })
}

// TracesWith returns all spans of the traces that match text. A trace matches if text is its id, or is the value of an
// attribute of any of its spans.
func (spans Spans) TracesWith(text string) Spans {
	found := map[string]bool{text: true}
	for _, s := range spans {
		for _, value := range s.Attributes {
			found[s.TraceID] = found[s.TraceID] || value == text
		}
	}
	return spans.Where(func(s Span) bool { return found[s.TraceID] })
}

// TraceIDs lists the traces, in the order in which they first arrived.
func (spans Spans) TraceIDs() []string {
	var ids []string
	seen := map[string]bool{}
	for _, s := range spans {
		if !seen[s.TraceID] {
			seen[s.TraceID] = true
			ids = append(ids, s.TraceID)
		}
	}
	return ids
}

// Orphans returns the spans whose parent is missing from the list.
func (spans Spans) Orphans() Spans {
	present := map[string]bool{}
	for _, s := range spans {
		present[s.TraceID+s.ID] = true
	}
	return spans.Where(func(s Span) bool { return s.ParentID != "" && !present[s.TraceID+s.ParentID] })
}

// Ancestors returns a span's parent, grandparent and so on. It stops before the first ancestor that is missing from the
// list.
func (spans Spans) Ancestors(child Span) Spans {
	var ancestors Spans
	for len(ancestors) < len(spans) {
		i := slices.IndexFunc(spans, func(s Span) bool { return s.TraceID == child.TraceID && s.ID == child.ParentID })
		if i < 0 {
			break
		}
		child = spans[i]
		ancestors = append(ancestors, child)
	}
	return ancestors
}

func decode(export *collector.ExportTraceServiceRequest, via Transport) (spans Spans) {
	for _, batch := range export.GetResourceSpans() {
		resource := attributeStrings(batch.GetResource().GetAttributes())
		for _, scope := range batch.GetScopeSpans() {
			for _, sent := range scope.GetSpans() {
				span := Span{
					TraceID: hex.EncodeToString(sent.GetTraceId()), ID: hex.EncodeToString(sent.GetSpanId()), ParentID: hex.EncodeToString(sent.GetParentSpanId()),
					Name: sent.GetName(), Kind: strings.ToLower(strings.TrimPrefix(sent.GetKind().String(), "SPAN_KIND_")),
					Start: time.Unix(0, int64(sent.GetStartTimeUnixNano())), End: time.Unix(0, int64(sent.GetEndTimeUnixNano())),
					Attributes: attributeStrings(sent.GetAttributes()), Resource: resource, Via: via,
					Failed: sent.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR, Message: sent.GetStatus().GetMessage(),
				}
				for _, event := range sent.GetEvents() {
					span.Events = append(span.Events, Event{Name: event.GetName(), Attributes: attributeStrings(event.GetAttributes())})
				}
				spans = append(spans, span)
			}
		}
	}
	return spans
}

func attributeStrings(attributes []*commonpb.KeyValue) map[string]string {
	values := map[string]string{}
	for _, attribute := range attributes {
		switch value := attribute.GetValue().GetValue().(type) {
		case *commonpb.AnyValue_StringValue:
			values[attribute.GetKey()] = value.StringValue
		case *commonpb.AnyValue_IntValue:
			values[attribute.GetKey()] = fmt.Sprint(value.IntValue)
		case *commonpb.AnyValue_BoolValue:
			values[attribute.GetKey()] = fmt.Sprint(value.BoolValue)
		default:
			values[attribute.GetKey()] = attribute.GetValue().String()
		}
	}
	return values
}
