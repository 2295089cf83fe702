// Package prometheus runs a real Prometheus for tests. A test can switch alerts on and off, or have Prometheus scrape
// targets and evaluate rules.
package prometheus

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/tools"
)

const evaluationInterval = 100 * time.Millisecond

// Server is a Prometheus on loopback. Each alert that a test switches on or off is implemented as a rule with a
// constant expression.
type Server struct {
	URL string

	command process.Command
	dir     string

	mu      sync.Mutex
	process *process.Process
	alerts  map[string]alert
}

// Start starts a Prometheus, and returns once it evaluates rules. It always has one rule, Quiet, which never fires.
func Start(ctx context.Context, programs tools.Dir, dir string) (*Server, error) {
	return StartScraping(ctx, programs, dir, ScrapeConfig{})
}

// StartScraping is like Start, with additional scrape jobs and rules.
func StartScraping(ctx context.Context, programs tools.Dir, dir string, scrape ScrapeConfig) (*Server, error) {
	dir, err := filepath.Abs(filepath.Join(dir, "prometheus"))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	config, err := scrape.writeConfig(dir)
	if err != nil {
		return nil, err
	}
	address, err := reserveAddress()
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL:    "http://" + address,
		dir:    dir,
		alerts: map[string]alert{"Quiet": {state: inactive}},
		command: process.Command{
			Path: programs.Program("prometheus"),
			Args: []string{
				"--config.file=" + config, "--storage.tsdb.path=" + filepath.Join(dir, "data"),
				"--web.listen-address=" + address, "--web.enable-lifecycle", "--log.level=warn",
			},
			LogFile: filepath.Join(dir, "prometheus.log"),
		},
	}
	if err := s.Restart(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Stop kills the server. It may be called twice.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Kill()
}

// Restart kills the server if it is running, and starts it again with the same port, data and alerts.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.Kill()
	}
	if err := s.writeRules(); err != nil {
		return err
	}
	p, err := process.Start(s.command)
	if err != nil {
		return err
	}
	s.process = p
	err = s.awaitAlerts(ctx, time.Time{})
	if err == nil {
		// Wait for later evaluations too, because Decant's gate distrusts the first evaluations after Prometheus
		// starts.
		err = s.awaitAlerts(ctx, time.Now().Add(2*evaluationInterval))
	}
	if err != nil {
		p.Kill()
	}
	return err
}

// reserveAddress finds a free port, and leaves it in TIME_WAIT by opening and closing a connection. Prometheus can
// still bind that port by number, but the kernel does not give it to a process that asks for any free port.
func reserveAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	address := listener.Addr().String()
	caller, err := net.Dial("tcp", address)
	if err != nil {
		return "", err
	}
	accepted, err := listener.Accept()
	if err == nil {
		err = accepted.Close()
	}
	return address, errors.Join(err, caller.Close())
}
