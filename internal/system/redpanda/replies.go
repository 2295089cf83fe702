package redpanda

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/wording"
)

// This file has the types of the Admin API's answers. The API omits unset fields and empty arrays, and 0 is a valid
// broker id. A field is therefore a pointer wherever its zero value could be mistaken for a real answer.

// member is one broker in the cluster's member list, as /v1/brokers returns it.
type member struct {
	ID             *int32 `json:"node_id"`
	Address        string `json:"internal_rpc_address"`
	Rack           string `json:"rack"`
	Membership     string `json:"membership_status"`
	Alive          *bool  `json:"is_alive"`
	Version        string `json:"version"`
	Cores          int    `json:"num_cores"`
	InRecoveryMode bool   `json:"recovery_mode_enabled"`
	// Disks lists the broker's disks, with the data disk first. It is empty until the broker has sent a health report.
	Disks []struct {
		Free  int64 `json:"free"`
		Total int64 `json:"total"`
	} `json:"disk_space"`
	Maintenance struct {
		Draining bool `json:"draining"`
	} `json:"maintenance_status"`
}

// isActive reports whether the broker is a full member that is not being decommissioned. An active broker may be down.
func (m member) isActive() bool { return m.Membership == "active" }

func (m member) isAlive() bool { return m.Alive != nil && *m.Alive }

// isDead is not the opposite of isAlive: both are false if the answer lacks is_alive.
func (m member) isDead() bool { return m.Alive != nil && !*m.Alive }

type address struct {
	Address string `json:"address"`
	// Host is set for a seed server, whose address is nested in this field.
	Host *address `json:"host"`
}

func (a address) host() string {
	if a.Host != nil {
		return a.Host.Address
	}
	return a.Address
}

type nodeConfig struct {
	ID          *int32    `json:"node_id"`
	Advertised  address   `json:"advertised_rpc_api"`
	SeedServers []address `json:"seed_servers"`
	// KafkaAddresses is empty if the broker advertises the addresses that it listens on.
	KafkaAddresses []struct {
		Name    string `json:"name"`
		Address string `json:"address"`
		Port    int32  `json:"port"`
	} `json:"advertised_kafka_api"`
	// DataDirectory is a string, or in some releases an object that contains the string.
	DataDirectory json.RawMessage `json:"data_directory"`
}

func (c nodeConfig) dataDirectory() string {
	var nested struct {
		Path string `json:"data_directory"`
	}
	if json.Unmarshal(c.DataDirectory, &nested.Path) != nil {
		_ = json.Unmarshal(c.DataDirectory, &nested)
	}
	return cmp.Or(nested.Path, dataDirectory)
}

type healthOverview struct {
	Healthy         *bool    `json:"is_healthy"`
	Reasons         []string `json:"unhealthy_reasons"`
	NodesDown       []int32  `json:"nodes_down"`
	Leaderless      []string `json:"leaderless_partitions"`
	UnderReplicated []string `json:"under_replicated_partitions"`
}

func (h healthOverview) problems() []string {
	if h.Healthy != nil && *h.Healthy {
		return nil
	}
	var problems []string
	if len(h.NodesDown) > 0 {
		problems = append(problems, fmt.Sprintf("brokers %v are down", h.NodesDown))
	}
	if len(h.Leaderless) > 0 {
		problems = append(problems, "no leader for "+wording.Enumerate(h.Leaderless))
	}
	if len(h.UnderReplicated) > 0 {
		problems = append(problems, "under-replicated: "+wording.Enumerate(h.UnderReplicated))
	}
	if len(problems) == 0 {
		problems = append(problems, strings.TrimSpace("Redpanda does not report itself healthy "+strings.Join(h.Reasons, ", ")))
	}
	return problems
}

// maintenanceStatus is a broker's own report on its maintenance mode.
type maintenanceStatus struct {
	Draining bool `json:"draining"`
	Finished bool `json:"finished"`
	Failed   int  `json:"failed"`
}

