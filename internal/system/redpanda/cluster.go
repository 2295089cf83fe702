// Package redpanda is the adapter for Redpanda. It reads and changes a cluster through the Admin API.
package redpanda

import (
	"context"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	outside "github.com/decant/decant/internal/workload/address"
)

// noBroker is an id that no broker has. Pass it to readViewExcluding to exclude no broker.
const noBroker = -1

type cluster struct {
	config system.ConnectConfig
	admin  *adminClient
	// lastViewPod is the pod that answered the last call of readViewExcluding. That pod is tried first, so that a
	// broker that hangs does not delay every call.
	lastViewPod string
	// lastUsage caches each broker's disk usage, by broker id.
	lastUsage map[int32]*diskUsage
	// rebalanceAskedAt is when Decant last asked Redpanda to rebalance. It is zero before the first request, and is
	// reset to zero whenever replicas are seen to move.
	rebalanceAskedAt time.Time
}

// Decant finds these optional interfaces by type assertion.
var (
	_ system.SettingsSuggester  = System{}
	_ system.RefusalClassifier  = System{}
	_ system.BrokerCluster      = (*cluster)(nil)
	_ system.Decommissioner     = (*cluster)(nil)
	_ system.Balancer           = (*cluster)(nil)
	_ system.BalancerHolder     = (*cluster)(nil)
	_ system.MaintenanceClearer = (*cluster)(nil)
)

// Open connects through the given transport, without TLS or a login, for use in the simulation. Given the same answers,
// the returned Cluster always makes the same requests, so that a simulated run is repeatable.
func Open(config system.ConnectConfig, transport http.RoundTripper) system.Cluster {
	a := &adminClient{endpoint: endpoint{port: adminPort}, config: config}
	return &cluster{config: config, admin: a.useTransport(transport)}
}

func (c *cluster) Close() { c.admin.client.HTTPClient.CloseIdleConnections() }

// Identify asks the broker in a pod for its identity. It leaves DiskID empty, because a broker that starts on an empty
// disk gets a new broker id anyway.
func (c *cluster) Identify(ctx context.Context, pod *corev1.Pod) (observed.Identity, error) {
	var node nodeConfig
	if err := c.admin.get(ctx, pod, "/v1/node_config", &node); err != nil {
		return observed.Identity{}, err
	}
	if node.ID == nil {
		return observed.Identity{}, fmt.Errorf("%s has no broker id yet", pod.Name)
	}
	if !inventory.HasAddress(pod, node.Advertised.Address) {
		return observed.Identity{}, fmt.Errorf("the broker that answered for %s advertises %q", pod.Name, node.Advertised.Address)
	}
	var answer struct {
		UUID string `json:"cluster_uuid"`
	}
	if err := c.admin.get(ctx, pod, "/v1/cluster/uuid", &answer); err != nil {
		return observed.Identity{}, err
	}
	if answer.UUID == "" {
		return observed.Identity{}, fmt.Errorf("%s knows no cluster yet", pod.Name)
	}
	seeds := lists.Map(node.SeedServers, address.host)
	var advertised []outside.Listener
	for _, listener := range node.KafkaAddresses {
		advertised = append(advertised, outside.Listener{Name: listener.Name, Host: listener.Address, Port: listener.Port})
	}
	return observed.Identity{
		ClusterID: answer.UUID, BrokerID: *node.ID, DataDirs: []string{node.dataDirectory()}, Seeds: seeds, Advertised: advertised,
		FoundsNewCluster: lists.All(seeds, func(seed string) bool { return inventory.HasAddress(pod, seed) }),
	}, nil
}

func (c *cluster) Observe(ctx context.Context) (observed.Cluster, error) {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err == nil {
		err = checkVersion(view.members)
	}
	if err != nil {
		return observed.Cluster{}, err
	}
	var overview healthOverview
	if err := c.admin.get(ctx, view.pod, "/v1/cluster/health_overview", &overview); err != nil {
		return observed.Cluster{}, err
	}
	state := observed.Cluster{ID: view.clusterID, SystemRules: Rules{}, Unhealthy: overview.problems()}
	for _, m := range view.members {
		broker := observed.Broker{
			ID: *m.ID, Host: m.Address, Pod: system.PodNameAt(view.brokerPods, m.Address), Rack: m.Rack,
			Alive: m.isAlive(), Leaving: !m.isActive(), InMaintenance: m.Maintenance.Draining,
		}
		if broker.InMaintenance {
			broker.EndMaintenanceCommand = fmt.Sprintf("rpk cluster maintenance disable %d", *m.ID)
		}
		if m.InRecoveryMode {
			state.Unhealthy = append(state.Unhealthy, fmt.Sprintf("broker %d is in recovery mode", *m.ID))
		}
		state.Brokers = append(state.Brokers, broker)
	}
	layout, err := c.readLayout(ctx, view)
	if err == nil {
		err = c.addCapacity(ctx, &state, view, layout)
	}
	return state, err
}

// oldestVersion is the first release that can list all partitions.
var oldestVersion = version.MustParseGeneric("23.3.1")

// checkVersion fails if a broker is too old. It skips development builds, and brokers that report no version, such as a
// broker that is down.
func checkVersion(members []member) error {
	for _, m := range members {
		if running, err := version.ParseGeneric(m.Version); err == nil && running.Major() > 0 && running.LessThan(oldestVersion) {
			return &observed.UnsupportedError{System: "Redpanda", Version: running.String(), Minimum: oldestVersion.String()}
		}
	}
	return nil
}
