// Package systemtest is the conformance suite for the adapters in internal/system, which talk to Kafka, Redpanda and
// ZooKeeper. It checks that a safety check never passes on an answer that is lost, empty, partial, stale or from
// another cluster. It also checks that every write is safe to repeat, and is undone later. It tests an optional
// interface only if the adapter implements it.
package systemtest

import (
	"context"
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

// Adapter describes the adapter under test.
type Adapter struct {
	// Start calls test with a new, healthy cluster of the members 0, 1 and 2, on a fake clock. Every partition must
	// have a replica on each member, and a minimum of two in-sync replicas. Every answer from the cluster to the
	// adapter must pass through filter.
	Start func(t *testing.T, filter Filter, test func(*testing.T, Fixture))
	// OmitsOnlyLists is true for a protocol in which a list can be missing from an answer, but a number, a string or a
	// boolean cannot. The suite then removes only lists from the answers.
	OmitsOnlyLists bool
	// KnownGaps are the cases in which a safety check is known to pass wrongly on a damaged answer. Each is written as
	// "CHECK/SITUATION/DAMAGE". The suite fails if such a check no longer passes, so that the list stays true.
	KnownGaps []string
}

// Fixture is a fake cluster that the real adapter connects to.
type Fixture interface {
	// Connect returns a connection that expects the given cluster id, or any id if that is empty.
	Connect(clusterID string) system.Cluster
	Pod(member int32) *corev1.Pod
	// Start starts a stopped member on its disk, or adds a new member.
	Start(member int32)
	Stop(member int32)
	// StopReplicating makes a member fall behind while it keeps running.
	StopReplicating(member int32)
	// Advance lets time pass for the cluster.
	Advance(time.Duration)
	// SetStale makes the members answer from the state that they had age ago, for every request to which the real
	// system could give a stale answer. Member 1 still answers from the current state.
	SetStale(age time.Duration)
	// Changes lists the throttles, flags, cordons and replica moves that are in force. It reads them directly from the
	// fake cluster, and not through the adapter.
	Changes() []string
}

// Answer is the answer to a request that the cluster has carried out.
type Answer struct {
	// Kind is the type of the request, such as "Metadata". It does not depend on the member or partition that the
	// request is about.
	Kind  string
	Write bool
	JSON  []byte
}

// Filter returns the JSON that the adapter receives in place of an answer, or an error if the answer is lost.
type Filter func(Answer) ([]byte, error)

// Run runs the suite.
func Run(t *testing.T, adapter Adapter) {
	var implementation system.Cluster
	adapter.run(t, func(e *env) { implementation = e.Cluster })
	for _, check := range checksFor(implementation) {
		t.Run(check.name, func(t *testing.T) { check.test(t, adapter) })
	}
	for _, change := range changesFor(implementation) {
		t.Run(change.name, func(t *testing.T) { change.test(t, adapter) })
	}
}

// env is one test's cluster, and the adapter's connection to it.
type env struct {
	Fixture
	system.Connection
	t       *testing.T
	ctx     context.Context
	rules   observed.Rules
	undoLog *UndoLog
	// firstCallErr is the error of the latest transferLeadership or decommission. Every change begins with one of those
	// two calls.
	firstCallErr error

	// mutex guards filter, since an adapter may make several requests at once.
	mutex  sync.Mutex
	filter Filter
}

func (a Adapter) run(t *testing.T, test func(*env)) {
	e := &env{undoLog: &UndoLog{}}
	a.Start(t, e.applyFilter, func(t *testing.T, fixture Fixture) {
		e.t, e.ctx, e.Fixture = t, t.Context(), fixture
		e.reconnect("")
		state, err := e.Observe(e.ctx)
		require.NoError(t, err)
		require.NotEmpty(t, state.ID)
		_, hasBrokers := e.Cluster.(system.BrokerCluster)
		require.Equal(t, hasBrokers, state.SystemRules != nil, "a system has rules exactly if it has brokers")
		e.rules = state.Rules()
		e.reconnect(state.ID)
		test(e)
	})
}

// reconnect opens a new connection, as another worker would.
func (e *env) reconnect(clusterID string) {
	e.Connection = system.Connection{Cluster: e.Connect(clusterID), Ref: model.ClusterRef{ID: clusterID}}
	e.t.Cleanup(e.Close)
}

func (e *env) applyFilter(answer Answer) ([]byte, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.filter == nil {
		return answer.JSON, nil
	}
	return e.filter(answer)
}

// withFilter filters the answers while call runs.
func (e *env) withFilter(filter Filter, call func()) {
	set := func(filter Filter) {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		e.filter = filter
	}
	set(filter)
	defer set(nil)
	call()
}

// repeatUntilTrue repeats a call until it returns true, as a waiting activity would. It advances the cluster's clock
// between the calls.
func (e *env) repeatUntilTrue(call func(*env) bool) {
	e.t.Helper()
	for waited := time.Duration(0); !call(e); waited += time.Second {
		require.Less(e.t, waited, time.Hour, "the call never succeeded")
		e.Advance(time.Second)
	}
}

// moveOptions returns the options for emptying broker 0 with a replication throttle.
func (e *env) moveOptions() system.MoveOptions {
	return system.MoveOptions{Throttle: 50 << 20, Evacuation: model.Evacuation{Leaving: []int32{0}}, UndoLog: e.undoLog}
}

// UndoLog is a system.UndoLog in memory.
type UndoLog struct {
	JSON []byte
	// SaveErr, if set, makes Save fail.
	SaveErr error
}

// Load leaves entries unchanged if nothing has been saved.
func (l *UndoLog) Load(entries any) error {
	if l.JSON == nil {
		return nil
	}
	return json.Unmarshal(l.JSON, entries)
}

// Save stores entries as JSON.
func (l *UndoLog) Save(_ context.Context, entries any) (err error) {
	if l.SaveErr != nil {
		return l.SaveErr
	}
	l.JSON, err = json.Marshal(entries)
	return err
}
