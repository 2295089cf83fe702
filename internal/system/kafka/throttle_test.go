package kafka

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// overrides are the dynamic settings of one broker or topic. They apply changes as Kafka does.
type overrides map[string]string

func (o overrides) described(source kmsg.ConfigSource) configValues {
	described := configValues{}
	for key, value := range o {
		described[key] = kmsg.DescribeConfigsResponseResourceConfig{Name: key, Value: &value, Source: source}
	}
	return described
}

func (o overrides) ofBroker() configValues { return o.described(kmsg.ConfigSourceDynamicBrokerConfig) }
func (o overrides) ofTopic() configValues  { return o.described(kmsg.ConfigSourceDynamicTopicConfig) }

func (o overrides) apply(changes []configChange) {
	for _, change := range changes {
		list := splitList(o[change.Name])
		switch change.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			o[change.Name] = *change.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(o, change.Name)
		case kmsg.IncrementalAlterConfigOpAppend:
			o[change.Name] = strings.Join(append(list, slices.DeleteFunc(splitList(*change.Value), func(entry string) bool { return slices.Contains(list, entry) })...), ",")
		case kmsg.IncrementalAlterConfigOpSubtract:
			o[change.Name] = strings.Join(slices.DeleteFunc(list, func(entry string) bool { return slices.Contains(splitList(*change.Value), entry) }), ",")
		}
	}
}

func TestRatesAreRestoredUnlessAUserHasChangedThem(t *testing.T) {
	for name, c := range map[string]struct {
		broker overrides
		user   func(overrides)
		after  overrides
	}{
		"none before":       {overrides{}, func(overrides) {}, overrides{}},
		"one before":        {overrides{leaderRateKey: "7"}, func(overrides) {}, overrides{leaderRateKey: "7"}},
		"changed by a user": {overrides{leaderRateKey: "7"}, func(o overrides) { o[leaderRateKey], o[followerRateKey] = "8", "9" }, overrides{leaderRateKey: "8", followerRateKey: "9"}},
		"removed by a user": {overrides{leaderRateKey: "7"}, func(o overrides) { clear(o) }, overrides{}},
	} {
		undo := newUndoEntries()
		undo.planBrokerRates(0, c.broker.ofBroker(), "100") // an attempt that died after saving the undo log
		c.broker.apply(undo.planBrokerRates(0, c.broker.ofBroker(), "100"))
		assert.Equal(t, overrides{leaderRateKey: "100", followerRateKey: "100"}, c.broker, name)

		c.user(c.broker)
		c.broker.apply(undo.planBrokerRates(0, c.broker.ofBroker(), "100"))
		for range 2 {
			c.broker.apply(restoreRates(undo.Rates[0], c.broker.ofBroker()))
			assert.Equal(t, c.after, c.broker, name)
		}
	}
}

func TestClusterDefaultRateIsNotCopiedToTheBroker(t *testing.T) {
	undo, broker := newUndoEntries(), overrides{}
	broker.apply(undo.planBrokerRates(0, overrides{leaderRateKey: "7"}.described(kmsg.ConfigSourceDynamicDefaultBrokerConfig), "100"))
	assert.Len(t, broker, 2)
	broker.apply(restoreRates(undo.Rates[0], broker.ofBroker()))
	assert.Empty(t, broker)
}

func TestWhereKafkaHidesRatesOnlyDecantsOwnIsRemoved(t *testing.T) {
	hidden := kmsg.DescribeConfigsResponseResourceConfig{Source: kmsg.ConfigSourceDynamicBrokerConfig, IsSensitive: true}
	undo, broker := newUndoEntries(), overrides{leaderRateKey: "7"}
	broker.apply(undo.planBrokerRates(0, configValues{leaderRateKey: hidden}, "100"))
	assert.Equal(t, overrides{leaderRateKey: "7", followerRateKey: "100"}, broker)
	broker.apply(restoreRates(undo.Rates[0], configValues{leaderRateKey: hidden, followerRateKey: hidden}))
	assert.Equal(t, overrides{leaderRateKey: "7"}, broker)
}

func TestAStaleReadOfDecantsRateIsNotMistakenForAUsersRate(t *testing.T) {
	undo, broker := newUndoEntries(), overrides{leaderRateKey: "7"}
	broker.apply(undo.planBrokerRates(0, broker.ofBroker(), "100"))
	undo.markRatesRestored(0)
	broker.apply(undo.planBrokerRates(0, broker.ofBroker(), "100"))
	broker.apply(restoreRates(undo.Rates[0], broker.ofBroker()))
	assert.Equal(t, overrides{leaderRateKey: "7"}, broker)
}
