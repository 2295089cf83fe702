package brokers

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The dynamic settings that the simulated Kafka knows.
const (
	leaderRate   = "leader.replication.throttled.rate"
	followerRate = "follower.replication.throttled.rate"
	leaderList   = "leader.replication.throttled.replicas"
	followerList = "follower.replication.throttled.replicas"

	// maxConfigValueLength is the longest value that fits in a record of the metadata log.
	maxConfigValueLength = 32767
)

var (
	validRate = regexp.MustCompile(`^\d{1,18}$`)
	validList = regexp.MustCompile(`^(\*|\d+:\d+(,\d+:\d+)*)?$`)
)

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func brokerResource(id int32) resource {
	return resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id))}
}

func topicResource(name string) resource { return resource{kmsg.ConfigResourceTypeTopic, name} }

// configs are the dynamic settings. They are copied on write, because published metadata shares them.
type configs map[resource]map[string]string

func (c configs) with(r resource, settings map[string]string) configs {
	next := configs{}
	maps.Copy(next, c)
	delete(next, r)
	if len(settings) > 0 {
		next[r] = settings
	}
	return next
}

func (c configs) throttles() map[string]string {
	throttles := map[string]string{}
	for r, settings := range c {
		if r.kind == kmsg.ConfigResourceTypeBroker && settings[leaderRate]+settings[followerRate] != "" {
			throttles["broker "+r.name] = settings[leaderRate] + " out, " + settings[followerRate] + " in"
		}
	}
	return throttles
}

// throttle is a rate limit, or zero for none. allowance is the number of bytes that are left in this step.
type throttle struct{ rate, allowance int64 }

// replicaList has the brokers that a topic's list of throttled replicas names for one partition. NoBroker stands for
// all brokers.
type replicaList []int32

func (l replicaList) has(id int32) bool {
	return slices.Contains(l, id) || slices.Contains(l, NoBroker)
}

func throttledBrokers(index int32, list string) (brokers replicaList) {
	for _, entry := range entries(list) {
		if entry == "*" {
			return replicaList{NoBroker}
		}
		if broker, ours := strings.CutPrefix(entry, strconv.Itoa(int(index))+":"); ours {
			id, _ := strconv.ParseInt(broker, 10, 32) // validList has already checked the format
			brokers = append(brokers, int32(id))
		}
	}
	return brokers
}

func entries(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// Throttle implements System. Zero lifts the limit.
func (c *KafkaCluster) Throttle(by Actor, id int32, rate int64) error {
	m := c.member(id)
	if m == nil {
		return ErrNotFound
	}
	change := configChange{Op: kmsg.IncrementalAlterConfigOpSet, Value: new(fmt.Sprint(rate))}
	if rate == 0 {
		change.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	changes := []configChange{change, change}
	changes[0].Name, changes[1].Name = leaderRate, followerRate
	err := c.alterConfig(by, brokerResource(id), changes)
	if err == nil && by == Person {
		m.personRate = rate
	}
	return err
}

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alterConfig applies all of the changes to one broker or topic, or none of them.
func (c *KafkaCluster) alterConfig(by Actor, r resource, changes []configChange) error {
	if !c.HasMajority() {
		return ErrNoController
	}
	keys, valid, w := []string{leaderRate, followerRate}, validRate, Write{Verb: Throttle, Broker: NoBroker}
	if r.kind == kmsg.ConfigResourceTypeTopic {
		keys, valid, w.Verb = []string{leaderList, followerList}, validList, ListThrottled
		if _, err := c.partitionForWrite(PartitionID{Topic: r.name}); err != nil {
			return kerr.UnknownTopicOrPartition
		}
	}
	settings := map[string]string{}
	maps.Copy(settings, c.configs[r])
	for i, change := range changes {
		if slices.ContainsFunc(changes[:i], func(earlier configChange) bool { return earlier.Name == change.Name }) {
			return kerr.InvalidRequest
		}
		if change.Name == cordonedDirs && r.kind == kmsg.ConfigResourceTypeBroker {
			if err := c.checkCordon(change); err != nil {
				return err
			}
			w.Verb = Cordon
		}
		if change.Op == kmsg.IncrementalAlterConfigOpDelete {
			delete(settings, change.Name)
			continue
		}
		if change.Value == nil {
			return kerr.InvalidRequest
		}
		value := valueAfter(change, settings[change.Name])
		listsOnly := change.Op != kmsg.IncrementalAlterConfigOpSet
		wrong := !slices.Contains(keys, change.Name) || listsOnly && valid != validList || !valid.MatchString(value)
		if wrong && change.Name != cordonedDirs || max(len(value), len(*change.Value)) > maxConfigValueLength {
			return kerr.InvalidConfig
		}
		settings[change.Name] = value
	}
	c.write(by, w, func() {
		c.configs = c.configs.with(r, settings)
		c.applyConfigs()
	})
	return nil
}

// valueAfter returns a setting's value after a change other than a deletion.
func valueAfter(change configChange, before string) string {
	list, named := entries(before), entries(*change.Value)
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpAppend:
		list = append(list, slices.DeleteFunc(named, func(entry string) bool { return slices.Contains(list, entry) })...)
	case kmsg.IncrementalAlterConfigOpSubtract:
		list = slices.DeleteFunc(list, func(entry string) bool { return slices.Contains(named, entry) })
	default:
		return *change.Value
	}
	return strings.Join(list, ",")
}

func (c *KafkaCluster) applyConfigs() {
	for _, m := range c.members {
		settings := c.configs[brokerResource(m.ID)]
		m.sending.rate, _ = strconv.ParseInt(settings[leaderRate], 10, 64) // zero if it is not set
		m.receiving.rate, _ = strconv.ParseInt(settings[followerRate], 10, 64)
	}
	for _, p := range c.partitions {
		settings := c.configs[topicResource(p.Topic)]
		p.throttledLeaders, p.throttledFollowers = throttledBrokers(p.Index, settings[leaderList]), throttledBrokers(p.Index, settings[followerList])
	}
}
