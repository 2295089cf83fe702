package link

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
)

// kafkaClient implements kafka.Client.
type kafkaClient struct{ fakeSystem }

func (c kafkaClient) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	if change, ok := request.(*kmsg.IncrementalAlterConfigsRequest); ok && change.Resources[0].ResourceType == kmsg.ConfigResourceTypeBroker {
		id, err := strconv.ParseInt(change.Resources[0].ResourceName, 10, 32)
		if err != nil {
			return nil, err
		}
		return c.Broker(int32(id)).Request(ctx, request)
	}
	return kafkaBroker{c.fakeSystem, "any broker", (*brokers.KafkaCluster).DialAny}.Request(ctx, request)
}

func (c kafkaClient) Broker(id int32) kmsg.Requestor {
	return kafkaBroker{c.fakeSystem, "broker " + strconv.Itoa(int(id)), func(k *brokers.KafkaCluster) (*brokers.Process, error) { return k.DialBroker(id) }}
}

func (c kafkaClient) Pod(pod *corev1.Pod) (kmsg.Requestor, func(), error) {
	name := pod.Name
	return kafkaBroker{c.fakeSystem, name, func(k *brokers.KafkaCluster) (*brokers.Process, error) { return k.Dial(name) }}, func() {}, nil
}

func (kafkaClient) Close() {}

type kafkaBroker struct {
	fakeSystem
	name string
	dial func(*brokers.KafkaCluster) (*brokers.Process, error)
}

func (b kafkaBroker) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	verb, subject := describeKafka(request)
	var answer kmsg.Response
	err := b.transport(ctx, b.request(verb, subject, b.name), func(lag time.Duration) error {
		process, err := b.dial(b.cluster.Kafka)
		if err != nil {
			return err
		}
		if answer, err = process.Answer(request, lag); err != nil {
			return errorReply{err}
		}
		return nil
	})
	if _, answered := errors.AsType[errorReply](err); answered || err == nil {
		return answer, nil
	}
	if verb != readVerb && errors.Is(err, wire.ErrUnanswered) {
		fence.RecordUnanswered(ctx)
	}
	return nil, err
}

// describeKafka returns a request's verb and subject. See wire.Request.
func describeKafka(request kmsg.Request) (verb brokers.Verb, subject string) {
	var parts []string
	switch request := request.(type) {
	case *kmsg.AlterPartitionAssignmentsRequest:
		verb = brokers.CancelMove
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				part := fmt.Sprint(topic.Topic, "/", p.Partition)
				if p.Replicas != nil {
					verb, part = brokers.Reassign, fmt.Sprint(part, " to ", p.Replicas)
				}
				parts = append(parts, part)
			}
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		resource := request.Resources[0]
		if verb, parts = brokers.SetThrottledReplicas, []string{resource.ResourceName}; resource.ResourceType == kmsg.ConfigResourceTypeBroker {
			verb, parts = brokers.Throttle, []string{"broker " + resource.ResourceName}
		}
		for _, change := range resource.Configs {
			if change.Name == "cordoned.log.dirs" {
				verb = brokers.Cordon
			}
			setting, _, _ := strings.Cut(change.Name, ".")
			if setting += " " + change.Op.String(); change.Value != nil {
				setting += " " + *change.Value
			}
			parts = append(parts, setting)
		}
	case *kmsg.ElectLeadersRequest:
		verb = "elect the preferred leaders of"
		for _, topic := range request.Topics {
			parts = append(parts, fmt.Sprint(topic.Topic, topic.Partitions))
		}
	case *kmsg.UnregisterBrokerRequest:
		return brokers.Unregister, fmt.Sprint("broker ", request.BrokerID)
	default:
		return readVerb, kmsg.NameForKey(request.Key())
	}
	return verb, strings.Join(parts, ", ")
}
