package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
)

// adminTransport is the http.RoundTripper to Redpanda's Admin API.
type adminTransport struct{ fakeSystem }

func (t adminTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	var body []byte
	if request.Body != nil {
		defer request.Body.Close()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	pod, _, _ := strings.Cut(request.URL.Hostname(), ".")
	verb, subject := describeAdmin(request, body)
	var reply model.Reply
	sent := t.request(verb, subject, pod)
	sent.ReplyDelay = func() time.Duration { return reply.Delay }
	err := t.transport(ctx, sent, func(lag time.Duration) (err error) {
		if reply, err = t.cluster.Redpanda.Answer(pod, request, body, lag); err == nil && reply.Status != http.StatusOK {
			return errorReply{fmt.Errorf("%d %s", reply.Status, reply.Body)}
		}
		return err
	})
	if _, answered := errors.AsType[errorReply](err); answered || err == nil {
		response := &http.Response{StatusCode: reply.Status, Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)), Request: request}
		if reply.RedirectTo != "" {
			response.Header = http.Header{"Location": {strings.Replace(request.URL.String(), pod, reply.RedirectTo, 1)}}
		}
		return response, nil
	}
	// The request may have reached the broker. The adapter learns that from the client trace's GotConn, so call it as
	// net/http would.
	if clientTrace := httptrace.ContextClientTrace(ctx); clientTrace != nil && (errors.Is(err, wire.ErrUnanswered) || ctx.Err() != nil) {
		clientTrace.GotConn(httptrace.GotConnInfo{})
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return nil, err
}

var adminVerbs = map[string]brokers.Verb{
	"PUT decommission": brokers.Decommission, "PUT recommission": brokers.Recommission,
	"PUT maintenance": brokers.EnterMaintenance, "DELETE maintenance": brokers.LeaveMaintenance,
}

// describeAdmin returns a request's verb and subject. See wire.Request.
func describeAdmin(request *http.Request, body []byte) (verb brokers.Verb, subject string) {
	path := strings.TrimPrefix(request.URL.Path, "/v1/")
	id, action, _ := strings.Cut(strings.TrimPrefix(path, "brokers/"), "/")
	switch {
	case request.Method == http.MethodGet:
		return readVerb, path
	case bytes.Contains(body, []byte(model.RecoveryRate)):
		return brokers.Throttle, string(body)
	case adminVerbs[request.Method+" "+action] != "":
		return adminVerbs[request.Method+" "+action], "broker " + id
	}
	return brokers.Verb(request.Method), strings.TrimSpace(path + " " + string(body))
}
