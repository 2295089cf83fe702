package redpanda

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// manualSecond is so long that the clock never ticks by itself. Tests play the
// seconds, which makes every lag exact.
const manualSecond = time.Hour

type fixture struct {
	*Simulator
	t       *testing.T
	running map[int]*Broker // by ordinal
	disks   map[int]string
	racks   map[int]string
	user    string
}

// newFixture returns a healthy cluster. racks are by ordinal.
func newFixture(t *testing.T, options Options, racks ...string) *fixture {
	t.Helper()
	if options.Second == 0 {
		options.Second, options.MoveTime = manualSecond, 20*manualSecond
	}
	sim, err := New(options)
	require.NoError(t, err)
	f := &fixture{Simulator: sim, t: t, running: map[int]*Broker{}, disks: map[int]string{}, racks: map[int]string{}}
	for ordinal, rack := range racks {
		f.racks[ordinal] = rack
	}
	for ordinal := range sim.options.Brokers {
		f.startBlank(ordinal)
	}
	t.Cleanup(sim.Close)
	f.until(sim.Healthy)
	return f
}

func (f *fixture) startBlank(ordinal int) {
	f.disks[ordinal] = f.t.TempDir()
	f.restart(ordinal)
}

// restart picks a random address, and another if a concurrent run has it.
func (f *fixture) restart(ordinal int) {
	f.t.Helper()
	for {
		ip := fmt.Sprintf("127.%d.%d.%d", 252+rand.N(3), rand.N(256), 1+rand.N(254))
		b, err := f.Start(Pod{Name: PodName(ordinal), IP: ip, DataDir: f.disks[ordinal], Rack: f.racks[ordinal]})
		if !errors.Is(err, syscall.EADDRINUSE) {
			require.NoError(f.t, err)
			f.running[ordinal] = b
			return
		}
	}
}

func (f *fixture) pass(n seconds) {
	for range n {
		f.tick(f.options.Second)
	}
}

func (f *fixture) until(condition func() bool) {
	f.t.Helper()
	for range 1000 {
		if condition() {
			return
		}
		f.pass(1)
	}
	f.t.Fatal("the condition did not hold within 1000 simulated seconds")
}

func (f *fixture) memberIDs() (ids []int) {
	for _, m := range f.Members() {
		ids = append(ids, m.ID)
	}
	return ids
}

// remove decommissions a broker and waits until every other knows it is gone.
func (f *fixture) remove(id int) {
	f.t.Helper()
	members := len(f.Members())
	f.decommission(id)
	f.until(func() bool { return len(f.Members()) < members })
	f.pass(replicationLag)
}

func (f *fixture) decommission(id int) {
	f.t.Helper()
	require.Equal(f.t, reply{status: http.StatusOK}, f.call(0, fmt.Sprintf("PUT /v1/brokers/%d/decommission", id)))
}

type reply struct {
	status int
	body   string
}

func failure(status int, message string) reply {
	return reply{status, fmt.Sprintf(`{"code":%d,"message":%q}`, status, message)}
}

// request takes "METHOD path" and an optional body after a further space.
func (f *fixture) request(ordinal int, line string) *http.Request {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	r, err := http.NewRequestWithContext(f.t.Context(), method, f.AdminURL(PodName(ordinal))+path, strings.NewReader(body))
	require.NoError(f.t, err)
	if f.user != "" {
		r.SetBasicAuth(f.user, f.Password())
	}
	return r
}

func send(client *http.Client, r *http.Request) (reply, error) {
	response, err := client.Do(r)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, strings.TrimSpace(string(body))}, err
}

func (f *fixture) call(ordinal int, line string) reply {
	f.t.Helper()
	r, err := send(f.Client(), f.request(ordinal, line))
	require.NoError(f.t, err)
	return r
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
