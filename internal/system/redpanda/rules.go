package redpanda

import "github.com/decant/decant/internal/observed"

// Rules is Redpanda's observed.Rules.
type Rules struct{}

// PlacesReplicas is true: the partition balancer chooses where a leaving broker's replicas go.
func (Rules) PlacesReplicas() bool { return true }

// DecommissionRemovesBroker is true: Redpanda removes the emptied broker, and never accepts its id again.
func (Rules) DecommissionRemovesBroker() bool { return true }

// DecommissionBegun is true of a broker that is draining or is no longer a member.
func (Rules) DecommissionBegun(c observed.Cluster, id int32) bool {
	broker, listed := c.Broker(id)
	return !listed || broker.Leaving
}

// VotingBrokers returns all the brokers: together they are the controller's Raft group.
func (Rules) VotingBrokers(brokers []observed.Broker) []observed.Broker { return brokers }

// BrokersOfUnknownLag returns all the brokers: the health overview does not say which replica of a partition lags.
func (Rules) BrokersOfUnknownLag(brokers []int32) []int32 { return brokers }

// StopMayDisturbMoves is false: TransferLeadership asks the broker's own pre-restart probe instead.
func (Rules) StopMayDisturbMoves([]int32) bool { return false }

// RecoversDuringOutage is false: a partition without its Raft majority has no leader to copy from.
func (Rules) RecoversDuringOutage() bool { return false }

// DetectsDiskLoss is true: a broker that starts on an empty disk gets a new id.
func (Rules) DetectsDiskLoss(string) bool { return true }
