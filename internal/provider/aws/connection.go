package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/telemetry"
)

const (
	callTimeout = 30 * time.Second
	mostBackoff = time.Second
	// coolDown is how long a request that stayed throttled, or a launch that was refused, is not sent again.
	coolDown    = 5 * time.Second
	mostMessage = 500
)

// busyCodes are the answers which say that a request had no effect and may be sent again soon.
var busyCodes = []string{
	"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException",
	"ResourceContention", "ScalingActivityInProgress", "IdempotentCallInProgress",
}

// connection makes its clients at the first request.
type connection struct {
	region, endpoint string
	throttled        *memo[error] // by action, so that throttled reads hold up no heartbeat

	mu      sync.Mutex
	clients *clients
}

func (c *connection) open(ctx context.Context) (*clients, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients != nil {
		return c.clients, nil
	}
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(c.region))
	if err != nil {
		return nil, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	loaded.Retryer = retryOnlyWhenBusy
	if c.endpoint != "" {
		loaded.BaseEndpoint = &c.endpoint
	}
	c.clients = newClients(loaded)
	return c.clients, nil
}

// retryOnlyWhenBusy differs from the SDK's default, which also repeats a request whose reply was lost.
// A termination has no token, so it may be repeated only after a fresh look at the instance.
func retryOnlyWhenBusy() sdk.Retryer {
	return retry.NewStandard(func(options *retry.StandardOptions) {
		options.MaxBackoff, options.Backoff, options.RateLimiter = mostBackoff, retry.NewExponentialJitterBackoff(mostBackoff), ratelimit.None
		options.Retryables = []retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) sdk.Ternary { return sdk.BoolTernary(busy(err)) })}
	})
}

func busy(err error) bool {
	answer, answered := errors.AsType[smithy.APIError](err)
	return answered && slices.Contains(busyCodes, answer.ErrorCode())
}

// call sends one request. The action is its name in IAM, which is what a person needs if it is denied.
func call[T any](ctx context.Context, c *connection, action string, send func(context.Context, *clients) (T, error)) (reply T, err error) {
	if err, cooling := c.throttled.get(action); cooling {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	api, err := c.open(ctx)
	if err != nil {
		return reply, err
	}
	pending := telemetry.Request{System: "aws", Operation: action, Writes: !strings.Contains(action, ":Describe")}.Start(ctx)
	reply, err = send(ctx, api)
	if pending.End(statusOf(err), err); err == nil {
		return reply, nil
	}
	explained := explain(action, err)
	if busy(err) {
		c.throttled.put(action, explained)
	}
	return reply, explained
}

// rejection is a refusal by AWS itself.
type rejection struct {
	code    string
	refusal *provider.Refusal
}

func (r *rejection) Error() string { return r.refusal.Message }
func (r *rejection) Unwrap() error { return r.refusal }

func rejectedWith(err error, code, text string) bool {
	rejected, is := errors.AsType[*rejection](err)
	return is && rejected.code == code && strings.Contains(rejected.Error(), text)
}

func explain(action string, err error) error {
	if _, quotesOutput := errors.AsType[*processcreds.ProviderError](err); quotesOutput {
		return fmt.Errorf("%s: the profile's credential_process gave no credentials", action)
	}
	answer, answered := errors.AsType[smithy.APIError](err)
	if !answered {
		return fmt.Errorf("%s: %w", action, err)
	}
	status := statusOf(err)
	if answer.ErrorCode() == "" || answer.ErrorCode() == "UnknownError" {
		return fmt.Errorf("%s: status %d, in a form that is not AWS's", action, status)
	}
	message := fmt.Sprintf("%s: %s: %s", action, answer.ErrorCode(), firstLine(answer.ErrorMessage()))
	if busy(err) || status < http.StatusBadRequest || status >= http.StatusInternalServerError {
		return errors.New(message)
	}
	return &rejection{answer.ErrorCode(), &provider.Refusal{Message: message}}
}

// statusOf is 0 unless the error comes with an answer.
func statusOf(err error) int {
	if response, is := errors.AsType[*awshttp.ResponseError](err); is {
		return response.HTTPStatusCode()
	}
	return 0
}

// firstLine drops the rest, in which a complaint about a signature quotes the session token.
func firstLine(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	return strings.ToValidUTF8(line[:min(len(line), mostMessage)], "")
}
