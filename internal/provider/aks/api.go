package aks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"golang.org/x/time/rate"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/backoff"
	"github.com/decant/decant/internal/telemetry"
)

const (
	apiVersion  = "2025-05-01"
	callTimeout = 30 * time.Second
)

// api sends requests to Azure. Its errors contain no credentials. An error is a Refusal if Azure rejected the request.
type api struct {
	settings Settings
	backoff  *backoff.Backoff
	// poolWriteBackoffs has a Backoff for each node pool in Settings.NewPools, because AKS throttles the writes to each
	// node pool separately.
	poolWriteBackoffs map[string]*backoff.Backoff
	// rateLimit keeps polling within AKS's limit for the whole subscription: a burst of 60 requests, and then one a
	// second.
	rateLimit *rate.Limiter

	mu  sync.Mutex
	arm *arm.Client
	vms *armcompute.VirtualMachineScaleSetVMsClient
}

func newAPI(settings Settings) *api {
	a := &api{
		settings:          settings,
		backoff:           &backoff.Backoff{IsThrottled: isThrottled},
		poolWriteBackoffs: map[string]*backoff.Backoff{},
		rateLimit:         rate.NewLimiter(0.8, 50),
	}
	for _, pool := range settings.NewPools {
		a.poolWriteBackoffs[pool] = &backoff.Backoff{IsThrottled: isThrottledOrRefused}
	}
	return a
}

// connect finds the credentials and creates the clients, unless an earlier call has done so.
func (a *api) connect() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.vms != nil {
		return nil
	}
	endpoint := a.settings.Endpoint
	// With a custom endpoint, turn off Microsoft Entra's instance discovery. It contacts Azure's public cloud, which
	// may be unreachable from another Azure cloud.
	credential, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{DisableInstanceDiscovery: endpoint != ""})
	if err != nil {
		return provider.Refusef("finding Azure credentials: %v", err)
	}
	options := &arm.ClientOptions{DisableRPRegistration: true}
	options.Telemetry.Disabled, options.PerRetryPolicies = true, []policy.Policy{tracingPolicy{}}
	// Turn off the SDK's retries. Azure could reject a repeated write because the first attempt had succeeded. That
	// rejection would become a Refusal, which promises that the write had no effect.
	options.Retry.MaxRetries, options.Retry.TryTimeout = -1, callTimeout
	if endpoint != "" {
		options.Cloud.Services = map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: {Endpoint: endpoint, Audience: endpoint}}
	}
	if a.arm, err = arm.NewClient("decant", "", credential, options); err != nil {
		return err
	}
	a.vms, err = armcompute.NewVirtualMachineScaleSetVMsClient(a.settings.Subscription, credential, options)
	return err
}

// tracingPolicy records a span for each request.
type tracingPolicy struct{}

func (tracingPolicy) Do(request *policy.Request) (*http.Response, error) {
	requestSpan := telemetry.DescribeREST("aks", request.Raw(), 0).Start(request.Raw().Context())
	response, err := request.Next()
	requestSpan.EndWithResponse(response, err)
	return response, err
}

// send makes a request, and repeats it while it is throttled. The action describes the request in errors.
func (a *api) send(ctx context.Context, requestBackoff *backoff.Backoff, action string, request func() error) error {
	if err := a.connect(); err != nil {
		return err
	}
	return requestBackoff.Do(ctx, func() error { return wrapError(action, request()) })
}

// call sends one HTTP request to AKS, without backoff. pathOrURL is a resource's path, or a link from an earlier
// response.
func (a *api) call(ctx context.Context, method, pathOrURL, eTag string, body any) (*http.Response, error) {
	if err := a.rateLimit.Wait(ctx); err != nil {
		return nil, err
	}
	if strings.HasPrefix(pathOrURL, "/") {
		pathOrURL = runtime.JoinPaths(a.arm.Endpoint(), pathOrURL) + "?api-version=" + apiVersion
	}
	request, err := runtime.NewRequest(ctx, method, pathOrURL)
	if err == nil && body != nil {
		err = runtime.MarshalAsJSON(request, body)
	}
	if err != nil {
		return nil, err
	}
	request.Raw().Header.Set("Accept", "application/json")
	if eTag != "" {
		request.Raw().Header.Set("If-Match", eTag)
	}
	response, err := a.arm.Pipeline().Do(request)
	if err == nil && response.StatusCode/100 != 2 {
		return nil, runtime.NewResponseError(response)
	}
	return response, err
}

