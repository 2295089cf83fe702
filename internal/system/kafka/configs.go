package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/utils/ptr"
)

// configValues has some of the settings of a topic or a broker, by key.
type configValues map[string]kmsg.DescribeConfigsResponseResourceConfig

func (c configValues) value(key string) string { return ptr.Deref(c[key].Value, "") }

// isOverridden reports whether the key is set dynamically on this topic or broker, and not inherited.
func (c configValues) isOverridden(key string) bool {
	return c[key].Source == kmsg.ConfigSourceDynamicTopicConfig || c[key].Source == kmsg.ConfigSourceDynamicBrokerConfig
}

// override returns the value that is set dynamically on this topic or broker, or "".
func (c configValues) override(key string) string {
	if !c.isOverridden(key) {
		return ""
	}
	return c.value(key)
}

func describeBroker(ctx context.Context, from kmsg.Requestor, id int32, keys ...string) (configValues, error) {
	name := fmt.Sprint(id)
	configs, err := describeConfigs(ctx, from, kmsg.ConfigResourceTypeBroker, []string{name}, keys)
	if err == nil && configs[name] == nil {
		err = fmt.Errorf("broker %d did not describe its configuration", id)
	}
	return configs[name], err
}

// describeTopics reads the settings of some topics. It omits the topics that have been deleted.
func describeTopics(ctx context.Context, from kmsg.Requestor, topics []string, keys ...string) (map[string]configValues, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	return describeConfigs(ctx, from, kmsg.ConfigResourceTypeTopic, topics, keys)
}

func describeConfigs(ctx context.Context, from kmsg.Requestor, kind kmsg.ConfigResourceType, names, keys []string) (map[string]configValues, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name, ConfigNames: keys})
	}
	answer, err := request.RequestWith(ctx, from)
	if err != nil {
		return nil, fmt.Errorf("describing configuration: %w", err)
	}
	configs := map[string]configValues{}
	for _, resource := range answer.Resources {
		err := errorOf(resource.ErrorCode, resource.ErrorMessage)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("describing the configuration of %s %s: %w", kind, resource.ResourceName, err)
		}
		configs[resource.ResourceName] = configValues{}
		for _, entry := range resource.Configs {
			configs[resource.ResourceName][entry.Name] = entry
		}
	}
	return configs, nil
}

// configChange sets, deletes, appends to or subtracts from one key.
type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

type resourceChanges = kmsg.IncrementalAlterConfigsRequestResource

// maxTopicsPerRequest keeps a request well below the 10,000 changes that a KRaft controller accepts at once.
const maxTopicsPerRequest = 1000

func (c *cluster) alterBroker(ctx context.Context, id int32, changes []configChange) error {
	if len(changes) == 0 {
		return nil
	}
	return c.alterConfigs(ctx, resourceChanges{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(id), Configs: changes})
}

// alterTopics applies changes to the settings of many topics in few requests. Several changes to the same key of a
// topic are sent in order, in separate requests, because a request may name a key only once.
func (c *cluster) alterTopics(ctx context.Context, changesByTopic map[string][]configChange) error {
	var rounds [][]resourceChanges
	for topic, changes := range sortedByKey(changesByTopic) {
		for round := 0; len(changes) > 0; round++ {
			var thisRound, later []configChange
			for _, change := range changes {
				if slices.ContainsFunc(thisRound, func(other configChange) bool { return other.Name == change.Name }) {
					later = append(later, change)
				} else {
					thisRound = append(thisRound, change)
				}
			}
			if round == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[round] = append(rounds[round], resourceChanges{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, Configs: thisRound})
			changes = later
		}
	}
	for _, round := range rounds {
		for resources := range slices.Chunk(round, maxTopicsPerRequest) {
			if err := c.alterConfigs(ctx, resources...); err != nil {
				return err
			}
		}
	}
	return nil
}

// alterConfigs changes the settings of topics or of a broker. It returns no error for a topic that has been deleted.
func (c *cluster) alterConfigs(ctx context.Context, resources ...resourceChanges) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = resources
	answer, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return fmt.Errorf("changing configuration: %w", recordUnansweredOnTimeout(ctx, err))
	}
	var firstErr error
	for _, resource := range answer.Resources {
		err := recordUnansweredOnTimeout(ctx, errorOf(resource.ErrorCode, resource.ErrorMessage))
		if firstErr == nil && err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			firstErr = fmt.Errorf("changing the configuration of %s %s: %w", resource.ResourceType, resource.ResourceName, err)
		}
	}
	return firstErr
}
