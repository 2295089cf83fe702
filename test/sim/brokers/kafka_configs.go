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

// The keys of the dynamic settings for throttling.
const (
	leaderRateKey       = "leader.replication.throttled.rate"
	followerRateKey     = "follower.replication.throttled.rate"
	leaderReplicasKey   = "leader.replication.throttled.replicas"
	followerReplicasKey = "follower.replication.throttled.replicas"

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

// configs are the dynamic settings of the brokers and topics. A change makes a new copy, because earlier versions of
// the metadata share the maps.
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
		if r.kind == kmsg.ConfigResourceTypeBroker && settings[leaderRateKey]+settings[followerRateKey] != "" {
			throttles["broker "+r.name] = settings[leaderRateKey] + " out, " + settings[followerRateKey] + " in"
		}
	}
	return throttles
}

// throttle is a limit on replication. rate is in bytes per second, and is zero for no limit. allowance is the number of
// bytes that may still be copied during the current call of Step.
type throttle struct{ rate, allowance int64 }

// replicaList has the ids of the brokers whose replicas of one partition are throttled. NoBroker stands for the
// wildcard "*".
type replicaList []int32

func (l replicaList) has(id int32) bool {
	return slices.Contains(l, id) || slices.Contains(l, NoBroker)
}

func throttledBrokers(index int32, list string) (brokers replicaList) {
	for _, entry := range entries(list) {
		if entry == "*" {
			return replicaList{NoBroker}
		}
		if broker, isOfPartition := strings.CutPrefix(entry, strconv.Itoa(int(index))+":"); isOfPartition {
			id, _ := strconv.ParseInt(broker, 10, 32) // validList has already checked the format
			brokers = append(brokers, int32(id))
		}
	}
	return brokers
}

func entries(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

// Throttle implements System. A rate of zero removes the limit.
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
	changes[0].Name, changes[1].Name = leaderRateKey, followerRateKey
	err := c.alterConfig(by, brokerResource(id), changes)
	if err == nil && by == Person {
		m.personRate = rate
	}
	return err
}

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alterConfig changes the settings of one broker or topic. If any of the changes is invalid, it applies none.
func (c *KafkaCluster) alterConfig(by Actor, r resource, changes []configChange) error {
	if !c.HasMajority() {
		return ErrNoController
	}
	keys, valid, w := []string{leaderRateKey, followerRateKey}, validRate, Write{Verb: Throttle, Broker: NoBroker}
	if r.kind == kmsg.ConfigResourceTypeTopic {
		keys, valid, w.Verb = []string{leaderReplicasKey, followerReplicasKey}, validList, SetThrottledReplicas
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
		if change.Name == cordonedDirsKey && r.kind == kmsg.ConfigResourceTypeBroker {
			if err := c.validateCordonChange(change); err != nil {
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
		needsList := change.Op != kmsg.IncrementalAlterConfigOpSet
		invalid := !slices.Contains(keys, change.Name) || needsList && valid != validList || !valid.MatchString(value)
		if invalid && change.Name != cordonedDirsKey || max(len(value), len(*change.Value)) > maxConfigValueLength {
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
	list, changedEntries := entries(before), entries(*change.Value)
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpAppend:
		list = append(list, slices.DeleteFunc(changedEntries, func(entry string) bool { return slices.Contains(list, entry) })...)
	case kmsg.IncrementalAlterConfigOpSubtract:
		list = slices.DeleteFunc(list, func(entry string) bool { return slices.Contains(changedEntries, entry) })
	default:
		return *change.Value
	}
	return strings.Join(list, ",")
}

func (c *KafkaCluster) applyConfigs() {
	for _, m := range c.members {
		settings := c.configs[brokerResource(m.ID)]
		m.sending.rate, _ = strconv.ParseInt(settings[leaderRateKey], 10, 64) // zero if it is not set
		m.receiving.rate, _ = strconv.ParseInt(settings[followerRateKey], 10, 64)
	}
	for _, p := range c.partitions {
		settings := c.configs[topicResource(p.Topic)]
		p.throttledLeaders, p.throttledFollowers = throttledBrokers(p.Index, settings[leaderReplicasKey]), throttledBrokers(p.Index, settings[followerReplicasKey])
	}
}
