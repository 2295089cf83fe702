package kafka

import "github.com/decant/decant/internal/observed"

// Rules implements observed.Rules for Kafka. The interface explains each method.
type Rules struct{}

// PlacesReplicas is false: Kafka moves a replica only where a reassignment tells it to.
func (Rules) PlacesReplicas() bool { return false }

// DecommissionRemovesBroker is false: an emptied broker stays registered.
func (Rules) DecommissionRemovesBroker() bool { return false }

// DecommissionBegun is false: Kafka does not know that a broker is leaving.
func (Rules) DecommissionBegun(observed.Cluster, int32) bool { return false }

// VotingBrokers returns none, because Cluster.Voters already lists the brokers that are also KRaft controllers.
func (Rules) VotingBrokers([]observed.Broker) []observed.Broker { return nil }

// BrokersOfUnknownLag returns none: every partition lists its in-sync replicas.
func (Rules) BrokersOfUnknownLag([]int32) []int32 { return nil }

// StopMayDisturbMoves is true whenever a broker stops. The broker may be the source of a move, and on Kafka none of
// Decant's other checks would notice that before the stop.
func (Rules) StopMayDisturbMoves(stopping []int32) bool { return len(stopping) > 0 }

// RecoversDuringOutage is true: one in-sync replica is enough to lead a partition and to copy it.
func (Rules) RecoversDuringOutage() bool { return true }

// DetectsDiskLoss is true only if the disk's id is known. The broker's id shows nothing, because a broker keeps it when
// it restarts on an empty disk.
func (Rules) DetectsDiskLoss(diskID string) bool { return diskID != "" }
