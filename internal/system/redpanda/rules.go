package redpanda

import "github.com/decant/decant/internal/observed"

// Rules implements observed.Rules, which tells Decant's safety checks how Redpanda behaves.
type Rules struct{}

// PlacesReplicas is true: the partition balancer chooses where a leaving broker's replicas go.
func (Rules) PlacesReplicas() bool { return true }

// DecommissionRemovesBroker is true: Redpanda removes the emptied broker, and never accepts its id again.
func (Rules) DecommissionRemovesBroker() bool { return true }

// DecommissionBegun is true of a broker that is being decommissioned or has already been removed.
func (Rules) DecommissionBegun(c observed.Cluster, id int32) bool {
	broker, listed := c.Broker(id)
	return !listed || broker.Leaving
}

// VotingBrokers returns all the brokers, because every Redpanda broker votes in the cluster's metadata quorum.
func (Rules) VotingBrokers(brokers []observed.Broker) []observed.Broker { return brokers }

// BrokersOfUnknownLag returns all the brokers: the health overview does not say which replica of a partition lags.
func (Rules) BrokersOfUnknownLag(brokers []int32) []int32 { return brokers }

// StopMayDisturbMoves is false, so a broker's stop need not wait for every replica move to end. Instead,
// TransferLeadership asks Redpanda's pre-restart probe which partitions the stop would put at risk.
func (Rules) StopMayDisturbMoves([]int32) bool { return false }

// RecoversDuringOutage is false: a partition that has lost its Raft majority has no leader, so an empty replica has
// nothing to copy from.
func (Rules) RecoversDuringOutage() bool { return false }

// DetectsDiskLoss is true: a broker that starts on an empty disk gets a new id.
func (Rules) DetectsDiskLoss(string) bool { return true }
