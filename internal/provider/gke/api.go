package gke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/container/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/backoff"
	"github.com/decant/decant/internal/telemetry"
)

const callTimeout = 30 * time.Second

// api sends requests to Google. Its errors contain no credentials. An error is a Refusal if Google rejected the
// request.
type api struct {
	settings Settings
	backoff  backoff.Backoff

	mu      sync.Mutex
	clients *clients
}

func newAPI(settings Settings) *api {
	return &api{settings: settings, backoff: backoff.Backoff{IsThrottled: isThrottled}}
}

// connect finds the credentials and creates the clients, unless an earlier call has done so.
func (a *api) connect(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.clients != nil {
		return nil
	}
	// Remove the cancellation, because the client uses this context to renew tokens long after this call has ended.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, &http.Client{Timeout: callTimeout})
	client, err := google.DefaultClient(ctx, compute.CloudPlatformScope)
	if err != nil {
		return provider.Refusef("finding Google credentials: %v", err)
	}
	client.Timeout, client.Transport = callTimeout, &telemetry.Transport{Next: client.Transport, Describe: describeRequest}
	// Redirects are not followed, because the token would be sent to the new host.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	a.clients, err = newClients(ctx, a.settings, client)
	return err
}

// describeRequest describes a request for tracing. It skips the part of the path before "projects", because from there
// on both Compute Engine and GKE alternate collections and names. A list request does not count as a write, even if it
// uses POST.
func describeRequest(request *http.Request) telemetry.Request {
	before, _, _ := strings.Cut(request.URL.Path, "/projects/")
	described := telemetry.DescribeREST("gke", request, strings.Count(before, "/"))
	described.Writes = described.Writes && !strings.HasPrefix(described.Operation, "POST list")
	return described
}

// send makes a request, and repeats it while it is throttled. The action describes the request in errors.
func send[T any](ctx context.Context, a *api, action string, request func() (*T, error)) (reply *T, err error) {
	if err := a.connect(ctx); err != nil {
		return nil, err
	}
	err = a.backoff.Do(ctx, func() (err error) {
		reply, err = request()
		return err
	})
	return reply, wrapError(action, err)
}

func (a *api) readCluster(ctx context.Context) (cluster, error) {
	found, err := send(ctx, a, "reading cluster "+a.settings.Cluster, func() (*container.Cluster, error) {
		return a.clients.getCluster(ctx)
	})
	if err != nil {
		return cluster{}, err
	}
	return clusterOf(found, a.settings)
}

// readBaseName returns the prefix with which the names of an instance group's instances begin.
func (a *api) readBaseName(ctx context.Context, g instanceGroup) (string, error) {
	manager, err := send(ctx, a, "reading instance group "+g.name, func() (*compute.InstanceGroupManager, error) {
		return a.clients.getGroup(ctx, g)
	})
	if err != nil {
		return "", err
	}
	if manager.BaseInstanceName == "" {
		return "", fmt.Errorf("instance group %s has no base name for its instances", g.name)
	}
	return manager.BaseInstanceName, nil
}

// listManagedInstances returns a group's instances by name, including those that the group has not created yet.
func (a *api) listManagedInstances(ctx context.Context, g instanceGroup) (map[string]*compute.ManagedInstance, error) {
	instances := map[string]*compute.ManagedInstance{}
	for token := ""; ; {
		page, err := send(ctx, a, "listing instance group "+g.name, func() (*compute.InstanceGroupManagersListManagedInstancesResponse, error) {
			return a.clients.listInstances(ctx, g, token)
		})
		if err != nil {
			return nil, err
		}
		for _, managed := range page.ManagedInstances {
			instances[managed.Name] = managed
		}
		token = page.NextPageToken
		if token == "" {
			return instances, nil
		}
	}
}

