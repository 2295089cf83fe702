package model

import (
	"slices"

	"github.com/decant/decant/internal/workload/brokeronly"
)

// Surge is the temporary brokers to add before a wave.
type Surge struct {
	Cluster ClusterRef `json:"cluster"`
	// StatefulSet, or else Pool, a KafkaNodePool, is what makes their pods. If CopyOfLabel is set, Decant first creates it as a copy of that one.
	StatefulSet string `json:"statefulSet"`
	Pool        string `json:"pool,omitempty"`
	CopyOf      string `json:"copyOf,omitempty"`
	// ModelPod names a pod that theirs are like, and Beside the node that a machine for them is like.
	ModelPod  string `json:"like,omitempty"`
	ModelNode string `json:"beside,omitempty"`
	// Pods names their pods, and IDs are their node ids in a pool.
	Pods []string `json:"pods,omitempty"`
	IDs  []int32  `json:"ids,omitempty"`
	// Services names those of their own, and Script the Secret whose start-up script needs their addresses.
	Services     []string `json:"services,omitempty"`
	ScriptSecret string   `json:"script,omitempty"`
	// Separation is set if nothing else keeps them off the other brokers' machines.
	Separation *Separation `json:"apart,omitempty"`
	// From is the StatefulSet's replicas before these are added.
	From    int32 `json:"from"`
	Brokers int   `json:"brokers"`
	// Hosts counts the machines that they need, and Machines those of them that are not there yet.
	Hosts    int `json:"hosts"`
	Machines int `json:"machines"`
}

// NeedsObjects reports whether anything has to be created or changed before the brokers are added.
func (s Surge) NeedsObjects() bool {
	return s.CopyOf != "" || s.ScriptSecret != "" || len(s.Services) > 0
}

func SurgeOf(surges []Surge, cluster ClusterRef) Surge {
	if i := slices.IndexFunc(surges, func(surge Surge) bool { return surge.Cluster.Is(cluster) }); i >= 0 {
		return surges[i]
	}
	return Surge{}
}

// CopyOfLabel is the label of a temporary StatefulSet or KafkaNodePool. It names the one that it is a broker-only copy of.
const CopyOfLabel = brokeronly.OriginLabel

// A pool can drop any of its ids, where a StatefulSet shrinks only from its end. So a pool's broker
// needs no surge and no hand-back: it gives its replicas to a new broker, which stays.

// Successors is the brokers to add to one KafkaNodePool before a wave.
type Successors struct {
	Cluster ClusterRef `json:"cluster"`
	Pool    string     `json:"pool"`
	// NewIDs maps each leaving broker to the id of the new one.
	NewIDs map[int32]int32 `json:"successors"`
	// Separation is set if nothing else keeps them off the other brokers' machines. Its pods are in the order of the leaving ids.
	Separation *Separation `json:"apart,omitempty"`
}
