package brokers

import "time"

const (
	voterCount = 3
	// firstControllerID is the id of the first voter, unless the voters are combined with brokers. It is far above the
	// brokers' ids.
	firstControllerID = 9000
	// voterCatchUpTime is how long a voter takes to fetch what it has missed.
	voterCatchUpTime = 5 * time.Second
)

// MetadataLog stands for the KRaft metadata log in a list of partitions.
var MetadataLog = PartitionID{Topic: "__cluster_metadata"}

// voter is a member of a static quorum. Any process that starts with its id becomes that voter, even with an empty
// disk.
type voter struct {
	id int32
	// process is the last process to have run as this voter, or nil.
	process *Process
	// lastStalledAt is when the voter was last seen not fetching.
	lastStalledAt time.Time
	// caughtUpAt is when the voter last had the leader's whole log.
	caughtUpAt time.Time
}

func (v *voter) caughtUp() bool { return v.process.up() && v.process.store.hasMetadata }

func (c *KafkaCluster) initVoters() {
	if c.VoterPlacement == ExternalVoters {
		return
	}
	first := c.FirstID
	if c.VoterPlacement == SeparateVoters {
		first = firstControllerID
	}
	for i := range int32(voterCount) {
		c.voters = append(c.voters, &voter{id: first + i})
	}
}

func (c *KafkaCluster) stepVoters(now time.Time) {
	for _, p := range c.processes {
		if !p.isBroker && p.booted(now) {
			p.started = true
		}
		if int(p.ordinal) < len(c.voters) && p.isBroker == (c.VoterPlacement == CombinedVoters) && p.booted(now) {
			if v := c.voters[p.ordinal]; !v.process.up() {
				v.process, v.lastStalledAt = p, now
			}
		}
	}
	c.electVoter()
	fetches := func(v *voter) bool {
		return c.leadingVoter != nil && v.process.up() && (!v.process.lagging || v == c.leadingVoter)
	}
	acknowledging := 0
	for _, v := range c.voters {
		if !fetches(v) {
			v.lastStalledAt = now
		} else if now.Sub(v.lastStalledAt) >= voterCatchUpTime*time.Duration(max(1, v.process.slowdown)) {
			v.process.store.hasMetadata = true
		}
		if fetches(v) && v.caughtUp() {
			v.caughtUpAt = now
			acknowledging++
		}
	}
	for _, v := range c.voters {
		if acknowledging > voterCount/2 && v.process != nil && !fetches(v) {
			v.process.store.hasMetadata = false
		}
	}
}

// electVoter elects the quorum's leader if a majority of the voters is up. If none of those voters has everything that
// was committed, it still elects a leader, and records the loss of the metadata log.
func (c *KafkaCluster) electVoter() {
	present, best := 0, c.leadingVoter
	for _, v := range c.voters {
		if v.process.up() {
			present++
			if best == nil || !best.process.up() || v.caughtUp() && !best.caughtUp() {
				best = v
			}
		}
	}
	if present <= voterCount/2 {
		c.leadingVoter = nil
		return
	}
	if !best.caughtUp() && c.metadataEverStored {
		c.recordLoss(MetadataLog)
	}
	if best != c.leadingVoter {
		c.leaderEpoch++
	}
	c.leadingVoter, c.metadataEverStored, best.process.store.hasMetadata = best, true, true
}

// Voters implements GroundTruth.
func (c *KafkaCluster) Voters() []Voter {
	var voters []Voter
	for _, v := range c.voters {
		voter := Voter{ID: v.id, Leader: v == c.leadingVoter, CaughtUp: v.caughtUp()}
		if v.process != nil {
			voter.Pod = v.process.pod
		}
		voters = append(voters, voter)
	}
	return voters
}
