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
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/smithy-go"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/telemetry"
)

const (
	callTimeout = 30 * time.Second
	maxBackoff  = time.Second
	// coolDown is how long the provider waits before it tries again, after a launch was refused or after a request was
	// throttled through all of the SDK's retries.
	coolDown = 5 * time.Second
)

// busyCodes are the error codes which mean that a request had no effect and can be repeated soon.
var busyCodes = []string{
	"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException",
	"ResourceContention", "ScalingActivityInProgress", "IdempotentCallInProgress",
}

// connection creates the SDK's clients at the first request, and remembers throttling.
type connection struct {
	region, endpoint string
	throttlingErrors *cache[error] // By IAM action, so that throttled reads do not delay a hook's renewal.

	mu      sync.Mutex
	clients *clients
}

func (c *connection) getOrCreateClients(ctx context.Context) (*clients, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients != nil {
		return c.clients, nil
	}
	sdkConfig, err := config.LoadDefaultConfig(ctx, config.WithRegion(c.region))
	if err != nil {
		return nil, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	sdkConfig.Retryer = retryOnlyWhenBusy
	if c.endpoint != "" {
		sdkConfig.BaseEndpoint = &c.endpoint
	}
	c.clients = newClients(sdkConfig)
	return c.clients, nil
}

// retryOnlyWhenBusy returns a retryer that repeats only requests that had no effect. The SDK's default retryer also
// repeats a request whose reply was lost. That is unsafe for a termination, which has no client token: Decant must read
// the instance again before it repeats the request.
func retryOnlyWhenBusy() sdk.Retryer {
	return retry.NewStandard(func(options *retry.StandardOptions) {
		options.MaxBackoff, options.Backoff, options.RateLimiter = maxBackoff, retry.NewExponentialJitterBackoff(maxBackoff), ratelimit.None
		options.Retryables = []retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) sdk.Ternary { return sdk.BoolTernary(isBusy(err)) })}
	})
}

func isBusy(err error) bool {
	apiErr, isAPIError := errors.AsType[smithy.APIError](err)
	return isAPIError && slices.Contains(busyCodes, apiErr.ErrorCode())
}