// restartRisks is the answer of the pre-restart probe. It maps each kind of risk to the partitions, as
// namespace/topic/index, that a restart of the broker would put at that risk.
type restartRisks struct {
	Risks map[string][]string `json:"risks"`
}

func (r restartRisks) topics() []string {
	var topics []string
	for _, partitions := range r.Risks {
		for _, name := range partitions {
			if namespace, rest, ok := strings.Cut(name, "/"); ok {
				topic, _, _ := strings.Cut(rest, "/")
				name = namespacedTopic{Namespace: namespace, Topic: topic}.topic()
			}
			topics = append(topics, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(topics)))
}

type namespacedTopic struct {
	Namespace string `json:"ns"`
	Topic     string `json:"topic"`
}

// topic returns the topic's name as users know it. The name includes the Redpanda namespace only for an internal topic.
func (n namespacedTopic) topic() string {
	return strings.TrimPrefix(n.Namespace+"/"+n.Topic, "kafka/")
}

func (n namespacedTopic) hasAllFields(index *int32) bool {
	return n.Namespace != "" && n.Topic != "" && index != nil
}

type decommissionStatus struct {
	Finished     *bool `json:"finished"`
	ReplicasLeft *int  `json:"replicas_left"`
	// Moving lists only the moves in flight.
	Moving []struct {
		BytesLeft int64 `json:"bytes_left_to_move"`
		Size      int64 `json:"partition_size"`
	} `json:"partitions"`
	AllocationFailures []string `json:"allocation_failures"`
	FailureDetails     []struct {
		namespacedTopic
		Error string `json:"error"`
	} `json:"reallocation_failure_details"`
}

// bytesLeft estimates the bytes left to move. Call it only if at least one move is in flight. It assumes that the
// replicas that have not started to move are as large, on average, as those in flight.
func (s decommissionStatus) bytesLeft() int64 {
	var left, sizes int64
	for _, move := range s.Moving {
		left += move.BytesLeft
		sizes += move.Size
	}
	return left + sizes/int64(len(s.Moving))*int64(max(0, *s.ReplicasLeft-len(s.Moving)))
}

func (s decommissionStatus) obstacles() []string {
	var causes []string
	topics := map[string][]string{}
	for _, detail := range s.FailureDetails {
		if topics[detail.Error] == nil {
			causes = append(causes, detail.Error)
		}
		topics[detail.Error] = append(topics[detail.Error], detail.topic())
	}
	for i, cause := range causes {
		causes[i] = fmt.Sprintf("Redpanda cannot move %s: %s", wording.Enumerate(topics[cause]), cause)
	}
	if len(causes) == 0 && len(s.AllocationFailures) > 0 {
		causes = append(causes, "Redpanda finds no broker with room for "+wording.Enumerate(s.AllocationFailures))
	}
	return causes
}

type replicaEntry struct {
	ID *int32 `json:"node_id"`
}

type replicaSet []replicaEntry

func (s replicaSet) hasAllFields() bool {
	return len(s) > 0 && lists.All(s, func(r replicaEntry) bool { return r.ID != nil })
}

func (s replicaSet) ids() []int32 { return lists.Map(s, func(r replicaEntry) int32 { return *r.ID }) }

func (s replicaSet) has(id int32) bool { return slices.Contains(s.ids(), id) }

func (s replicaSet) without(other replicaSet) []int32 { return slices.DeleteFunc(s.ids(), other.has) }

// partitionEntry is an entry of either the partition list or the list of moves. The partition list sets the fields from
// PartitionID to Disabled, and the list of moves sets those from Partition on.
type partitionEntry struct {
	namespacedTopic
	PartitionID *int32     `json:"partition_id"`
	Replicas    replicaSet `json:"replicas"`
	Disabled    bool       `json:"disabled"`
	Leader      *int32     `json:"leader_id"`

	Partition *int32     `json:"partition"`
	Previous  replicaSet `json:"previous_replicas"`
	Current   replicaSet `json:"current_replicas"`
	Size      int64      `json:"partition_size"`
	BytesLeft int64      `json:"bytes_left_to_move"`
}
