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

// instanceGroup is the managed instance group that has one node pool's machines in one zone.
type instanceGroup struct{ pool, zone, name string }

// cluster is GKE's description of a Kubernetes cluster, with the instance groups of all its node pools.
type cluster struct {
	*container.Cluster
	settings Settings
	groups   []instanceGroup
}

func clusterOf(found *container.Cluster, settings Settings) (cluster, error) {
	if found.Name != settings.Cluster {
		return cluster{}, fmt.Errorf("reading cluster %s: GKE's response is not for that cluster", settings.Cluster)
	}
	c := cluster{Cluster: found, settings: settings}
	for _, pool := range found.NodePools {
		for _, url := range pool.InstanceGroupUrls {
			parts := groupURLPattern.FindStringSubmatch(url)
			if parts == nil {
				return cluster{}, fmt.Errorf("node pool %s has an instance group of an unknown kind: %s", pool.Name, url)
			}
			c.groups = append(c.groups, instanceGroup{pool: pool.Name, zone: parts[1], name: parts[2]})
		}
	}
	return c, nil
}

func (c cluster) pool(name string) *container.NodePool {
	found, _ := lists.Find(c.NodePools, func(pool *container.NodePool) bool { return pool.Name == name })
	return found
}

// groupsOf returns the instance groups of a node pool in a zone. Pass "" for any pool or any zone.
func (c cluster) groupsOf(pool, zone string) []instanceGroup {
	return lists.Filter(c.groups, func(g instanceGroup) bool { return (pool == "" || g.pool == pool) && (zone == "" || g.zone == zone) })
}

// groupToGrow returns the instance group of Settings.NewPool in the old machine's zone. It returns a Refusal if no
// machine can be added there.
func (c cluster) groupToGrow(oldMachine model.Machine) (instanceGroup, error) {
	name := c.settings.NewPool
	pool, groups := c.pool(name), c.groupsOf(name, oldMachine.Zone)
	switch {
	case c.Autopilot != nil && c.Autopilot.Enabled:
		return instanceGroup{}, provider.Refusef("cluster %s is an Autopilot cluster, whose machines only GKE can add and remove", c.Name)
	case pool == nil:
		return instanceGroup{}, provider.Refusef("cluster %s has no node pool %s: create it on the new version, with no nodes", c.Name, name)
	case slices.Contains([]string{"PROVISIONING", "STOPPING", "ERROR"}, pool.Status):
		return instanceGroup{}, provider.Refusef("node pool %s is in the state %s", name, pool.Status)
	case oldMachine.Zone == "":
		return instanceGroup{}, provider.Refusef("node %s has no zone label", oldMachine.Node)
	case len(groups) == 0:
		return instanceGroup{}, provider.Refusef("node pool %s is not in zone %s, where %s is: add that zone to its node locations",
			name, oldMachine.Zone, oldMachine.Node)
	case len(groups) > 1:
		return instanceGroup{}, provider.Refusef("node pool %s has %d instance groups in zone %s, as it does during a blue-green upgrade: "+
			"let that upgrade finish first", name, len(groups), oldMachine.Zone)
	}
	return groups[0], nil
}

// instanceQuery has the name of a machine's instance, and says where to search for it. The pool and the zone are empty
// if they are not known.
type instanceQuery struct{ pool, zone, name string }

func (s Settings) instanceQueryFor(machine model.Machine) (instanceQuery, error) {
	if machine.ProviderID == "" {
		// A machine without a provider id never joined Kubernetes, so it must be one that Decant added to NewPool.
		return instanceQuery{pool: s.NewPool, zone: machine.Zone, name: machine.Node}, nil
	}
	parts := providerIDPattern.FindStringSubmatch(machine.ProviderID)
	switch {
	case parts == nil:
		return instanceQuery{}, provider.Refusef("node %s is not a Compute Engine machine: its provider id is %s", machine.Node, machine.ProviderID)
	case parts[1] != s.Project:
		return instanceQuery{}, provider.Refusef("node %s is in project %s, not in %s", machine.Node, parts[1], s.Project)
	}
	return instanceQuery{pool: machine.Labels[poolLabel], zone: parts[2], name: parts[3]}, nil
}
