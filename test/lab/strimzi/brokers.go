package strimzi

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"k8s.io/apimachinery/pkg/util/wait"
)

// This file has the reconciliation steps that call Kafka.

// cancelUnsafeScaleDown checks the brokers that this reconciliation would remove. If any of them still has replicas, it
// cancels the scale-down of every KafkaNodePool, by resetting the pools' desiredIDs. The pools' specs stay unchanged,
// so the next reconciliation tries again.
//
// The brokers of a deleted pool are not protected, because only existing pools are checked.
func (o *Operator) cancelUnsafeScaleDown(ctx context.Context, pools []nodePool) error {
	var removedIDs []int
	for _, pool := range pools {
		for _, id := range pool.Status.NodeIDs {
			if !slices.Contains(pool.desiredIDs, id) {
				removedIDs = append(removedIDs, id)
			}
		}
	}
	if len(removedIDs) == 0 {
		return nil
	}
	metadata, err := requestKafka[*kmsg.MetadataResponse](ctx, o, kmsg.NewPtrMetadataRequest())
	if err != nil {
		return err
	}
	inUse := map[int]bool{}
	for _, topic := range metadata.Topics {
		for _, partition := range topic.Partitions {
			for _, id := range partition.Replicas {
				inUse[int(id)] = true
			}
		}
	}
	if index := slices.IndexFunc(removedIDs, func(id int) bool { return inUse[id] }); index >= 0 {
		recordOnce(o, &o.actions.RefusedScaleDowns, removedIDs[index])
		for i, pool := range pools {
			if len(pool.desiredIDs) < len(pool.Status.NodeIDs) {
				pools[i].desiredIDs = pool.Status.NodeIDs
			}
		}
	}
	return nil
}

// unregisterRemovedBrokers unregisters every broker that is in no KafkaNodePool, even if the broker is still running. A
// failure is logged, and does not end the reconciliation.
func (o *Operator) unregisterRemovedBrokers(ctx context.Context, pools []nodePool) error {
	// Wait up to rollingCheckTime for the removed pods to go. This imitates the real operator, which first spends a few
	// seconds checking whether each pod needs a restart. An empty broker usually stops in that time.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, rollingCheckTime, true, func(context.Context) (bool, error) {
		return len(o.clusterPods()) <= len(desiredPodNames(pools)), nil
	})
	describe := kmsg.NewPtrDescribeClusterRequest()
	describe.IncludeFencedBrokers = true
	cluster, err := requestKafka[*kmsg.DescribeClusterResponse](ctx, o, describe)
	if err == nil {
		for _, broker := range cluster.Brokers {
			if !slices.ContainsFunc(pools, func(pool nodePool) bool { return slices.Contains(pool.desiredIDs, int(broker.NodeID)) }) {
				response, callErr := requestKafka[*kmsg.UnregisterBrokerResponse](ctx, o, &kmsg.UnregisterBrokerRequest{BrokerID: broker.NodeID})
				if callErr == nil {
					callErr = kerr.ErrorForCode(response.ErrorCode)
				}
				err = errors.Join(err, callErr)
			}
		}
	}
	o.logFailure(ctx, "unregistration", err)
	return nil
}

func requestKafka[Response kmsg.Response](ctx context.Context, o *Operator, request kmsg.Request) (none Response, err error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()
	client, err := kgo.NewClient(o.KafkaClientOptions...)
	if err != nil {
		return none, err
	}
	defer client.Close()
	response, err := client.Request(ctx, request)
	if err != nil {
		return none, err
	}
	return response.(Response), nil
}
