package model

import (
	"slices"
	"time"

	"github.com/decant/decant/upgrade"
)

// Rebuilds are the nodes whose disks people have asked to have dropped and refilled.
type Rebuilds struct {
	// All is true under disk: rebuild.
	All bool `json:"all,omitempty"`
	// Provider is the one to ask whether a machine is dead.
	Provider string    `json:"provider,omitempty"`
	Requests []Rebuild `json:"asked,omitempty"`
}

// Rebuild is one person's word on one node.
type Rebuild struct {
	upgrade.Rebuild
	At time.Time `json:"at"`
}

// RebuildsOf reads what a request asks for at the given time.
func RebuildsOf(request upgrade.Request, now time.Time) Rebuilds {
	if request.Disk != upgrade.DiskRebuild {
		return Rebuilds{}
	}
	rebuilds := Rebuilds{All: true, Provider: request.Provider}
	for _, node := range request.Dead {
		rebuilds.Requests = append(rebuilds.Requests, Rebuild{upgrade.Rebuild{Node: node, Dead: true}, now})
	}
	return rebuilds
}

// Count is how often a node has been named.
func (r Rebuilds) Count(node string) int {
	return len(slices.DeleteFunc(slices.Clone(r.Requests), func(asked Rebuild) bool { return asked.Node != node }))
}

// DeclaredDeadAt is when a person last said so of a node's machine, or zero.
func (r Rebuilds) DeclaredDeadAt(node string) (at time.Time) {
	for _, asked := range r.Requests {
		if asked.Node == node && asked.Dead {
			at = asked.At
		}
	}
	return at
}

// RebuildTarget is a node that a person wants rebuilt, whatever the upgrade is doing.
type RebuildTarget struct {
	Machine Machine `json:"machine"`
	// InProgress is true if its turn has come. Pinned are then its members, who may be past saying who they are.
	InProgress bool     `json:"inWork,omitempty"`
	Members    []Member `json:"pinned,omitempty"`
	// Clusters are those that the upgrade has locked.
	Clusters []ClusterRef `json:"clusters,omitempty"`
}
