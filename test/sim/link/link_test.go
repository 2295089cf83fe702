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

// client is a connection to the cluster. It also serves as that connection's Kubernetes, undo log and transport.
type client struct {
	system.Connection
	system.Kubernetes
	mutex   sync.Mutex
	fixture *brokerstest.Fixture
	undoLog []byte
	// A request whose subject ends in freshSuffix is answered without lag.
	freshSuffix string
	lag         time.Duration
	losesReply  bool
}

func connect(t *testing.T, fixture *brokerstest.Fixture) *client {
	c := &client{fixture: fixture, undoLog: []byte("{}"), freshSuffix: "none"}
	catalog, err := system.NewCatalog(c, link.Systems(c.transport, fixture.Cluster), nil)
	require.NoError(t, err)
	found := catalog.Find(fixture.Pods())
	require.Len(t, found, 1)
	c.Connection, err = catalog.Connect(t.Context(), found[0].Ref)
	require.NoError(t, err)
	return c
}

func (c *client) transport(_ context.Context, request wire.Request, serve wire.Serve) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if request.ReplyDelay != nil {
		defer func() { c.fixture.Advance(request.ReplyDelay()) }()
	}
	if strings.HasSuffix(request.Subject, c.freshSuffix) {
		return serve(0)
	}
	if err := serve(c.lag); err != nil || !c.losesReply || !request.IsWrite {
		return err
	}
	return errors.New("the reply was lost")
}

func (c *client) Pods(context.Context, string) ([]corev1.Pod, error) { return c.fixture.Pods(), nil }

func (c *client) Load(entries any) error { return json.Unmarshal(c.undoLog, entries) }

func (c *client) Save(_ context.Context, entries any) (err error) {
	c.undoLog, err = json.Marshal(entries)
	return err
}

func (c *client) moveOptions(leaving int32) system.MoveOptions {
	return system.MoveOptions{Throttle: 50 << 20, Evacuation: model.Evacuation{Leaving: []int32{leaving}}, UndoLog: c}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestObserveAgreesWithEachPod(t *testing.T) {
	for voters, options := range map[int]brokers.Options{0: redpanda, 3: kafka} {
		brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
			c, ctx := connect(t, f), t.Context()
			state := must(c.Observe(ctx))
			require.Empty(t, state.Unhealthy)
			require.Len(t, state.Voters, voters)
			require.Equal(t, observed.Partition{
				PartitionID: observed.PartitionID{Topic: "orders"}, Replicas: []int32{0, 1, 2}, Bytes: brokerstest.Orders.Bytes, MinInSync: 2,
			}, state.Partitions[0])
			for _, pod := range f.Pods()[:3] {
				require.NoError(t, state.ConfirmIdentity(pod.Name, must(c.Identify(ctx, &pod))))
			}

			f.Processes["broker-0"].Kill()
			f.Advance(time.Minute)
			require.Regexp(t, `brokers (down: 0|\[0\] are down)`, must(c.Observe(ctx)).Unhealthy[0])
			f.Processes["broker-1"].Kill()
			f.Processes["broker-2"].Isolate(true)
			_, err := c.Observe(ctx)
			require.ErrorContains(t, err, "no broker answers")
		})
	}
}

