package link_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/brokers/brokerstest"
	"github.com/decant/decant/test/sim/link"
	"github.com/decant/decant/test/sim/wire"
)

var (
	kafka    = brokers.Options{Kind: brokers.Kafka}
	redpanda = brokers.Options{Kind: brokers.Redpanda, OldChart: true}
)

// client is a connection, with the Kubernetes, the ledger and the line behind it.
type client struct {
	system.Connection
	system.Kubernetes
	mutex  sync.Mutex
	rig    *brokerstest.Fixture
	ledger []byte
	// fresh is the end of the subjects that are answered with no lag.
	fresh      string
	lag        time.Duration
	losesReply bool
}

func connect(t *testing.T, rig *brokerstest.Fixture) *client {
	c := &client{rig: rig, ledger: []byte("{}"), fresh: "none"}
	catalog, err := system.NewCatalog(c, link.Systems(c.carry, rig.Cluster), nil)
	require.NoError(t, err)
	found := catalog.Find(rig.Pods())
	require.Len(t, found, 1)
	c.Connection, err = catalog.Connect(t.Context(), found[0].Ref)
	require.NoError(t, err)
	return c
}

func (c *client) carry(_ context.Context, request wire.Request, serve wire.Serve) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if request.ReplyDelay != nil {
		defer func() { c.rig.Advance(request.ReplyDelay()) }()
	}
	if strings.HasSuffix(request.Subject, c.fresh) {
		return serve(0)
	}
	if err := serve(c.lag); err != nil || !c.losesReply || !request.IsWrite {
		return err
	}
	return errors.New("the reply was lost")
}

func (c *client) Pods(context.Context, string) ([]corev1.Pod, error) { return c.rig.Pods(), nil }

func (c *client) Load(entries any) error { return json.Unmarshal(c.ledger, entries) }

func (c *client) Save(_ context.Context, entries any) (err error) {
	c.ledger, err = json.Marshal(entries)
	return err
}

func (c *client) terms(leaving int32) system.MoveOptions {
	return system.MoveOptions{Throttle: 50 << 20, Route: model.Route{Leaving: []int32{leaving}}, UndoLog: c}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestObserveAgreesWithEachPod(t *testing.T) {
	for voters, options := range map[int]brokers.Options{0: redpanda, 3: kafka} {
		brokerstest.Run(t, options, 3, func(t *testing.T, r *brokerstest.Fixture) {
			c, ctx := connect(t, r), t.Context()
			state := must(c.Observe(ctx))
			require.Empty(t, state.Unhealthy)
			require.Len(t, state.Voters, voters)
			require.Equal(t, observed.Partition{
				PartitionID: observed.PartitionID{Topic: "orders"}, Replicas: []int32{0, 1, 2}, Bytes: brokerstest.Orders.Bytes, MinInSync: 2,
			}, state.Partitions[0])
			for _, pod := range r.Pods()[:3] {
				require.NoError(t, state.Confirm(pod.Name, must(c.Identify(ctx, &pod))))
			}

			r.Processes["broker-0"].Kill()
			r.Advance(time.Minute)
			require.Regexp(t, `brokers (down: 0|\[0\] are down)`, must(c.Observe(ctx)).Unhealthy[0])
			r.Processes["broker-1"].Kill()
			r.Processes["broker-2"].Isolate(true)
			_, err := c.Observe(ctx)
			require.ErrorContains(t, err, "no broker answers")
		})
	}
}

func TestKafkaIsEmptiedAndHandedBackAsItWas(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, r *brokerstest.Fixture) {
		c, ctx, before := connect(t, r), t.Context(), r.Metadata()
		require.Contains(t, must(c.Evacuate(ctx, 0, c.terms(0))).Obstacles[0], "nowhere to go")
		require.NoError(t, r.Throttle(brokers.Person, 1, 70<<20))
		r.StartPod("broker-3")
		r.Advance(time.Minute)
		c.lag = 3 * time.Second
		took := r.AdvanceUntil(func() bool { return must(c.Evacuate(ctx, 0, c.terms(0))).Done })
		require.Greater(t, took, 2*time.Minute, "the throttle holds")
		require.ErrorContains(t, c.Unregister(ctx, 0), "running")
		require.NoError(t, c.Unthrottle(ctx, c, 0))

		r.StopPod("broker-0")
		r.AdvanceUntil(func() bool { vacancy, _ := c.CheckEmpty(ctx, 0); return vacancy.Out })
		require.Equal(t, brokers.DiskContents{Broker: 0, Registered: true}, r.Kafka.ContentsOf(r.Disks["broker-0"]))
		require.Equal(t, []observed.Broker{{ID: 0, Host: "broker-0.broker.streaming.svc.cluster.local"}}, must(c.Observe(ctx)).Fenced)
		require.NoError(t, c.Unregister(ctx, 0))
		require.False(t, r.Kafka.ContentsOf(r.Disks["broker-0"]).Registered)

		r.Wipe("broker-0")
		r.StartPod("broker-0")
		bequests := []model.Replacement{{From: 0, Successor: new(int32(0))}}
		r.AdvanceUntil(func() bool { return must(c.RestorePlacement(ctx, bequests, c.terms(0))).Done })
		for i, p := range before.Partitions {
			require.Equal(t, p.Replicas, r.Partition(i).Replicas)
			require.Equal(t, p.Leader, r.Partition(i).Leader)
		}
		require.NoError(t, c.Unthrottle(ctx, c))
		require.Equal(t, []brokers.ActiveChange{{Verb: brokers.Throttle, Subject: "broker 1", By: brokers.Person}}, r.ActiveChanges())
	})
}

