package model

import (
	"time"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Rebuilds says which nodes people have asked to rebuild: to delete their members' disks, and re-replicate the data.
type Rebuilds struct {
	// All is true if the request's disk mode is rebuild, so that every node is rebuilt.
	All bool `json:"all,omitempty"`
	// Provider is the provider to ask whether a machine is dead.
	Provider string    `json:"provider,omitempty"`
	Requests []Rebuild `json:"asked,omitempty"` // stored histories use this JSON name
}

// Rebuild is one request to rebuild a node, and the time at which it was made.
type Rebuild struct {
	upgrade.Rebuild
	At time.Time `json:"at"`
}

// RebuildsOf returns the rebuilds that an upgrade request asks for. Each gets now as its time.
func RebuildsOf(request upgrade.Request, now time.Time) Rebuilds {
	if request.Disk != upgrade.DiskRebuild {
		return Rebuilds{}
	}
	declareDead := func(node string) Rebuild { return Rebuild{upgrade.Rebuild{Node: node, Dead: true}, now} }
	return Rebuilds{All: true, Provider: request.Provider, Requests: lists.Map(request.Dead, declareDead)}
}

// CountFor returns the number of requests for a node.
func (r Rebuilds) CountFor(node string) int {
	return len(lists.Filter(r.Requests, func(request Rebuild) bool { return request.Node == node }))
}

// DeclaredDeadAt returns when a person last declared a node's machine dead, or zero if nobody has.
func (r Rebuilds) DeclaredDeadAt(node string) (at time.Time) {
	for _, request := range r.Requests {
		if request.Node == node && request.Dead {
			at = request.At
		}
	}
	return at
}

// RebuildTarget is a node that a person wants rebuilt. The request can come before, during or after the node's upgrade.
type RebuildTarget struct {
	Machine Machine `json:"machine"`
	// InProgress is true if the node's upgrade has begun and its machine has not been upgraded yet. Members then has
	// the identities that were recorded when the node began, because the members may no longer answer.
	InProgress bool     `json:"inWork,omitempty"` // stored histories use this JSON name
	Members    []Member `json:"pinned,omitempty"` // stored histories use this JSON name
	// Clusters are the clusters that the upgrade has locked.
	Clusters []ClusterRef `json:"clusters,omitempty"`
}