// call sends one request, with a timeout and a span. The action is the request's name in IAM. Errors include the
// action, so that the user knows which permission to grant.
func call[T any](ctx context.Context, c *connection, action string, send func(context.Context, *clients) (T, error)) (reply T, err error) {
	if err, coolingDown := c.throttlingErrors.get(action); coolingDown {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	api, err := c.getOrCreateClients(ctx)
	if err != nil {
		return reply, err
	}
	requestSpan := telemetry.Request{System: "aws", Operation: action, Writes: !strings.Contains(action, ":Describe")}.Start(ctx)
	reply, err = send(ctx, api)
	requestSpan.End(statusOf(err), err)
	if err == nil {
		return reply, nil
	}
	wrapped := wrapError(action, err)
	if isBusy(err) {
		c.throttlingErrors.put(action, wrapped)
	}
	return reply, wrapped
}

// rejection is a Refusal that came from AWS, with AWS's error code.
type rejection struct {
	code    string
	refusal *provider.Refusal
}

func (r *rejection) Error() string { return r.refusal.Message }
func (r *rejection) Unwrap() error { return r.refusal }

func isRejectedWith(err error, code, text string) bool {
	rejected, ok := errors.AsType[*rejection](err)
	return ok && rejected.code == code && strings.Contains(rejected.Error(), text)
}

// wrapError adds the action to an error and removes text that may contain credentials. The result is a Refusal if AWS
// rejected the request.
func wrapError(action string, err error) error {
	if _, isProcessError := errors.AsType[*processcreds.ProviderError](err); isProcessError {
		return fmt.Errorf("%s: the profile's credential_process gave no credentials", action)
	}
	apiErr, isAPIError := errors.AsType[smithy.APIError](err)
	if !isAPIError {
		return fmt.Errorf("%s: %w", action, err)
	}
	status := statusOf(err)
	if apiErr.ErrorCode() == "" || apiErr.ErrorCode() == "UnknownError" {
		return fmt.Errorf("%s: status %d, with a body that is not an AWS error", action, status)
	}
	message := fmt.Sprintf("%s: %s: %s", action, apiErr.ErrorCode(), firstLine(apiErr.ErrorMessage()))
	if isBusy(err) || status < http.StatusBadRequest || status >= http.StatusInternalServerError {
		return errors.New(message)
	}
	return &rejection{apiErr.ErrorCode(), &provider.Refusal{Message: message}}
}

// statusOf returns the HTTP status of the response that caused an error, or 0 if there was no response.
func statusOf(err error) int {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}

// firstLine returns the first line of a message from AWS. The other lines are dropped, because in a signature error
// they quote the session token.
func firstLine(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	return strings.ToValidUTF8(line[:min(len(line), provider.MaxQuoteLength)], "")
}

// clients has only those methods of the SDK's clients that Decant calls. Storing the clients themselves would make the
// program much larger, because the linker keeps every method of a type that reflection can reach through a field or an
// interface. The EC2 client's methods alone would add tens of megabytes.
type clients struct {
	CompleteLifecycleAction             autoscalingMethod[autoscaling.CompleteLifecycleActionInput, autoscaling.CompleteLifecycleActionOutput]
	CreateOrUpdateTags                  autoscalingMethod[autoscaling.CreateOrUpdateTagsInput, autoscaling.CreateOrUpdateTagsOutput]
	DeleteTags                          autoscalingMethod[autoscaling.DeleteTagsInput, autoscaling.DeleteTagsOutput]
	describeAutoScalingGroups           autoscalingMethod[autoscaling.DescribeAutoScalingGroupsInput, autoscaling.DescribeAutoScalingGroupsOutput]
	DescribeLifecycleHooks              autoscalingMethod[autoscaling.DescribeLifecycleHooksInput, autoscaling.DescribeLifecycleHooksOutput]
	describeScalingActivities           autoscalingMethod[autoscaling.DescribeScalingActivitiesInput, autoscaling.DescribeScalingActivitiesOutput]
	LaunchInstances                     autoscalingMethod[autoscaling.LaunchInstancesInput, autoscaling.LaunchInstancesOutput]
	RecordLifecycleActionHeartbeat      autoscalingMethod[autoscaling.RecordLifecycleActionHeartbeatInput, autoscaling.RecordLifecycleActionHeartbeatOutput]
	ResumeProcesses                     autoscalingMethod[autoscaling.ResumeProcessesInput, autoscaling.ResumeProcessesOutput]
	SuspendProcesses                    autoscalingMethod[autoscaling.SuspendProcessesInput, autoscaling.SuspendProcessesOutput]
	TerminateInstanceInAutoScalingGroup autoscalingMethod[autoscaling.TerminateInstanceInAutoScalingGroupInput, autoscaling.TerminateInstanceInAutoScalingGroupOutput]
	CreateTags                          ec2Method[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	describeInstances                   ec2Method[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeNodegroup                   eksMethod[eks.DescribeNodegroupInput, eks.DescribeNodegroupOutput]
}

type (
	autoscalingMethod[In, Out any] = func(context.Context, *In, ...func(*autoscaling.Options)) (*Out, error)
	ec2Method[In, Out any]         = func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)
	eksMethod[In, Out any]         = func(context.Context, *In, ...func(*eks.Options)) (*Out, error)
)

func newClients(config sdk.Config) *clients {
	autoscalingClient, ec2Client, eksClient := autoscaling.NewFromConfig(config), ec2.NewFromConfig(config), eks.NewFromConfig(config)
	return &clients{
		CompleteLifecycleAction:             autoscalingClient.CompleteLifecycleAction,
		CreateOrUpdateTags:                  autoscalingClient.CreateOrUpdateTags,
		DeleteTags:                          autoscalingClient.DeleteTags,
		describeAutoScalingGroups:           autoscalingClient.DescribeAutoScalingGroups,
		DescribeLifecycleHooks:              autoscalingClient.DescribeLifecycleHooks,
		describeScalingActivities:           autoscalingClient.DescribeScalingActivities,
		LaunchInstances:                     autoscalingClient.LaunchInstances,
		RecordLifecycleActionHeartbeat:      autoscalingClient.RecordLifecycleActionHeartbeat,
		ResumeProcesses:                     autoscalingClient.ResumeProcesses,
		SuspendProcesses:                    autoscalingClient.SuspendProcesses,
		TerminateInstanceInAutoScalingGroup: autoscalingClient.TerminateInstanceInAutoScalingGroup,
		CreateTags:                          ec2Client.CreateTags,
		describeInstances:                   ec2Client.DescribeInstances,
		DescribeNodegroup:                   eksClient.DescribeNodegroup,
	}
}

// The SDK's paginators take an interface, so the paginated calls have to be methods.

func (c *clients) DescribeAutoScalingGroups(
	ctx context.Context, input *autoscaling.DescribeAutoScalingGroupsInput, options ...func(*autoscaling.Options),
) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	return c.describeAutoScalingGroups(ctx, input, options...)
}

func (c *clients) DescribeScalingActivities(
	ctx context.Context, input *autoscaling.DescribeScalingActivitiesInput, options ...func(*autoscaling.Options),
) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	return c.describeScalingActivities(ctx, input, options...)
}

func (c *clients) DescribeInstances(
	ctx context.Context, input *ec2.DescribeInstancesInput, options ...func(*ec2.Options),
) (*ec2.DescribeInstancesOutput, error) {
	return c.describeInstances(ctx, input, options...)
}