func TestOneKafkaWitnessThatDoesNotLagSpoilsAStaleProof(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, r *brokerstest.Fixture) {
		c, ctx := connect(t, r), t.Context()
		r.StartPod("broker-3")
		r.Advance(time.Minute)
		require.NoError(t, r.Reassign(brokers.Person, r.Partition(0).PartitionID, []int32{3, 1, 2}))
		r.Advance(15 * time.Second)
		c.lag = 30 * time.Second
		stale := must(c.CheckEmpty(ctx, 3))
		require.True(t, stale.Empty)
		require.False(t, stale.Out)
		c.fresh = "at broker 2"
		require.False(t, must(c.CheckEmpty(ctx, 3)).Empty)
	})
}

func TestRecallUndoesADecommissionWhoseRepliesWereLost(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 4, func(t *testing.T, r *brokerstest.Fixture) {
			c, ctx := connect(t, r), t.Context()
			c.losesReply = true
			require.ErrorContains(t, c.Decommission(ctx, 0, c.terms(0)), "lost")
			require.NotEmpty(t, r.ActiveChanges())
			c.losesReply = false
			r.AdvanceUntil(func() bool { return c.Decommission(ctx, 0, c.terms(0)) == nil })
			r.AdvanceUntil(func() bool { return r.Partition(0).Moving() })

			r.AdvanceUntil(func() bool { removed, err := c.Recommission(ctx, 0, c); return err == nil && !removed })
			require.NoError(t, c.Unthrottle(ctx, c))
			require.Empty(t, r.ActiveChanges())
		})
	}
}

func TestRedpandaIsDoneOnlyOnceTheMemberIsRemoved(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Fixture) {
		c, ctx := connect(t, r), t.Context()
		_, err := c.Evacuate(ctx, 0, c.terms(0))
		require.ErrorIs(t, err, system.ErrRecommissioned)
		r.AdvanceUntil(func() bool { return c.Decommission(ctx, 0, c.terms(0)) == nil })
		require.Contains(t, must(c.Evacuate(ctx, 0, c.terms(0))).Obstacles[0], "No eligible node")

		r.StartPod("broker-3")
		r.AdvanceUntil(func() bool { return r.BrokerIn("broker-0") == brokers.NoBroker })
		c.lag = 10 * time.Second
		require.False(t, must(c.CheckEmpty(ctx, 0)).Out)
		r.AdvanceUntil(func() bool { return must(c.Evacuate(ctx, 0, c.terms(0))).Done })
		require.True(t, must(c.CheckEmpty(ctx, 0)).Out)
		require.True(t, must(c.Recommission(ctx, 0, c)))
	})
}

