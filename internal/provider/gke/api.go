package gke

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/container/v1"
	"google.golang.org/api/googleapi"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/backoff"
	"github.com/decant/decant/internal/telemetry"
)

const (
	callTimeout = 30 * time.Second
	mostMessage = 500
)

// api makes the requests. Each method's error is fit to be shown, and is a Refusal if Google turned that request down.
type api struct {
	settings Settings
	brake    backoff.Brake

	mu      sync.Mutex
	clients *clients
}

// connect finds the credentials at the first request, and again at the next if that failed.
func (a *api) connect(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.clients != nil {
		return nil
	}
	// Tokens are renewed under this context long after the call has ended.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, &http.Client{Timeout: callTimeout})
	client, err := google.DefaultClient(ctx, compute.CloudPlatformScope)
	if err != nil {
		return provider.Refusef("finding Google credentials: %v", err)
	}
	client.Timeout, client.Transport = callTimeout, &telemetry.Transport{Next: client.Transport, Describe: describeRequest}
	// The token would follow a redirect to any host.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	a.clients, err = newClients(ctx, a.settings, client)
	return err
}

// describeRequest knows that the paths of both APIs go on in pairs from "projects", and that some lists are posted.
func describeRequest(request *http.Request) telemetry.Request {
	before, _, _ := strings.Cut(request.URL.Path, "/projects/")
	described := telemetry.DescribeREST("gke", request, strings.Count(before, "/"))
	described.Writes = described.Writes && !strings.HasPrefix(described.Operation, "POST list")
	return described
}

func send[T any](ctx context.Context, a *api, doing string, request func() (*T, error)) (reply *T, err error) {
	if err := a.connect(ctx); err != nil {
		return nil, err
	}
	err = a.brake.Do(ctx, func() (err error) {
		reply, err = request()
		return err
	})
	return reply, explain(doing, err)
}

func (a *api) cluster(ctx context.Context) (cluster, error) {
	found, err := send(ctx, a, "reading cluster "+a.settings.Cluster, func() (*container.Cluster, error) {
		return a.clients.getCluster(ctx)
	})
	if err != nil {
		return cluster{}, err
	}
	return clusterOf(found, a.settings)
}

// baseName is how the names of a group's instances begin.
func (a *api) baseName(ctx context.Context, g group) (string, error) {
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

// members gives a group's instances by name, with those that it has yet to create.
func (a *api) members(ctx context.Context, g group) (map[string]*compute.ManagedInstance, error) {
	members := map[string]*compute.ManagedInstance{}
	for token := ""; ; {
		page, err := send(ctx, a, "listing instance group "+g.name, func() (*compute.InstanceGroupManagersListManagedInstancesResponse, error) {
			return a.clients.listInstances(ctx, g, token)
		})
		if err != nil {
			return nil, err
		}
		for _, member := range page.ManagedInstances {
			members[member.Name] = member
		}
		if token = page.NextPageToken; token == "" {
			return members, nil
		}
	}
}

// instance returns nil only if Compute Engine says that this very instance does not exist.
func (a *api) instance(ctx context.Context, zone, name string) (*compute.Instance, error) {
	return send(ctx, a, "reading instance "+name, func() (*compute.Instance, error) {
		found, err := a.clients.getInstance(ctx, zone, name)
		// A missing project or zone has the same status and reason. Only the message tells them apart.
		if answer, ok := errors.AsType[*googleapi.Error](err); ok && answer.Code == http.StatusNotFound && hasReason(answer, "notFound") &&
			strings.Contains(answer.Message, "/"+instancePath(zone, name)+"'") {
			return nil, nil
		}
		return found, err
	})
}

func (a *api) createInstance(ctx context.Context, g group, name string) (*compute.Operation, error) {
	return a.operate(ctx, g, "creating instance "+name, func() (*compute.Operation, error) {
		body := &compute.InstanceGroupManagersCreateInstancesRequest{Instances: []*compute.PerInstanceConfig{{Name: name}}}
		return a.clients.createInstances(ctx, g, body)
	})
}

func (a *api) deleteInstance(ctx context.Context, g group, name, requestID string) (*compute.Operation, error) {
	return a.operate(ctx, g, "deleting instance "+name, func() (*compute.Operation, error) {
		// Without the flag, an instance that is already being deleted fails the operation.
		body := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: []string{instancePath(g.zone, name)}, SkipInstancesOnValidationError: true}
		return a.clients.deleteInstances(ctx, g, body, requestID)
	})
}

// operate starts an operation and returns it once it is done, which means that the group has accepted the work or turned it down.
func (a *api) operate(ctx context.Context, g group, doing string, start func() (*compute.Operation, error)) (*compute.Operation, error) {
	operation, err := send(ctx, a, doing, start)
	if err != nil || operation.Status == "DONE" {
		return operation, err
	}
	ended, err := send(ctx, a, "awaiting operation "+operation.Name, func() (*compute.Operation, error) {
		return a.clients.waitForOperation(ctx, g.zone, operation.Name)
	})
	switch {
	case err != nil: // not wrapped: the operation goes on, so this must not pass for a Refusal
		return nil, errors.New(doing + ": " + err.Error())
	case ended.Status != "DONE":
		return nil, fmt.Errorf("%s: operation %s has not ended yet", doing, operation.Name)
	}
	return ended, nil
}

func instancePath(zone, name string) string { return "zones/" + zone + "/instances/" + name }