func TestKafkaBrokerIsEmptiedAndItsPlacementRestored(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx, before := connect(t, f), t.Context(), f.Metadata()
		require.Contains(t, must(c.ContinueDecommission(ctx, 0, c.moveOptions(0))).Obstacles[0], "nowhere to go")
		require.NoError(t, f.Throttle(brokers.Person, 1, 70<<20))
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		c.lag = 3 * time.Second
		took := f.AdvanceUntil(func() bool { return must(c.ContinueDecommission(ctx, 0, c.moveOptions(0))).Done })
		require.Greater(t, took, 2*time.Minute, "the throttle slows the move")
		require.ErrorContains(t, c.Unregister(ctx, 0), "running")
		require.NoError(t, c.Unthrottle(ctx, c, 0))

		f.StopPod("broker-0")
		f.AdvanceUntil(func() bool { check, _ := c.CheckEmpty(ctx, 0); return check.OutOfService })
		require.Equal(t, brokers.DiskContents{Broker: 0, Registered: true}, f.Kafka.ContentsOf(f.Disks["broker-0"]))
		require.Equal(t, []observed.Broker{{ID: 0, Host: "broker-0.broker.streaming.svc.cluster.local"}}, must(c.Observe(ctx)).Fenced)
		require.NoError(t, c.Unregister(ctx, 0))
		require.False(t, f.Kafka.ContentsOf(f.Disks["broker-0"]).Registered)

		f.Wipe("broker-0")
		f.StartPod("broker-0")
		replacements := []model.Replacement{{OldID: 0, NewID: new(int32(0))}}
		f.AdvanceUntil(func() bool { return must(c.RestorePlacement(ctx, replacements, c.moveOptions(0))).Done })
		for i, p := range before.Partitions {
			require.Equal(t, p.Replicas, f.Partition(i).Replicas)
			require.Equal(t, p.Leader, f.Partition(i).Leader)
		}
		require.NoError(t, c.Unthrottle(ctx, c))
		require.Equal(t, []brokers.ActiveChange{{Verb: brokers.Throttle, Subject: "broker 1", By: brokers.Person}}, f.ActiveChanges())
	})
}

func TestOneUpToDateKafkaBrokerRefutesAStaleEmptyCheck(t *testing.T) {
	brokerstest.Run(t, kafka, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx := connect(t, f), t.Context()
		f.StartPod("broker-3")
		f.Advance(time.Minute)
		require.NoError(t, f.Reassign(brokers.Person, f.Partition(0).PartitionID, []int32{3, 1, 2}))
		f.Advance(15 * time.Second)
		c.lag = 30 * time.Second
		stale := must(c.CheckEmpty(ctx, 3))
		require.True(t, stale.Empty)
		require.False(t, stale.OutOfService)
		c.freshSuffix = "at broker 2"
		require.False(t, must(c.CheckEmpty(ctx, 3)).Empty)
	})
}

func TestRecommissionUndoesADecommissionWhoseRepliesWereLost(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 4, func(t *testing.T, f *brokerstest.Fixture) {
			c, ctx := connect(t, f), t.Context()
			c.losesReply = true
			require.ErrorContains(t, c.Decommission(ctx, 0, c.moveOptions(0)), "lost")
			require.NotEmpty(t, f.ActiveChanges())
			c.losesReply = false
			f.AdvanceUntil(func() bool { return c.Decommission(ctx, 0, c.moveOptions(0)) == nil })
			f.AdvanceUntil(func() bool { return f.Partition(0).Moving() })

			f.AdvanceUntil(func() bool { removed, err := c.Recommission(ctx, 0, c); return err == nil && !removed })
			require.NoError(t, c.Unthrottle(ctx, c))
			require.Empty(t, f.ActiveChanges())
		})
	}
}

func TestRedpandaIsDoneOnlyOnceTheMemberIsRemoved(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx := connect(t, f), t.Context()
		_, err := c.ContinueDecommission(ctx, 0, c.moveOptions(0))
		require.ErrorIs(t, err, system.ErrRecommissioned)
		f.AdvanceUntil(func() bool { return c.Decommission(ctx, 0, c.moveOptions(0)) == nil })
		require.Contains(t, must(c.ContinueDecommission(ctx, 0, c.moveOptions(0))).Obstacles[0], "No eligible node")

		f.StartPod("broker-3")
		f.AdvanceUntil(func() bool { return f.BrokerIn("broker-0") == brokers.NoBroker })
		c.lag = 10 * time.Second
		require.False(t, must(c.CheckEmpty(ctx, 0)).OutOfService)
		f.AdvanceUntil(func() bool { return must(c.ContinueDecommission(ctx, 0, c.moveOptions(0))).Done })
		require.True(t, must(c.CheckEmpty(ctx, 0)).OutOfService)
		require.True(t, must(c.Recommission(ctx, 0, c)))
	})
}

