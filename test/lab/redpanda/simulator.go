package redpanda

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// Simulator is one installation of the chart. It connects the model to a real clock, sockets and data directories.
type Simulator struct {
	options      Options
	certificates certificates
	password     string
	stopClock    context.CancelFunc
	clock        sync.WaitGroup

	// mu guards the fields below, including every call to the model.
	mu           sync.Mutex
	model        *model.Model
	closed       bool
	brokers      map[string]*Broker       // running, by pod name
	disks        map[Identity]*model.Disk // the disks that have an identity
	diskBytes    map[string]int64         // by pod name
	interceptors []*Interceptor
	writes       []Write
}

// New returns an installation with no broker running yet.
func New(options Options) (*Simulator, error) {
	options = options.withDefaults()
	if err := options.validate(); err != nil {
		return nil, fmt.Errorf("invalid Redpanda options: %w", err)
	}
	certificates, err := newCertificates(options.Release, options.Namespace)
	if err != nil {
		return nil, fmt.Errorf("issue the brokers' certificates: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Simulator{
		options:      options,
		certificates: certificates,
		password:     rand.Text(),
		stopClock:    cancel,
		brokers:      map[string]*Broker{},
		disks:        map[Identity]*model.Disk{},
		diskBytes:    map[string]int64{},
	}
	modelOptions := options.modelOptions()
	modelOptions.Password = s.password
	s.model = model.New(modelOptions)
	s.clock.Go(func() { s.runClock(ctx) })
	return s, nil
}

// Options returns the installation's options, with their defaults.
func (s *Simulator) Options() Options { return s.options }

// Password returns the users' password, which is also in the bootstrap Secret.
func (s *Simulator) Password() string { return s.password }

// Close kills every broker. The methods that read the cluster's state, such as Members, keep working.
func (s *Simulator) Close() {
	s.stopClock()
	s.clock.Wait()
	s.mu.Lock()
	s.closed = true
	running := slices.Collect(maps.Values(s.brokers))
	s.mu.Unlock()
	for _, b := range running {
		b.Kill()
	}
}

// runClock advances the model by one simulated second at each tick. Replica moves advance by the real time since the
// previous tick instead, so that MoveTime stays accurate on a machine that is busy enough to drop ticks.
func (s *Simulator) runClock(ctx context.Context) {
	ticker := time.NewTicker(s.options.SimulatedSecond)
	defer ticker.Stop()
	previous := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			now := time.Now() // not the tick's timestamp, which can go backwards on a busy machine
			s.withLock(func() { s.model.Step(time.Second, now.Sub(previous)) })
			previous = now
		}
	}
}

func (s *Simulator) withLock(action func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	action()
}

func locked[T any](s *Simulator, call func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return call()
}
