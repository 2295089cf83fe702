package redpanda

import (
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

type fixture struct {
	*Simulator
	t       *testing.T
	running map[int]*Broker // by ordinal
	disks   map[int]string
}

// newFixture returns a healthy cluster.
func newFixture(t *testing.T, options Options) *fixture {
	t.Helper()
	options.SimulatedSecond = 2 * time.Millisecond
	sim, err := New(options)
	require.NoError(t, err)
	f := &fixture{Simulator: sim, t: t, running: map[int]*Broker{}, disks: map[int]string{}}
	for ordinal := range sim.options.Brokers {
		f.startOnEmptyDisk(ordinal)
	}
	t.Cleanup(sim.Close)
	f.await(sim.Healthy)
	return f
}

func (f *fixture) startOnEmptyDisk(ordinal int) {
	f.disks[ordinal] = f.t.TempDir()
	f.restart(ordinal)
}

// restart starts a broker on its existing disk. It picks a random loopback address, and retries if a concurrent test is
// using that address.
func (f *fixture) restart(ordinal int) {
	f.t.Helper()
	for {
		ip := fmt.Sprintf("127.%d.%d.%d", 252+rand.N(3), rand.N(256), 1+rand.N(254))
		b, err := f.Start(Pod{Name: PodName(ordinal), IP: ip, DataDir: f.disks[ordinal]})
		if !errors.Is(err, syscall.EADDRINUSE) {
			require.NoError(f.t, err)
			f.running[ordinal] = b
			return
		}
	}
}

func (f *fixture) await(condition func() bool) {
	f.t.Helper()
	require.Eventually(f.t, condition, time.Minute, f.options.SimulatedSecond)
}

type reply struct {
	status int
	body   string
}

// request builds a request to a broker. The line has the form "METHOD PATH" or "METHOD PATH BODY".
func (f *fixture) request(ordinal int, line string) *http.Request {
	method, rest, _ := strings.Cut(line, " ")
	path, body, _ := strings.Cut(rest, " ")
	r, err := http.NewRequestWithContext(f.t.Context(), method, f.AdminURL(PodName(ordinal))+path, strings.NewReader(body))
	require.NoError(f.t, err)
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