func TestRestartWaitsForCatchUpAndLeavesNoChangeBehind(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
			c, ctx := connect(t, f), t.Context()
			f.AdvanceUntil(func() bool { return must(c.TransferLeadership(ctx, 0, c)).Pending == "" })
			f.StopPod("broker-0")
			f.Advance(time.Hour)
			f.StartPod("broker-0")
			f.AdvanceUntil(func() bool { return must(c.CatchUp(ctx, 0)).Pending == "" })
			require.Contains(t, f.Partition(0).InSync, int32(0))
			f.AdvanceUntil(func() bool { return must(c.RestoreLeadership(ctx, 0, c)).Pending == "" })
			f.Advance(time.Second)
			require.EqualValues(t, 0, f.Partition(0).Leader)
			require.Empty(t, f.ActiveChanges())
		})
	}
}

func TestRedpandaEndsOnlyItsOwnOrAGhostBrokersMaintenance(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c, ctx := connect(t, f), t.Context()
		require.NoError(t, f.CreateTopic(brokers.Topic{Name: "lone", Partitions: 3, Replicas: 1}))
		require.NoError(t, f.Redpanda.Execute(brokers.Person, brokers.EnterMaintenance, 1))
		require.Contains(t, must(c.TransferLeadership(ctx, 0, c)).Pending, "to leave maintenance mode")
		f.Advance(15 * time.Second)
		require.Equal(t, []string{"lone"}, must(c.TransferLeadership(ctx, 1, c)).AtRisk)
		require.Zero(t, must(c.RestoreLeadership(ctx, 1, c)))
		f.Wipe("broker-1")
		f.Advance(time.Minute)
		require.Empty(t, must(c.ClearStaleMaintenance(ctx)))
		require.False(t, f.HasNoActiveChanges())

		f.StartPod("broker-1")
		f.AdvanceUntil(func() bool { return must(c.ClearStaleMaintenance(ctx)) != "" })
		require.False(t, f.Metadata().Members[1].InMaintenance)
	})
}

func TestCopiesCountOnlyReplicasThatAreInSync(t *testing.T) {
	for _, options := range []brokers.Options{kafka, redpanda} {
		brokerstest.Run(t, options, 3, func(t *testing.T, f *brokerstest.Fixture) {
			c, ctx := connect(t, f), t.Context()
			copies := must(c.InSyncCopies(ctx, 0))
			require.False(t, copies.BrokerDown)
			require.Len(t, copies.Partitions, 6)
			require.Empty(t, safety.CopyBlockers(copies, "", nil))

			f.SetLagging("broker-2", true)
			f.Advance(time.Minute)
			f.StopPod("broker-0")
			f.Advance(time.Minute)
			copies = must(c.InSyncCopies(ctx, 0))
			require.True(t, copies.BrokerDown)
			require.Equal(t, observed.Copy{PartitionID: observed.PartitionID{Topic: "orders"}, InSync: []int32{1}, Needed: 2}, copies.Partitions[0])
		})
	}
}

// A refresh of the health report waits 10 s for the dead machine. Observe must outlast that wait, whenever it begins.
func TestRedpandaIsReadThoughADeadMachineSlowsItsHealthReport(t *testing.T) {
	brokerstest.Run(t, redpanda, 3, func(t *testing.T, f *brokerstest.Fixture) {
		c := connect(t, f)
		f.Processes["broker-2"].Isolate(true)
		f.Advance(time.Minute)
		began := time.Now()
		for range 20 {
			f.Advance(time.Second)
			require.Contains(t, must(c.Observe(t.Context())).Unhealthy, "brokers [2] are down")
		}
		require.Greater(t, time.Since(began), 30*time.Second, "some answers were slow")
	})
}
