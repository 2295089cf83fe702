package brokers

import (
	"cmp"
	"slices"
	"time"
)

// writeRate is the number of bytes per second that producers write to each partition. A replica that is not fetching
// falls behind at this rate.
const writeRate = 64 << 10

// KafkaCluster simulates Kafka 4.0 with a static quorum, or Kafka 4.4 if NewKafka is set.
//
// The default is 4.0 because it accepts a reassignment that changes the replication factor, so the checker can see
// Decant make that mistake. Later releases refuse such a reassignment if the client asks them to.
type KafkaCluster struct {
	*Options
	announce func(Actor, Write)

	// members is sorted by id, and includes unregistered brokers.
	members    []*member
	partitions []*partition
	processes  []*Process
	voters     []*voter
	// replacedProcesses are the processes whose broker ids have since registered with another disk.
	replacedProcesses []*Process
	faults            map[string]*podFaults
	configs           configs

	// history has the versions of the metadata that brokers can serve, oldest first. dirty is true while there is a
	// change that publish has yet to add to history.
	history []*Metadata
	dirty   bool
	// idle is true while nothing is happening to the brokers or the partitions, so that Step only has to advance the
	// voters.
	idle                        bool
	steppedAt, leadersCheckedAt time.Time
	topicCount, logCount        int
	diskCount, dialCount        int
	bytesCopied, bytesMoved     int64
	lost                        []PartitionID
	// topicsBlockedByCordons are the topics that could not be created because Decant had cordoned too many brokers.
	topicsBlockedByCordons []string
	leadingVoter           *voter
	leaderEpoch            int32
	metadataEverStored     bool
}

type member struct {
	Member
	// process and store are the process and the disk contents with which the broker last registered.
	process *Process
	store   *store
	// sending and receiving are the broker's leader and follower throttles. personRate is the rate that a person last
	// set for both.
	sending, receiving throttle
	personRate         int64
	// cordoned is true if the broker last told the controller that its log directory is cordoned. personCordoned is
	// true if a person has set that cordon.
	cordoned, personCordoned bool
	// copyAllowance is the number of bytes that the broker may still fetch during the current call of Step.
	copyAllowance int64
}

func (m *member) up() bool { return !m.Removed && m.process.up() }

func newKafka(options *Options, announce func(Actor, Write)) *KafkaCluster {
	c := &KafkaCluster{
		Options: options, announce: announce, faults: map[string]*podFaults{}, steppedAt: time.Now(), leadersCheckedAt: time.Now(), dirty: true,
	}
	c.initVoters()
	c.publish()
	return c
}

// ID implements GroundTruth.
func (c *KafkaCluster) ID() string { return "kafka-" + c.Namespace + "-" + c.Name }

// Step implements System.
func (c *KafkaCluster) Step() {
	now := time.Now()
	elapsed := now.Sub(c.steppedAt)
	c.steppedAt = now
	for i := len(c.processes) - 1; i >= 0; i-- {
		if p := c.processes[i]; !p.store.intact() {
			p.Kill()
		}
	}
	c.stepVoters(now)
	if c.idle {
		return
	}
	c.stepMembers(now)
	c.replicate(elapsed)
	c.stepPartitions(now)
	c.idle = !c.dirty && c.isStable()
	c.publish()
}

func (c *KafkaCluster) isStable() bool {
	return c.Healthy() &&
		!slices.ContainsFunc(c.processes, func(p *Process) bool { return !p.up() || !p.started || p.lagging || p.stopping() }) &&
		!slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Moving() || p.Leader != p.Replicas[0] || p.size == 0 })
}

// markChanged records that the metadata differs from the last published version.
func (c *KafkaCluster) markChanged() { c.dirty, c.idle = true, false }

// member returns the broker with an id, or nil if that id has never registered.
func (c *KafkaCluster) member(id int32) *member {
	for _, m := range c.members {
		if m.ID == id {
			return m
		}
	}
	return nil
}

// registeredMember returns the broker with an id, or nil if that id is not registered now.
func (c *KafkaCluster) registeredMember(id int32) *member {
	if m := c.member(id); m != nil && !m.Removed {
		return m
	}
	return nil
}

// register registers a process as the broker with the given id.
func (c *KafkaCluster) register(p *Process, id int32) *member {
	m := c.member(id)
	if m == nil {
		m = &member{Member: Member{ID: id}}
		c.members = append(c.members, m)
		slices.SortFunc(c.members, func(a, b *member) int { return cmp.Compare(a.ID, b.ID) })
	}
	if m.store != nil && m.store != p.store {
		c.replacedProcesses = append(c.replacedProcesses, m.process)
	}
	m.Pod, m.Rack, m.Alive, m.Removed = p.pod, p.rack, true, false
	m.process, m.store = p, p.store
	p.member, p.store.member, p.started = m, m, true
	c.markChanged()
	p.servedVersion = c.latest().Version + 1
	return m
}

// HasMajority implements GroundTruth.
func (c *KafkaCluster) HasMajority() bool {
	return c.hasMajorityWithout(func(*Process) bool { return false })
}

func (c *KafkaCluster) hasMajorityWithout(stopped func(*Process) bool) bool {
	voters, present := len(c.voters), 0
	for _, v := range c.voters {
		if v.caughtUp() && !stopped(v.process) {
			present++
		}
	}
	return voters == 0 || present > voters/2
}
