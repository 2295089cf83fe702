package observed

// Rules describes the behaviour that differs between broker systems, such as Kafka and Redpanda. Each system's adapter
// in internal/system puts its own Rules into the Cluster that it returns, so that planning and checking never test
// which system they deal with. The methods are pure, and call no API.
type Rules interface {
	// PlacesReplicas reports whether the cluster chooses where replicas go. If not, Decant names the target brokers.
	PlacesReplicas() bool
	// DecommissionRemovesBroker reports whether a decommission ends with the broker's permanent removal. If not, the
	// emptied broker stays a member: it can receive replicas until it stops, and it can return under the same id.
	DecommissionRemovesBroker() bool
	// DecommissionBegun reports whether the cluster shows that a broker's decommission has begun or has finished.
	DecommissionBegun(c Cluster, broker int32) bool

	// VotingBrokers returns those of the brokers that vote on the metadata although Cluster.Voters does not list them,
	// as Redpanda's brokers do.
	VotingBrokers(brokers []Broker) []Broker
	// BrokersOfUnknownLag returns those of the brokers whose lagging replicas would not show in Partition.Lagging.
	// Decant can learn whether such a broker is in sync only by asking that broker, and so never stops it together with
	// another node's broker.
	BrokersOfUnknownLag(brokers []int32) []int32
	// StopMayDisturbMoves reports whether the brokers may be stopped only when no partition at all is moving. A moving
	// partition lists only its target brokers, so any broker that stops might be the source of a move.
	StopMayDisturbMoves(stopping []int32) bool

	// RecoversDuringOutage reports whether a partition can still be copied while it has too few in-sync replicas to
	// take writes.
	RecoversDuringOutage() bool
	// DetectsDiskLoss reports whether Decant could tell at once that a broker has come back on an empty disk. diskID
	// is the broker's Identity.DiskID.
	DetectsDiskLoss(diskID string) bool
}

// Rules returns the rules of the cluster's system. It never returns nil.
func (c Cluster) Rules() Rules {
	if c.SystemRules == nil {
		return noBrokers{}
	}
	return c.SystemRules
}

// noBrokers implements Rules for a cluster that lists no broker, because it has only voters or could not be read.
type noBrokers struct{}

func (noBrokers) PlacesReplicas() bool                    { return true }
func (noBrokers) DecommissionRemovesBroker() bool         { return true }
func (noBrokers) DecommissionBegun(Cluster, int32) bool   { return true }
func (noBrokers) VotingBrokers([]Broker) []Broker         { return nil }
func (noBrokers) BrokersOfUnknownLag(ids []int32) []int32 { return ids }
func (noBrokers) StopMayDisturbMoves([]int32) bool        { return false }
func (noBrokers) RecoversDuringOutage() bool              { return true }
func (noBrokers) DetectsDiskLoss(string) bool             { return true }
