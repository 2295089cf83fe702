package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const gibibyte = 1 << 30

type fixture struct {
	*Model
	t       *testing.T
	running map[int]*Broker // by ordinal
	disks   map[int]*Disk
	racks   map[int]string
	// diskBytes is the capacity of the next disk that startOnEmptyDisk creates.
	diskBytes int64
	user      string
}

type volume struct {
	bytes  int64
	erased bool
}

func (v *volume) Bytes() int64                 { return v.bytes }
func (v *volume) Intact() bool                 { return !v.erased }
func (v *volume) WriteIdentity(Identity) error { return nil }

func podName(ordinal int) string { return fmt.Sprint("broker-", ordinal) }

func pods(count int) (names []string) {
	for ordinal := range count {
		names = append(names, podName(ordinal))
	}
	return names
}

func topic(name string, partitions, factor int, bytes int64) Topic {
	return Topic{Name: name, Namespace: "kafka", Partitions: partitions, ReplicationFactor: factor, PartitionBytes: bytes}
}

// newFixture returns a healthy cluster. By default it has three brokers, and 22 partitions with a total of 196 MiB. The
// racks are listed by pod ordinal.
func newFixture(t *testing.T, options Options, racks ...string) *fixture {
	t.Helper()
	if options.Pods == nil {
		options.Pods = pods(3)
	}
	if factor := min(3, len(options.Pods)); options.Topics == nil {
		options.Topics = []Topic{
			topic("orders", 12, factor, 8*mebibyte), topic("payments", 6, factor, 16*mebibyte),
			{Name: "__consumer_offsets", Namespace: "kafka", Partitions: 3, ReplicationFactor: factor, PartitionBytes: mebibyte, Internal: true},
			{Name: "id_allocator", Namespace: "kafka_internal", Partitions: 1, ReplicationFactor: factor, PartitionBytes: mebibyte, Internal: true},
		}
	}
	uuids := 0
	options.NewUUID = func() string { uuids++; return fmt.Sprint("uuid-", uuids) }
	options.Host = func(pod string) string { return pod + ".broker." }
	options.Password, options.MoveTime = "secret", cmp.Or(options.MoveTime, 20*time.Second)
	f := &fixture{Model: New(options), t: t, running: map[int]*Broker{}, disks: map[int]*Disk{}, racks: map[int]string{}, diskBytes: 20 * gibibyte}
	for ordinal, rack := range racks {
		f.racks[ordinal] = rack
	}
	for ordinal := range options.Pods {
		f.startOnEmptyDisk(ordinal)
	}
	f.advanceUntil(f.Healthy)
	return f
}

func (f *fixture) startOnEmptyDisk(ordinal int) {
	f.disks[ordinal] = &Disk{Volume: &volume{bytes: f.diskBytes}}
	f.restart(ordinal)
}

func (f *fixture) volume(ordinal int) *volume { return f.disks[ordinal].Volume.(*volume) }

func (f *fixture) restart(ordinal int) {
	f.t.Helper()
	b, err := f.Start(podName(ordinal), f.racks[ordinal], f.disks[ordinal])
	require.NoError(f.t, err)
	f.running[ordinal] = b
}

func (f *fixture) advance(span time.Duration) {
	for range span / time.Second {
		f.Step(time.Second, time.Second)
	}
}

// advanceUntil advances time until the condition is true, and returns how long that took.
func (f *fixture) advanceUntil(condition func() bool) time.Duration {
	f.t.Helper()
	began := f.now
	for !condition() {
		require.Less(f.t, f.now-began, time.Hour, "the condition never became true")
		f.advance(time.Second)
	}
	return f.now - began
}

func (f *fixture) memberIDs() []int { return f.originalCluster().memberIDs() }

// remove decommissions a broker, and waits until every other broker knows that it has been removed.
func (f *fixture) remove(id int) {
	f.t.Helper()
	members := len(f.Members())
	f.decommission(id)
	f.advanceUntil(func() bool { return len(f.Members()) < members })
	f.advance(replicationLag)
}

func (f *fixture) decommission(id int) {
	f.t.Helper()
	require.NoError(f.t, f.Execute(Decommission, id))
}

type response struct {
	status int
	body   string
}

func errorResponse(status int, message string) response {
	return response{status, fmt.Sprintf(`{"code":%d,"message":%q}`, status, message)}
}

// serve sends a request to a broker. The line has the form "METHOD PATH" or "METHOD PATH BODY".
func (f *fixture) serve(ordinal int, line string, lag time.Duration) Reply {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	r := httptest.NewRequest(method, path, nil)
	if f.user != "" {
		r.SetBasicAuth(f.user, f.options.Password)
	}
	return f.running[ordinal].ServeAPI(r, []byte(body), lag)
}

func (f *fixture) call(ordinal int, line string) response {
	answer := f.serve(ordinal, line, 0)
	return response{answer.Status, string(answer.Body)}
}

func decode[T any](f *fixture, ordinal int, path string) (value T) {
	f.t.Helper()
	r := f.call(ordinal, "GET "+path)
	require.Equal(f.t, http.StatusOK, r.status, r.body)
	require.NoError(f.t, json.Unmarshal([]byte(r.body), &value))
	return value
}

func (f *fixture) get(ordinal int, path string) object {
	f.t.Helper()
	return decode[object](f, ordinal, path)
}

func (f *fixture) list(ordinal int, path string) []object {
	f.t.Helper()
	return decode[[]object](f, ordinal, path)
}
