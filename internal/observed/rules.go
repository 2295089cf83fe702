package observed

// Rules answers the questions whose answers differ between broker systems. Each adapter in internal/system supplies
// its own Rules with what it observes, so that the code that plans and checks never asks which system it deals with.
// The methods are pure: they make no request.
type Rules interface {
	// PlacesReplicas reports whether the cluster chooses where replicas go. If not, Decant names the target brokers.
	PlacesReplicas() bool
	// DecommissionRemovesBroker reports whether a decommission ends with the broker's permanent removal. If not, the
	// emptied broker stays a member: it can receive replicas until it stops, and it can return under the same id.
	DecommissionRemovesBroker() bool
	// DecommissionBegun reports whether the cluster shows that a broker's decommission has begun or has finished.
	DecommissionBegun(c Cluster, broker int32) bool

	// VotingBrokers returns those of the brokers that vote on the metadata without being listed in Cluster.Voters.
	VotingBrokers(brokers []Broker) []Broker
	// BrokersOfUnknownLag returns those of the brokers whose lagging replicas would not show in Partition.Lagging. Only
	// such a broker itself can report that it is in sync, so Decant never stops it together with another node's broker.
	BrokersOfUnknownLag(brokers []int32) []int32
	// StopMayDisturbMoves reports whether stopping the brokers must wait for every move, even one whose target names
	// none of them. A moving partition shows only its target, so a stopping broker may be the source of the move.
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

// noBrokers is the Rules of a cluster that shows no broker, because it has only voters or could not be read.
type noBrokers struct{}

func (noBrokers) PlacesReplicas() bool                    { return true }
func (noBrokers) DecommissionRemovesBroker() bool         { return true }
func (noBrokers) DecommissionBegun(Cluster, int32) bool   { return true }
func (noBrokers) VotingBrokers([]Broker) []Broker         { return nil }
func (noBrokers) BrokersOfUnknownLag(ids []int32) []int32 { return ids }
func (noBrokers) StopMayDisturbMoves([]int32) bool        { return false }
func (noBrokers) RecoversDuringOutage() bool              { return true }
func (noBrokers) DetectsDiskLoss(string) bool             { return true }