func (a *api) get(ctx context.Context, action, pathOrURL string, reply any) error {
	return a.send(ctx, a.backoff, action, func() error {
		response, err := a.call(ctx, http.MethodGet, pathOrURL, "", nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return runtime.UnmarshalAsJSON(response, reply)
	})
}

// cluster has the properties of a managed cluster that Decant reads.
type cluster struct {
	NodeResourceGroup  string
	AgentPoolProfiles  []pool
	AutoUpgradeProfile struct{ UpgradeChannel, NodeOSUpgradeChannel string }
}

func (a *api) readCluster(ctx context.Context) (cluster, error) {
	var reply struct{ Properties cluster }
	action := "reading cluster " + a.settings.Cluster
	if err := a.get(ctx, action, a.settings.clusterPath(), &reply); err != nil {
		return cluster{}, err
	}
	if reply.Properties.NodeResourceGroup == "" || len(reply.Properties.AgentPoolProfiles) == 0 {
		return cluster{}, errors.New(action + ": the answer names no node pools or no resource group for them")
	}
	return reply.Properties, nil
}

func (a *api) readPool(ctx context.Context, name string) (pool, error) {
	var reply struct{ Properties pool }
	if err := a.get(ctx, "reading node pool "+name, a.settings.poolPath(name), &reply); err != nil {
		return pool{}, err
	}
	if p := reply.Properties; p.ETag == "" || p.ProvisioningState == "" {
		return pool{}, fmt.Errorf("reading node pool %s: the answer has no eTag or no state", name)
	}
	reply.Properties.Name = name
	return reply.Properties, nil
}

// putPool updates a node pool's count and tags. It fails if the node pool has changed since it was read. It does not
// wait for AKS to finish the operation. The next call of Add, which may run on another worker, reads the result from
// the node pool's provisioning state.
func (a *api) putPool(ctx context.Context, p pool, count int, tags map[string]string) error {
	return a.send(ctx, a.poolWriteBackoffs[p.Name], "changing node pool "+p.Name, func() error {
		response, err := a.call(ctx, http.MethodPut, a.settings.poolPath(p.Name), p.ETag, p.updateBody(count, tags))
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

func (a *api) listMachineNames(ctx context.Context, pool string) (map[vmID]string, error) {
	names := map[vmID]string{}
	for pathOrURL := a.settings.poolPath(pool) + "/machines"; pathOrURL != ""; {
		var page struct {
			Value []struct {
				Name       string
				Properties struct{ ResourceID string }
			}
			NextLink string
		}
		if err := a.get(ctx, "listing the machines of node pool "+pool, pathOrURL, &page); err != nil {
			return nil, err
		}
		for _, machine := range page.Value {
			if id, ok := parseVMID(machine.Properties.ResourceID); ok {
				names[id] = machine.Name
			}
		}
		pathOrURL = page.NextLink
	}
	return names, nil
}

// deleteMachine starts to delete a machine. It returns a function that polls the operation once, and reports whether
// the operation has succeeded.
func (a *api) deleteMachine(ctx context.Context, pool, name string) (pollDeletion func() (bool, error), err error) {
	action := "deleting machine " + name
	var poller *runtime.Poller[struct{}]
	err = a.send(ctx, a.backoff, action, func() error {
		response, err := a.call(ctx, http.MethodPost, a.settings.poolPath(pool)+"/deleteMachines", "", map[string][]string{"machineNames": {name}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		poller, err = runtime.NewPoller[struct{}](response, a.arm.Pipeline(), nil)
		return err
	})
	return func() (bool, error) {
		err := a.send(ctx, a.backoff, action, func() error {
			response, err := poller.Poll(ctx)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if poller.Done() {
				_, err = poller.Result(ctx)
			}
			return err
		})
		return err == nil && poller.Done(), err
	}, err
}

// azureError is the error object in a response from Azure.
type azureError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// responseError is an HTTP error response. Its Code is empty if the response did not come from Azure itself.
type responseError struct {
	azureError
	action     string
	status     int
	retryAfter time.Duration
}

func (r *responseError) Error() string {
	detail := http.StatusText(r.status)
	if r.Code != "" {
		detail = r.Code + ": " + r.Message
	}
	return fmt.Sprintf("%s: %d %.*s", r.action, r.status, provider.MaxQuoteLength, detail)
}

// Unwrap returns a Refusal if Azure rejected the request.
func (r *responseError) Unwrap() error {
	if r.Code == "" || r.status/100 != 4 || r.status == http.StatusTooManyRequests || r.status == http.StatusRequestTimeout {
		return nil
	}
	return &provider.Refusal{Message: r.Error()}
}

// wrapError adds the action to an error, and keeps only Azure's code and message. The SDK's errors contain the whole
// response body, in which a proxy may echo the request and its token.
func wrapError(action string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok && denied.RawResponse != nil {
		status := denied.RawResponse.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Microsoft Entra does not accept the worker's credentials", action)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", action, status)
	}
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", action, err)
	}
	// Resource Manager puts the error in an "error" field. AKS itself sometimes puts it at the top level.
	var body struct {
		azureError
		Error azureError `json:"error"`
	}
	payload, _ := runtime.Payload(response.RawResponse)
	_ = json.Unmarshal(payload, &body) // If the body is not JSON, only the status is reported.
	seconds, _ := strconv.Atoi(response.RawResponse.Header.Get("Retry-After"))
	return &responseError{
		azureError: cmp.Or(body.Error, body.azureError), action: action,
		status: response.StatusCode, retryAfter: time.Duration(seconds) * time.Second,
	}
}

func isThrottled(err error) (time.Duration, bool) {
	if r, ok := errors.AsType[*responseError](err); ok && r.status == http.StatusTooManyRequests {
		return r.retryAfter, true
	}
	return 0, false
}

// isThrottledOrRefused reports whether a write to a node pool was throttled, or was refused for a reason other than a
// conflict. Refused writes are slowed down too, because AKS allows a burst of only 20 writes to a node pool, and then
// one a minute.
func isThrottledOrRefused(err error) (time.Duration, bool) {
	retryAfter, throttled := isThrottled(err)
	return retryAfter, throttled || provider.IsRefusal(err) && !isConflict(err)
}

var inProgressPattern = regexp.MustCompile(`in[- ]progress`)

// isConflict reports whether a write failed because another operation has changed the node pool, or is still running on
// it. It checks the message too, because the error for an exceeded quota can have the same status and code.
func isConflict(err error) bool {
	r, ok := errors.AsType[*responseError](err)
	return ok && (r.status == http.StatusPreconditionFailed || r.status == http.StatusConflict && inProgressPattern.MatchString(r.Message))
}

// notFoundCode returns Azure's error code if err is a 404 from Azure, and "" otherwise.
func notFoundCode(err error) string {
	if r, ok := errors.AsType[*responseError](err); ok && r.status == http.StatusNotFound {
		return r.Code
	}
	return ""
}
