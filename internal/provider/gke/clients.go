package gke

import (
	"cmp"
	"context"
	"net/http"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/container/v1"
	"google.golang.org/api/option"
)

// clients has a function for each request that Decant sends to Google. The functions capture the SDK's services, which
// must never be stored in a field or an interface: the linker keeps every method of a type that reflection can reach, and
// the methods of compute.Service would add over 10 MB to the program.
type clients struct {
	getCluster       func(ctx context.Context) (*container.Cluster, error)
	getGroup         func(ctx context.Context, g group) (*compute.InstanceGroupManager, error)
	listInstances    func(ctx context.Context, g group, pageToken string) (*compute.InstanceGroupManagersListManagedInstancesResponse, error)
	getInstance      func(ctx context.Context, zone, name string) (*compute.Instance, error)
	createInstance   func(ctx context.Context, g group, name string) (*compute.Operation, error)
	deleteInstance   func(ctx context.Context, g group, name, requestID string) (*compute.Operation, error)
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
		getGroup: func(ctx context.Context, g group) (*compute.InstanceGroupManager, error) {
			return groups.Get(project, g.zone, g.name).Context(ctx).Do()
		},
		listInstances: func(ctx context.Context, g group, pageToken string) (*compute.InstanceGroupManagersListManagedInstancesResponse, error) {
			list := groups.ListManagedInstances(project, g.zone, g.name).Context(ctx)
			if pageToken != "" {
				list.PageToken(pageToken)
			}
			return list.Do()
		},
		getInstance: func(ctx context.Context, zone, name string) (*compute.Instance, error) {
			return computeService.Instances.Get(project, zone, name).Context(ctx).Do()
		},
		createInstance: func(ctx context.Context, g group, name string) (*compute.Operation, error) {
			body := &compute.InstanceGroupManagersCreateInstancesRequest{Instances: []*compute.PerInstanceConfig{{Name: name}}}
			return groups.CreateInstances(project, g.zone, g.name, body).Context(ctx).Do()
		},
		deleteInstance: func(ctx context.Context, g group, name, requestID string) (*compute.Operation, error) {
			body := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: []string{instancePath(g.zone, name)}}
			body.SkipInstancesOnValidationError = true // Otherwise an instance that is already being deleted fails the operation.
			return groups.DeleteInstances(project, g.zone, g.name, body).RequestId(requestID).Context(ctx).Do()
		},
		waitForOperation: func(ctx context.Context, zone, name string) (*compute.Operation, error) {
			return computeService.ZoneOperations.Wait(project, zone, name).Context(ctx).Do()
		},
	}, nil
}
