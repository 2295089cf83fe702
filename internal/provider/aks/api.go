package aks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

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

// api makes the requests. Each method's error is fit to be shown, and is a Refusal if Azure turned that request down.
type api struct {
	settings Settings
	brake    *backoff.Brake
	// poolBrakes are for writes to the new pools, each of which AKS throttles by itself.
	poolBrakes map[string]*backoff.Brake
	// allowance keeps the looks within what AKS gives the whole subscription: a burst of 60, and then one request a second.
	allowance *rate.Limiter

	mu  sync.Mutex
	arm *arm.Client
	vms *armcompute.VirtualMachineScaleSetVMsClient
}

func newAPI(settings Settings) *api {
	a := &api{settings: settings, brake: &backoff.Brake{Throttled: throttled}, poolBrakes: map[string]*backoff.Brake{}, allowance: rate.NewLimiter(0.8, 50)}
	for _, pool := range settings.NewPools {
		a.poolBrakes[pool] = &backoff.Brake{Throttled: throttledOrRefused}
	}
	return a
}

// connect finds the credentials at the first request, and again at the next if that failed.
func (a *api) connect() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.vms != nil {
		return nil
	}
	endpoint := a.settings.Endpoint
	// Discovery asks the public cloud, which another cloud may not reach.
	credential, err := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{DisableInstanceDiscovery: endpoint != ""})
	if err != nil {
		return provider.Refusef("finding Azure credentials: %v", err)
	}
	options := &arm.ClientOptions{DisableRPRegistration: true}
	options.Telemetry.Disabled, options.PerRetryPolicies = true, []policy.Policy{tracing{}}
	// A write that the SDK repeated could be turned down because of its own first attempt, and pass for a Refusal.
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

// tracing gives each request a span.
type tracing struct{}

func (tracing) Do(request *policy.Request) (*http.Response, error) {
	pending := telemetry.DescribeREST("aks", request.Raw(), 0).Start(request.Raw().Context())
	response, err := request.Next()
	pending.EndWithResponse(response, err)
	return response, err
}

func (a *api) send(ctx context.Context, by *backoff.Brake, doing string, request func() error) error {
	if err := a.connect(); err != nil {
		return err
	}
	return by.Do(ctx, func() error { return explain(doing, request()) })
}

// call is one request to AKS, at a path or at a link from an earlier answer.
func (a *api) call(ctx context.Context, method, target, eTag string, body any) (*http.Response, error) {
	if err := a.allowance.Wait(ctx); err != nil {
		return nil, err
	}
	if strings.HasPrefix(target, "/") {
		target = runtime.JoinPaths(a.arm.Endpoint(), target) + "?api-version=" + apiVersion
	}
	request, err := runtime.NewRequest(ctx, method, target)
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

func (a *api) get(ctx context.Context, doing, target string, reply any) error {
	return a.send(ctx, a.brake, doing, func() error {
		response, err := a.call(ctx, http.MethodGet, target, "", nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return runtime.UnmarshalAsJSON(response, reply)
	})
}

// cluster is what Decant reads of a managed cluster.
type cluster struct {
	NodeResourceGroup  string
	AgentPoolProfiles  []pool
	AutoUpgradeProfile struct{ UpgradeChannel, NodeOSUpgradeChannel string }
}

func (a *api) cluster(ctx context.Context) (cluster, error) {
	var reply struct{ Properties cluster }
	doing := "reading cluster " + a.settings.Cluster
	if err := a.get(ctx, doing, a.settings.clusterPath(), &reply); err != nil {
		return cluster{}, err
	}
	if reply.Properties.NodeResourceGroup == "" || len(reply.Properties.AgentPoolProfiles) == 0 {
		return cluster{}, errors.New(doing + ": the answer names no node pools or no resource group for them")
	}
	return reply.Properties, nil
}

func (a *api) pool(ctx context.Context, name string) (pool, error) {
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

// putPool writes a new pool back with another count and other tags, unless it has changed since it was read.
// The operation is not followed, since the next look may be another worker's: the pool itself shows how it ended.
func (a *api) putPool(ctx context.Context, p pool, count int, tags map[string]string) error {
	return a.send(ctx, a.poolBrakes[p.Name], "changing node pool "+p.Name, func() error {
		response, err := a.call(ctx, http.MethodPut, a.settings.poolPath(p.Name), p.ETag, p.with(count, tags))
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

// machines gives the names of a pool's machines.
func (a *api) machines(ctx context.Context, pool string) (map[vmID]string, error) {
	names := map[vmID]string{}
	for target := a.settings.poolPath(pool) + "/machines"; target != ""; {
		var page struct {
			Value []struct {
				Name       string
				Properties struct{ ResourceID string }
			}
			NextLink string
		}
		if err := a.get(ctx, "listing the machines of node pool "+pool, target, &page); err != nil {
			return nil, err
		}
		for _, machine := range page.Value {
			if id, ok := parseVMID(machine.Properties.ResourceID); ok {
				names[id] = machine.Name
			}
		}
		target = page.NextLink
	}
	return names, nil
}

// deleteMachine returns a function that says whether the operation has succeeded.
func (a *api) deleteMachine(ctx context.Context, pool, name string) (ended func() (bool, error), err error) {
	doing := "deleting machine " + name
	var poller *runtime.Poller[struct{}]
	err = a.send(ctx, a.brake, doing, func() error {
		response, err := a.call(ctx, http.MethodPost, a.settings.poolPath(pool)+"/deleteMachines", "", map[string][]string{"machineNames": {name}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		poller, err = runtime.NewPoller[struct{}](response, a.arm.Pipeline(), nil)
		return err
	})
	return func() (bool, error) {
		err := a.send(ctx, a.brake, doing, func() error {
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
