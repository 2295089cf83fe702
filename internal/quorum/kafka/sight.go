package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/plan"
)

// A topic that Decant cannot see would make a broker look empty. These checks rule that out.

// complete fails unless every disk was read and holds only topics that the metadata lists.
// Metadata silently leaves out the topics that Decant may not describe.
func (v *view) complete() error {
	if ids := slices.Sorted(maps.Keys(v.diskErrs)); len(ids) > 0 {
		return v.diskErrs[ids[0]]
	}
	listed := map[string]bool{}
	for _, p := range v.partitions {
		listed[p.Topic] = true
	}
	var hidden []string
	for _, d := range v.disks {
		for id := range d.logs {
			if !listed[id.Topic] && id.Topic != metadataTopic {
				hidden = append(hidden, id.Topic)
			}
		}
	}
	if len(hidden) > 0 {
		return fmt.Errorf("brokers store %s, which the metadata does not list; Decant's user needs Describe on every topic", plan.Enumerate(hidden))
	}
	return nil
}

// checkSight fails unless Decant may describe any topic, even one that a stopped broker alone holds.
// Kafka admits that a topic does not exist only to those who may describe it.
func (c *cluster) checkSight(ctx context.Context) error { return c.checkSightAt(ctx, c.anyBroker()) }

func (c *cluster) checkSightAt(ctx context.Context, from kmsg.Requestor) error {
	_, err := c.metadata(ctx, from, rand.Text())
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return errors.New("some topics may be hidden; Decant's user needs Describe on every topic")
	}
	return cmp.Or(err, errors.New("the metadata describes a topic that cannot exist"))
}