// readInstance reads a VM. It returns nil and no error only if Compute Engine says that the VM itself does not exist.
func (a *api) readInstance(ctx context.Context, zone, name string) (*compute.Instance, error) {
	return send(ctx, a, "reading instance "+name, func() (*compute.Instance, error) {
		found, err := a.clients.getInstance(ctx, zone, name)
		// Check that the message names the VM, because a missing project or zone gives the same status and reason.
		if response, ok := errors.AsType[*googleapi.Error](err); ok && response.Code == http.StatusNotFound && hasReason(response, "notFound") &&
			strings.Contains(response.Message, "/"+instancePath(zone, name)+"'") {
			return nil, nil
		}
		return found, err
	})
}

func (a *api) createInstance(ctx context.Context, g instanceGroup, name string) (*compute.Operation, error) {
	return a.runOperation(ctx, g, "creating instance "+name, func() (*compute.Operation, error) { return a.clients.createInstance(ctx, g, name) })
}

func (a *api) deleteInstance(ctx context.Context, g instanceGroup, name, requestID string) (*compute.Operation, error) {
	return a.runOperation(ctx, g, "deleting instance "+name, func() (*compute.Operation, error) {
		return a.clients.deleteInstance(ctx, g, name, requestID)
	})
}

// runOperation starts a Compute Engine operation, and waits until its status is DONE. That status means only that the
// instance group has accepted or rejected the work, not that the VM has been created or deleted.
func (a *api) runOperation(ctx context.Context, g instanceGroup, action string, start func() (*compute.Operation, error)) (*compute.Operation, error) {
	operation, err := send(ctx, a, action, start)
	if err != nil || operation.Status == "DONE" {
		return operation, err
	}
	ended, err := send(ctx, a, "awaiting operation "+operation.Name, func() (*compute.Operation, error) {
		return a.clients.waitForOperation(ctx, g.zone, operation.Name)
	})
	switch {
	case err != nil: // Not wrapped: the operation continues, so this must not be a Refusal.
		return nil, errors.New(action + ": " + err.Error())
	case ended.Status != "DONE":
		return nil, fmt.Errorf("%s: operation %s has not ended yet", action, operation.Name)
	}
	return ended, nil
}

func instancePath(zone, name string) string { return "zones/" + zone + "/instances/" + name }

// clients has a function for each request that Decant sends to Google. The functions capture the SDK's services. Never
// store a service in a field or an interface, because the linker keeps every method of a type that reflection can
// reach. The methods of compute.Service would add over 10 MB to the program.
type clients struct {
	getCluster       func(ctx context.Context) (*container.Cluster, error)
	getGroup         func(ctx context.Context, g instanceGroup) (*compute.InstanceGroupManager, error)
	listInstances    func(ctx context.Context, g instanceGroup, pageToken string) (*compute.InstanceGroupManagersListManagedInstancesResponse, error)
	getInstance      func(ctx context.Context, zone, name string) (*compute.Instance, error)
	createInstance   func(ctx context.Context, g instanceGroup, name string) (*compute.Operation, error)
	deleteInstance   func(ctx context.Context, g instanceGroup, name, requestID string) (*compute.Operation, error)
	waitForOperation func(ctx context.Context, zone, name string) (*compute.Operation, error)
}

