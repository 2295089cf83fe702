package brokers

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Cordon is the write that cordons or uncordons a Kafka broker's log directory.
const Cordon Verb = "cordon"

const cordonedDirsKey = "cordoned.log.dirs"

// metadataLevel returns the feature level of metadata.version. Cordons need level 30.
func (c *KafkaCluster) metadataLevel() int16 {
	switch {
	case !c.NewKafka:
		return 25
	case c.OldMetadata:
		return 29
	}
	return 33
}

// Cordon cordons or uncordons all of a broker's log directories, as a person would. Uncordoning also removes a cordon
// that Decant set.
func (c *KafkaCluster) Cordon(id int32, cordoned bool) error {
	m, err := c.memberForWrite(id)
	if err != nil {
		return err
	}
	change := configChange{Op: kmsg.IncrementalAlterConfigOpDelete, Name: cordonedDirsKey}
	if cordoned {
		change.Op, change.Value = kmsg.IncrementalAlterConfigOpSet, new("*")
	}
	if err = c.alterConfig(Person, brokerResource(id), []configChange{change}); err == nil {
		m.personCordoned = cordoned
	}
	return err
}

// validateCordonChange returns an error if Kafka would refuse a change of cordoned.log.dirs. If the metadata version is
// too old for cordons, Kafka refuses even to delete the setting.
func (c *KafkaCluster) validateCordonChange(change configChange) error {
	if c.metadataLevel() < 30 || change.Value != nil && !slices.Contains([]string{"", "*", DataDir}, *change.Value) {
		return kerr.InvalidConfig
	}
	return nil
}

// cordonOf returns a broker's cordoned.log.dirs. The setting survives a new disk and a new registration.
func (c *KafkaCluster) cordonOf(m *member) string {
	return c.configs[brokerResource(m.ID)][cordonedDirsKey]
}

// Cordoned lists the brokers on which the controller places no new replica.
func (c *KafkaCluster) Cordoned() (ids []int32) {
	for _, m := range c.members {
		if m.cordoned && !m.Removed {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// propagateCordons simulates the heartbeats in which running brokers report their cordons. The controller acts on a
// cordon only once a heartbeat has reported it.
func (c *KafkaCluster) propagateCordons() {
	for _, m := range c.members {
		if m.up() {
			m.cordoned = c.cordonOf(m) != ""
		}
	}
}

// uncordoned returns the members that are not cordoned, on which a new topic may be placed. If Decant's cordons alone
// leave too few, it adds the topic to topicsBlockedByCordons. A topic with more replicas than any existing partition is
// exempt.
func (c *KafkaCluster) uncordoned(members []*member, topic Topic) []*member {
	eligible := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.cordoned })
	eligibleWithoutDecant := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.cordoned && m.personCordoned })
	isFactorInUse := slices.ContainsFunc(c.partitions, func(p *partition) bool { return len(p.Target()) >= topic.Replicas })
	if isFactorInUse && len(eligible) < topic.Replicas && len(eligibleWithoutDecant) >= topic.Replicas {
		c.topicsBlockedByCordons = append(c.topicsBlockedByCordons, topic.Name)
	}
	return eligible
}

// cordonChanges lists the cordons for ActiveChanges. A cordon that differs from what a person last set is attributed to
// Decant. The list also has an entry for each topic in topicsBlockedByCordons.
func (c *KafkaCluster) cordonChanges() (changes []ActiveChange) {
	for _, m := range c.members {
		switch subject, value := "broker "+brokerResource(m.ID).name, c.cordonOf(m); {
		case m.personCordoned && value == "*":
			changes = append(changes, ActiveChange{Cordon, subject, Person})
		case m.personCordoned || value != "":
			changes = append(changes, ActiveChange{Cordon, subject, Decant})
		}
	}
	for _, topic := range c.topicsBlockedByCordons {
		changes = append(changes, ActiveChange{Cordon, "of so many brokers that topic " + topic + " could not be created", Decant})
	}
	return changes
}
