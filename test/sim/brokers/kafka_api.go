package brokers

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

var oldKafkaVersions, newKafkaVersions = kversion.V4_0_0(), kversion.V4_4_0()

func (c *KafkaCluster) versions() *kversion.Versions {
	if c.NewKafka {
		return newKafkaVersions
	}
	return oldKafkaVersions
}

// Answer serves one of Decant's requests from the metadata as it was the duration lag ago. It encodes and decodes both
// the request and the response, which drops the fields that the API version lacks. If the response reports that a write
// or the controller failed, refusal is the first such error.
func (p *Process) Answer(sent kmsg.Request, lag time.Duration) (answer kmsg.Response, refusal error) {
	version, _ := p.cluster.versions().LookupMaxKeyVersion(sent.Key())
	sent.SetVersion(min(version, sent.MaxVersion()))
	request := kmsg.RequestForKey(sent.Key())
	request.SetVersion(sent.GetVersion())
	must(request.ReadFrom(sent.AppendTo(nil)))

	call := &call{Process: p, view: p.Metadata(lag)}
	reply := call.serve(request)
	reply.SetVersion(request.GetVersion())
	answer = request.ResponseKind()
	must(answer.ReadFrom(reply.AppendTo(nil)))
	return answer, call.refusal
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// call is a request that a broker is serving.
type call struct {
	*Process
	view    *Metadata
	refusal error
}

func (c *call) serve(request kmsg.Request) kmsg.Response {
	switch request := request.(type) {
	case *kmsg.ApiVersionsRequest:
		return c.apiVersions(request)
	case *kmsg.MetadataRequest:
		return c.metadata(request)
	case *kmsg.DescribeClusterRequest:
		return c.describeCluster(request)
	case *kmsg.DescribeLogDirsRequest:
		return c.describeLogDirs(request)
	case *kmsg.DescribeConfigsRequest:
		return c.describeConfigs(request)
	case *kmsg.DescribeQuorumRequest:
		return c.describeQuorum(request)
	case *kmsg.ListOffsetsRequest:
		return c.listOffsets(request)
	case *kmsg.ListGroupsRequest:
		return &kmsg.ListGroupsResponse{} // the simulated cluster has no consumers
	case *kmsg.ListPartitionReassignmentsRequest:
		return c.listReassignments(request)
	case *kmsg.AlterPartitionAssignmentsRequest:
		return c.alterReassignments(request)
	case *kmsg.IncrementalAlterConfigsRequest:
		return c.alterConfigs(request)
	case *kmsg.ElectLeadersRequest:
		return c.electLeaders(request)
	case *kmsg.UnregisterBrokerRequest:
		return &kmsg.UnregisterBrokerResponse{ErrorCode: c.errorCode(c.cluster.Unregister(Decant, request.BrokerID), kerr.BrokerIDNotRegistered, nil)}
	}
	panic(fmt.Sprintf("the simulated Kafka cannot answer %s", kmsg.NameForKey(request.Key())))
}

// errorCode returns Kafka's error code for the outcome of a request to the controller, and records the call's first
// error in c.refusal. notFound and refused are the codes to use for ErrNotFound and ErrRefused.
func (c *call) errorCode(err error, notFound, refused *kerr.Error) int16 {
	failure, hasCode := errors.AsType[*kerr.Error](err)
	switch {
	case err == nil:
		return 0
	case hasCode:
	case errors.Is(err, ErrNoController):
		failure = kerr.RequestTimedOut
	case errors.Is(err, ErrNotFound):
		failure = notFound
	default:
		failure = refused
	}
	c.refusal = cmp.Or(c.refusal, error(failure))
	return failure.Code
}

// forwardingErrorCode returns the top-level error code of a request that the broker forwards to the controller.
func (c *call) forwardingErrorCode() int16 {
	if c.cluster.HasMajority() {
		return 0
	}
	return c.errorCode(ErrNoController, nil, nil)
}

func (c *call) alterReassignments(request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	answer := &kmsg.AlterPartitionAssignmentsResponse{ErrorCode: c.forwardingErrorCode()}
	if answer.ErrorCode != 0 {
		return answer
	}
	for _, topic := range request.Topics {
		results := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			id, notFound := PartitionID{topic.Topic, asked.Partition}, kerr.UnknownTopicOrPartition
			p, err := c.cluster.partitionForWrite(id)
			switch {
			case err != nil:
			case asked.Replicas == nil:
				err, notFound = c.cluster.CancelMove(Decant, id), kerr.NoReassignmentInProgress
			case !request.AllowReplicationFactorChange && len(asked.Replicas) != len(p.Replicas)-len(p.Adding):
				err = kerr.InvalidReplicationFactor
			default:
				err = c.cluster.Reassign(Decant, id, asked.Replicas)
			}
			results.Partitions = append(results.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: asked.Partition, ErrorCode: c.errorCode(err, notFound, kerr.InvalidReplicaAssignment),
			})
		}
		answer.Topics = append(answer.Topics, results)
	}
	return answer
}

func (c *call) alterConfigs(request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	answer := &kmsg.IncrementalAlterConfigsResponse{}
	for _, asked := range request.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		var err error = kerr.InvalidRequest
		if c.servesResource(r) {
			err = c.cluster.alterConfig(Decant, r, asked.Configs)
		}
		answer.Resources = append(answer.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.kind, ResourceName: r.name, ErrorCode: c.errorCode(err, nil, nil),
		})
	}
	return answer
}

// servesResource reports whether the broker can describe and change a resource's configuration. It can for any topic
// and for itself, but not for another broker.
func (c *call) servesResource(r resource) bool {
	return r.kind == kmsg.ConfigResourceTypeTopic || r == brokerResource(c.member.ID)
}

func (c *call) electLeaders(request *kmsg.ElectLeadersRequest) kmsg.Response {
	if request.ElectionType != 0 || request.Topics == nil {
		panic("Decant asked for an unclean election, or for one of every partition")
	}
	answer := &kmsg.ElectLeadersResponse{ErrorCode: c.forwardingErrorCode()}
	for _, topic := range request.Topics {
		results := kmsg.ElectLeadersResponseTopic{Topic: topic.Topic}
		for _, index := range topic.Partitions {
			err := c.cluster.electPreferred(PartitionID{topic.Topic, index})
			results.Partitions = append(results.Partitions, kmsg.ElectLeadersResponseTopicPartition{
				Partition: index, ErrorCode: c.errorCode(err, kerr.UnknownTopicOrPartition, kerr.PreferredLeaderNotAvailable),
			})
		}
		answer.Topics = append(answer.Topics, results)
	}
	return answer
}