func newClients(ctx context.Context, settings Settings, httpClient *http.Client) (*clients, error) {
	computeService, err := compute.NewService(ctx, option.WithHTTPClient(httpClient),
		option.WithEndpoint(cmp.Or(settings.ComputeEndpoint, "https://compute.googleapis.com")+"/compute/v1/"))
	if err != nil {
		return nil, err
	}
	containerService, err := container.NewService(ctx, option.WithHTTPClient(httpClient),
		option.WithEndpoint(cmp.Or(settings.ContainerEndpoint, "https://container.googleapis.com")+"/"))
	if err != nil {
		return nil, err
	}
	project, groups := settings.Project, computeService.InstanceGroupManagers
	return &clients{
		getCluster: func(ctx context.Context) (*container.Cluster, error) {
			return containerService.Projects.Locations.Clusters.Get(settings.clusterPath()).Context(ctx).Do()
		},
		getGroup: func(ctx context.Context, g instanceGroup) (*compute.InstanceGroupManager, error) {
			return groups.Get(project, g.zone, g.name).Context(ctx).Do()
		},
		listInstances: func(ctx context.Context, g instanceGroup, pageToken string) (*compute.InstanceGroupManagersListManagedInstancesResponse, error) {
			list := groups.ListManagedInstances(project, g.zone, g.name).Context(ctx)
			if pageToken != "" {
				list.PageToken(pageToken)
			}
			return list.Do()
		},
		getInstance: func(ctx context.Context, zone, name string) (*compute.Instance, error) {
			return computeService.Instances.Get(project, zone, name).Context(ctx).Do()
		},
		createInstance: func(ctx context.Context, g instanceGroup, name string) (*compute.Operation, error) {
			body := &compute.InstanceGroupManagersCreateInstancesRequest{Instances: []*compute.PerInstanceConfig{{Name: name}}}
			return groups.CreateInstances(project, g.zone, g.name, body).Context(ctx).Do()
		},
		deleteInstance: func(ctx context.Context, g instanceGroup, name, requestID string) (*compute.Operation, error) {
			body := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: []string{instancePath(g.zone, name)}}
			body.SkipInstancesOnValidationError = true // Otherwise an instance that is already being deleted fails the operation.
			return groups.DeleteInstances(project, g.zone, g.name, body).RequestId(requestID).Context(ctx).Do()
		},
		waitForOperation: func(ctx context.Context, zone, name string) (*compute.Operation, error) {
			return computeService.ZoneOperations.Wait(project, zone, name).Context(ctx).Do()
		},
	}, nil
}

// wrapError adds the action to an error. The result is a Refusal if Google rejected the request. The body of a response
// that did not come from Google is left out, because a proxy may echo the request and its token.
func wrapError(action string, err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := denied.Response.StatusCode
		if status == http.StatusBadRequest || status == http.StatusUnauthorized {
			return provider.Refusef("%s: Google does not accept the worker's credentials", action)
		}
		return fmt.Errorf("%s: the request for a token was answered with %d", action, status)
	}
	response, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return fmt.Errorf("%s: %w", action, err)
	}
	message := fmt.Sprintf("%s: %d %.*s", action, response.Code, provider.MaxQuoteLength, cmp.Or(response.Message, http.StatusText(response.Code)))
	if _, throttled := isThrottled(err); throttled || response.Message == "" || response.Code/100 != 4 || hasReason(response, "resourceNotReady") {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// isThrottled reports whether a request was throttled. It checks the reason too, because Compute Engine throttles with
// status 403.
func isThrottled(err error) (time.Duration, bool) {
	response, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return 0, false
	}
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // The header is usually missing.
	throttled := response.Code == http.StatusTooManyRequests || hasReason(response, "rateLimitExceeded", "userRateLimitExceeded")
	return time.Duration(seconds) * time.Second, throttled
}

func hasReason(response *googleapi.Error, reasons ...string) bool {
	return slices.ContainsFunc(response.Errors, func(item googleapi.ErrorItem) bool { return slices.Contains(reasons, item.Reason) })
}

// operationError returns the error of a finished operation, or nil if the operation succeeded.
func operationError(action string, operation *compute.Operation) error {
	if operation.Error == nil {
		return nil
	}
	causes := lists.Map(operation.Error.Errors, func(cause *compute.OperationErrorErrors) string { return cause.Code + ": " + cause.Message })
	message := fmt.Sprintf("%s: %.*s", action, provider.MaxQuoteLength, strings.Join(causes, "; "))
	if mayHaveTakenEffect(operation) {
		return errors.New(message)
	}
	return &provider.Refusal{Message: message}
}

// mayHaveTakenEffect reports whether a failed operation ended with an internal error, and so may have taken effect
// anyway.
func mayHaveTakenEffect(failed *compute.Operation) bool {
	return slices.ContainsFunc(failed.Error.Errors, func(e *compute.OperationErrorErrors) bool { return strings.Contains(e.Code, "INTERNAL_ERROR") })
}