func TestARestartWaitsForTheCatchingUpAndLeavesNoMark(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 3, func(t *testing.T, r *brokerstest.Fixture) {
			c, ctx := connect(t, r), t.Context()
			r.AdvanceUntil(func() bool { return must(c.TransferLeadership(ctx, 0, c)).Pending == "" })
			r.StopPod("broker-0")
			r.Advance(time.Hour)
			r.StartPod("broker-0")
			r.AdvanceUntil(func() bool { return must(c.CatchUp(ctx, 0)).Pending == "" })
			require.Contains(t, r.Partition(0).InSync, int32(0))
			r.AdvanceUntil(func() bool { return must(c.RestoreLeadership(ctx, 0, c)).Pending == "" })
			r.Advance(time.Second)
			require.EqualValues(t, 0, r.Partition(0).Leader)
			require.Empty(t, r.ActiveChanges())
		})
	}
}

func TestRedpandaLiftsNoFlagButItsOwnOrAGhosts(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Fixture) {
		c, ctx := connect(t, r), t.Context()
		require.NoError(t, r.CreateTopic(brokers.Topic{Name: "lone", Partitions: 3, Replicas: 1}))
		require.NoError(t, r.Redpanda.Execute(brokers.Person, brokers.EnterMaintenance, 1))
		require.Contains(t, must(c.TransferLeadership(ctx, 0, c)).Pending, "to leave maintenance mode")
		r.Advance(15 * time.Second)
		require.Equal(t, []string{"lone"}, must(c.TransferLeadership(ctx, 1, c)).AtRisk)
		require.Zero(t, must(c.RestoreLeadership(ctx, 1, c)))
		r.Wipe("broker-1")
		r.Advance(time.Minute)
		require.Empty(t, must(c.ClearStaleMaintenance(ctx)))
		require.False(t, r.HasNoActiveChanges())

		r.StartPod("broker-1")
		r.AdvanceUntil(func() bool { return must(c.ClearStaleMaintenance(ctx)) != "" })
		require.False(t, r.Metadata().Members[1].InMaintenance)
	})
}

func TestCopiesCountOnlyReplicasThatAreInSync(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 3, func(t *testing.T, r *brokerstest.Fixture) {
			c, ctx := connect(t, r), t.Context()
			copies := must(c.Copies(ctx, 0))
			require.False(t, copies.BrokerDown)
			require.Len(t, copies.Partitions, 6)
			require.Empty(t, safety.CopyBlockers(copies, "", nil))

			r.SetLagging("broker-2", true)
			r.Advance(time.Minute)
			r.StopPod("broker-0")
			r.Advance(time.Minute)
			copies = must(c.Copies(ctx, 0))
			require.True(t, copies.BrokerDown)
			require.Equal(t, observed.Copy{PartitionID: observed.PartitionID{Topic: "orders"}, InSync: []int32{1}, Needed: 2}, copies.Partitions[0])
		})
	}
}

// Whenever the reading begins, it outlasts the 10 s for which the refresh of the health report waits for the dead machine.
func TestRedpandaIsReadThoughADeadMachineSlowsItsHealthReport(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, r *brokerstest.Fixture) {
		c := connect(t, r)
		r.Processes["broker-2"].Isolate(true)
		r.Advance(time.Minute)
		began := time.Now()
		for range 20 {
			r.Advance(time.Second)
			require.Contains(t, must(c.Observe(t.Context())).Unhealthy, "brokers [2] are down")
		}
		require.Greater(t, time.Since(began), 30*time.Second, "some answers were slow")
	})
}
