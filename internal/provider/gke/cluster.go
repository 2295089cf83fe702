package gke

import (
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/api/container/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

const poolLabel = "cloud.google.com/gke-nodepool"

var (
	groupURLPattern   = regexp.MustCompile(`/zones/([^/]+)/instanceGroupManagers/([^/]+)$`)
	providerIDPattern = regexp.MustCompile(`^gce://([^/]+)/([^/]+)/([^/]+)$`)
)

// group is the managed instance group that has one pool's machines in one zone.
type group struct{ pool, zone, name string }

// cluster is GKE's description of a cluster, with the groups of all its pools.
type cluster struct {
	*container.Cluster
	settings Settings
	groups   []group
}

func clusterOf(found *container.Cluster, settings Settings) (cluster, error) {
	if found.Name != settings.Cluster {
		return cluster{}, fmt.Errorf("reading cluster %s: the answer does not describe it", settings.Cluster)
	}
	c := cluster{Cluster: found, settings: settings}
	for _, pool := range found.NodePools {
		for _, url := range pool.InstanceGroupUrls {
			parts := groupURLPattern.FindStringSubmatch(url)
			if parts == nil {
				return cluster{}, fmt.Errorf("node pool %s has an instance group of an unknown kind: %s", pool.Name, url)
			}
			c.groups = append(c.groups, group{pool: pool.Name, zone: parts[1], name: parts[2]})
		}
	}
	return c, nil
}

func (c cluster) pool(name string) *container.NodePool {
	found, _ := lists.Find(c.NodePools, func(pool *container.NodePool) bool { return pool.Name == name })
	return found
}

// groupsOf returns the groups of a pool in a zone. An empty pool or zone matches all.
func (c cluster) groupsOf(pool, zone string) []group {
	return lists.Filter(c.groups, func(g group) bool { return (pool == "" || g.pool == pool) && (zone == "" || g.zone == zone) })
}

// groupToGrow returns the new pool's group in the machine's zone, or a Refusal if no machine can be added there.
func (c cluster) groupToGrow(like model.Machine) (group, error) {
	name := c.settings.NewPool
	pool, groups := c.pool(name), c.groupsOf(name, like.Zone)
	switch {
	case c.Autopilot != nil && c.Autopilot.Enabled:
		return group{}, provider.Refusef("cluster %s is an Autopilot cluster, whose machines only GKE can add and remove", c.Name)
	case pool == nil:
		return group{}, provider.Refusef("cluster %s has no node pool %s: create it on the new version, with no nodes", c.Name, name)
	case slices.Contains([]string{"PROVISIONING", "STOPPING", "ERROR"}, pool.Status):
		return group{}, provider.Refusef("node pool %s is in the state %s", name, pool.Status)
	case like.Zone == "":
		return group{}, provider.Refusef("node %s has no zone label", like.Node)
	case len(groups) == 0:
		return group{}, provider.Refusef("node pool %s is not in zone %s, where %s is: add that zone to its node locations",
			name, like.Zone, like.Node)
	case len(groups) > 1:
		return group{}, provider.Refusef("node pool %s has %d instance groups in zone %s, as it does during a blue-green upgrade: "+
			"let that upgrade finish first", name, len(groups), like.Zone)
	}
	return groups[0], nil
}

// location says where to search for a machine. The pool and the zone are empty if they are not known.
type location struct{ pool, zone, name string }

func (s Settings) locationOf(machine model.Machine) (location, error) {
	if machine.ProviderID == "" {
		// A machine without a provider id never joined, so it can only be one that Decant added to the new pool.
		return location{pool: s.NewPool, zone: machine.Zone, name: machine.Node}, nil
	}
	parts := providerIDPattern.FindStringSubmatch(machine.ProviderID)
	switch {
	case parts == nil:
		return location{}, provider.Refusef("node %s is not a Compute Engine machine: its provider id is %s", machine.Node, machine.ProviderID)
	case parts[1] != s.Project:
		return location{}, provider.Refusef("node %s is in project %s, not in %s", machine.Node, parts[1], s.Project)
	}
	return location{pool: machine.Labels[poolLabel], zone: parts[2], name: parts[3]}, nil
}
