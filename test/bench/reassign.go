package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// throttleRate returns the lab's replication throttle in bytes per second. It rounds the rate down to whole KiB, so
// that Decant's flag --throttle can specify exactly the rate that the runbook uses.
func (tb *testbed) throttleRate() int64 { return tb.Kafka.ThrottleRate() / kibibyte * kibibyte }

// reassign lets change edit the current assignment, and moves the replicas to match the result. Like
// kafka-reassign-partitions with --execute --throttle and then --verify, it throttles the moves, waits for them, and
// removes the throttles.
func (r runbookRun) reassign(ctx context.Context, change func(assignment)) error {
	var current assignment
	if err := r.await(ctx, func() (err error) {
		current, _, err = readMetadata(ctx, r.client)
		return err
	}); err != nil {
		return err
	}
	target := current.clone()
	change(target)
	var moves kadm.AlterPartitionAssignmentsReq
	for topic, partitions := range target {
		for partition, replicas := range partitions {
			if !slices.Equal(replicas, current[topic][partition]) {
				moves.Assign(topic, int32(partition), replicas)
			}
		}
	}
	if err := r.alterThrottles(ctx, kadm.SetConfig, current, moves); err != nil {
		return err
	}
	responses, err := r.admin.AlterPartitionAssignments(ctx, moves)
	if err := errors.Join(err, responses.Error()); err != nil {
		return fmt.Errorf("submit the moves: %w", err)
	}
	if err := r.await(ctx, func() error {
		now, _, err := readMetadata(ctx, r.client)
		if err == nil && !now.equal(target) {
			return errors.New("replicas are still moving")
		}
		return err
	}); err != nil {
		return err
	}
	return r.alterThrottles(ctx, kadm.DeleteConfig, current, moves)
}

// readMetadata returns the current assignment and the live brokers. It sends its own request, because kadm would answer
// from a cache.
func readMetadata(ctx context.Context, client kmsg.Requestor) (current assignment, live []int32, err error) {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	for _, broker := range metadata.Brokers {
		live = append(live, broker.NodeID)
	}
	current = assignment{}
	for _, topic := range metadata.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return nil, nil, err
		}
		current[*topic.Topic] = make([][]int32, len(topic.Partitions))
		for _, partition := range topic.Partitions {
			current[*topic.Topic][partition.Partition] = partition.Replicas
		}
	}
	return current, live, nil
}

// alterThrottles sets or deletes the throttles for some moves. A moving partition's current replicas are throttled as
// leaders, and its new replicas as followers.
func (r runbookRun) alterThrottles(ctx context.Context, op kadm.IncrementalOp, current assignment, moves kadm.AlterPartitionAssignmentsReq) error {
	if r.throttle == 0 {
		return nil
	}
	leaderAndFollower := func(kind, leader, follower string) []kadm.AlterConfig {
		return []kadm.AlterConfig{
			{Op: op, Name: "leader.replication.throttled." + kind, Value: &leader},
			{Op: op, Name: "follower.replication.throttled." + kind, Value: &follower},
		}
	}
	rate := strconv.FormatInt(r.throttle, 10)
	if err := joinAlterErrors(r.admin.AlterBrokerConfigs(ctx, leaderAndFollower("rate", rate, rate), r.brokers...)); err != nil {
		return fmt.Errorf("alter the brokers' throttles: %w", err)
	}
	for topic, partitions := range moves {
		var senders, receivers []string
		for partition, replicas := range partitions {
			for i, broker := range current[topic][partition] {
				senders = append(senders, fmt.Sprintf("%d:%d", partition, broker))
				if !slices.Contains(current[topic][partition], replicas[i]) {
					receivers = append(receivers, fmt.Sprintf("%d:%d", partition, replicas[i]))
				}
			}
		}
		lists := leaderAndFollower("replicas", strings.Join(senders, ","), strings.Join(receivers, ","))
		if err := joinAlterErrors(r.admin.AlterTopicConfigs(ctx, lists, topic)); err != nil {
			return fmt.Errorf("alter the throttle of %s: %w", topic, err)
		}
	}
	return nil
}

func joinAlterErrors(responses kadm.AlterConfigsResponses, err error) error {
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	return err
}
