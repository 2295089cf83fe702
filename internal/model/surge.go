package model

import (
	"cmp"

	"github.com/decant/decant/internal/lists"
)

// Surge describes the temporary brokers that are added before a wave.
type Surge struct {
	Cluster ClusterRef `json:"cluster"`
	// StatefulSet or Pool names the workload that creates the pods, as in Member. If CopyOf is set, that workload does
	// not exist yet, and Decant creates it by copying the workload named CopyOf.
	StatefulSet string `json:"statefulSet"`
	Pool        string `json:"pool,omitempty"`
	PoolKind    string `json:"poolKind,omitempty"`
	CopyOf      string `json:"copyOf,omitempty"`
	// ModelPod is an existing pod that the new pods will resemble. ModelNode is an existing node that their machines
	// must resemble.
	ModelPod  string `json:"like,omitempty"`   // stored histories use this JSON name
	ModelNode string `json:"beside,omitempty"` // stored histories use this JSON name
	// Pods are the names of the new pods. In an operator's pool, IDs are their Kafka node ids.
	Pods []string `json:"pods,omitempty"`
	IDs  []int32  `json:"ids,omitempty"`
	// Services names the per-broker Services of the new brokers.
	Services []string `json:"services,omitempty"`
	// ScriptSecret names a Secret that contains a start-up script, to which the new brokers' addresses must be added.
	ScriptSecret string `json:"script,omitempty"` // stored histories use this JSON name
	// Separation is set if nothing else keeps the new pods off the other brokers' machines.
	Separation *Separation `json:"apart,omitempty"` // stored histories use this JSON name
	// ReplicasBefore is the StatefulSet's number of replicas before the surge.
	ReplicasBefore int32 `json:"from"` // stored histories use this JSON name
	Brokers        int   `json:"brokers"`
	// MachinesNeeded is how many machines the new brokers need, and MachinesToAdd is how many of those must still be
	// added.
	MachinesNeeded int `json:"hosts"`
	MachinesToAdd  int `json:"machines"`
}

// NeedsObjects reports whether anything has to be created or changed before the brokers are added.
func (s Surge) NeedsObjects() bool {
	return s.CopyOf != "" || s.ScriptSecret != "" || len(s.Services) > 0
}

// SurgeOf returns the first surge of a cluster, or the zero Surge.
func SurgeOf(surges []Surge, cluster ClusterRef) Surge {
	surge, _ := lists.Find(surges, func(surge Surge) bool { return surge.Cluster.Is(cluster) })
	return surge
}

// CopyOfLabel is the label of a temporary, broker-only StatefulSet or pool. Its value names the original.
const CopyOfLabel = "decant/copy-of"

// Successors describes the permanent brokers that are added to an operator's pool, such as a KafkaNodePool, before a
// wave. Such a pool can remove any of its brokers, whereas a StatefulSet can remove only its last pod. A broker in such
// a pool therefore needs no surge: its replicas move to a successor, and stay there.
type Successors struct {
	Cluster  ClusterRef `json:"cluster"`
	Pool     string     `json:"pool"`
	PoolKind string     `json:"poolKind,omitempty"`
	// NewIDs maps the id of each leaving broker to the id of its successor.
	NewIDs map[int32]int32 `json:"successors"` // stored histories use this JSON name
	// Separation is set if nothing else keeps the new pods off the other brokers' machines. It lists the successors'
	// pods in the order of the leaving brokers' ids.
	Separation *Separation `json:"apart,omitempty"` // stored histories use this JSON name
}

// The Kubernetes kinds that a history does not record. NameWorkload derives them from the fields that are set.
const (
	StatefulSetKind = "StatefulSet"
	DefaultPoolKind = "KafkaNodePool"
)

// NameWorkload builds a WorkloadName from the separate fields in which a history records a workload.
func NameWorkload(cluster ClusterRef, statefulSet, pool, poolKind string) WorkloadName {
	if pool == "" {
		return WorkloadName{Kind: StatefulSetKind, Namespace: cluster.Namespace, Name: statefulSet}
	}
	return WorkloadName{Kind: cmp.Or(poolKind, DefaultPoolKind), Namespace: cluster.Namespace, Name: pool}
}

// Workload names the StatefulSet or the pool that creates the member's pod. The name is empty if it has neither.
func (m Member) Workload() WorkloadName {
	return NameWorkload(m.Cluster, m.StatefulSet, m.Pool, m.PoolKind)
}

// Workload names the StatefulSet or the pool that creates the surge brokers' pods.
func (s Surge) Workload() WorkloadName {
	return NameWorkload(s.Cluster, s.StatefulSet, s.Pool, s.PoolKind)
}

// Workload names the pool that creates the successors' pods.
func (s Successors) Workload() WorkloadName { return NameWorkload(s.Cluster, "", s.Pool, s.PoolKind) }
