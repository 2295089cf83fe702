// Package localserver runs Temporal's development server on a SQLite file, for `decant --local`.
package localserver

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"

	"github.com/decant/decant/internal/telemetry/tracing"
)

const (
	loopback     = "127.0.0.1"
	startTimeout = time.Minute
	stopTimeout  = 10 * time.Second
)

// DefaultDir returns the directory for the server's database and other files. Each Kubernetes cluster has its own
// directory, so that an upgrade is never resumed on another Kubernetes cluster.
func DefaultDir(apiServer string) (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot choose a directory for the local database; give --state-dir: %w", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "decant", fmt.Sprintf("%.6x", sha256.Sum256([]byte(apiServer)))), nil
}

// Addresses are where a running server listens.
type Addresses struct {
	Frontend string `json:"frontend"`
	UI       string `json:"ui"`
}

// Server is a connection to the development server that keeps its files in one directory.
type Server struct {
	Addresses
	Client client.Client
	// process is nil if another decant command started the server.
	process *os.Process
	exited  chan struct{}
	lock    *os.File
}

// OwnsProcess reports whether this decant command started the server. If so, Close stops the server.
func (s *Server) OwnsProcess() bool { return s.process != nil }

// Open starts the directory's server, or connects to it if another command has already started it.
func Open(ctx context.Context, dir string, logger *slog.Logger) (*Server, error) {
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	s := &Server{lock: lock, exited: make(chan struct{})}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		// Whoever gets the file lock starts the server. The lock is tried on every iteration, because another command's
		// server may have the lock and be about to exit.
		if !s.OwnsProcess() && syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			if err := s.start(dir); err != nil {
				s.Close()
				return nil, err
			}
		}
		if err = s.connect(ctx, dir, logger); err == nil {
			return s, nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-s.exited:
		case <-ctx.Done():
		}
		s.Close()
		return nil, fmt.Errorf("the local Temporal server did not come up; see %s: %w", filepath.Join(dir, "temporal.log"), err)
	}
}

func (s *Server) connect(ctx context.Context, dir string, logger *slog.Logger) error {
	recorded, err := os.ReadFile(filepath.Join(dir, "addresses.json"))
	if err == nil {
		err = json.Unmarshal(recorded, &s.Addresses)
	}
	if err != nil {
		return err
	}
	temporal, err := client.DialContext(ctx, client.Options{
		HostPort: s.Frontend, Logger: log.NewStructuredLogger(logger), Interceptors: tracing.ClientInterceptors(ctx),
	})
	if err == nil {
		s.Client = temporal
	}
	return err
}

// findTemporalProgram finds the temporal executable beside Decant's own, or else on PATH.
func findTemporalProgram() (string, error) {
	if self, err := os.Executable(); err == nil {
		if program, err := exec.LookPath(filepath.Join(filepath.Dir(self), "temporal")); err == nil {
			return program, nil
		}
	}
	if program, err := exec.LookPath("temporal"); err == nil {
		return program, nil
	}
	return "", errors.New("--local runs the `temporal` program, which is neither beside decant nor on PATH; " +
		"install Temporal's command line (conda-forge: temporalio-cli)")
}

func (s *Server) start(dir string) error {
	program, err := findTemporalProgram()
	if err != nil {
		return err
	}
	ports, err := reserveFreePorts(2)
	if err != nil {
		return err
	}
	addresses, err := json.Marshal(Addresses{Frontend: net.JoinHostPort(loopback, ports[0]), UI: "http://" + net.JoinHostPort(loopback, ports[1])})
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "addresses.json"), addresses, 0o600)
	}
	if err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(dir, "temporal.log"))
	if err != nil {
		return err
	}
	defer output.Close()

	command := exec.Command(program, "server", "start-dev", "--db-filename", filepath.Join(dir, "temporal.db"),
		"--ip", loopback, "--port", ports[0], "--ui-port", ports[1])
	command.Stdout, command.Stderr, command.SysProcAttr = output, output, childProcessAttributes()
	// The server inherits the file lock, so that no second server can open the database while this server runs.
	command.ExtraFiles = []*os.File{s.lock}
	started := make(chan error)
	go func() {
		// On Linux the server is killed when the thread that started it exits, so this goroutine keeps that thread
		// alive.
		runtime.LockOSThread()
		err := command.Start()
		started <- err
		if err == nil {
			_ = command.Wait()
			close(s.exited)
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", program, err)
	}
	s.process = command.Process
	return nil
}

// Close disconnects, and stops the server if Open started it.
func (s *Server) Close() {
	if s.Client != nil {
		s.Client.Close()
	}
	if s.OwnsProcess() {
		_ = s.process.Signal(os.Interrupt)
		select {
		case <-s.exited:
		case <-time.After(stopTimeout):
			_ = s.process.Kill()
			<-s.exited
		}
	}
	_ = s.lock.Close()
}

// reserveFreePorts returns free loopback ports for the server to bind.
func reserveFreePorts(count int) ([]string, error) {
	var ports []string
	for range count {
		listener, err := net.Listen("tcp", loopback+":0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		// Closing a connection from the listener's side leaves the port in TIME_WAIT, which reserves it. The server can
		// still bind the port by number, but the kernel will not pick the port when the server's internal services ask
		// for any free port.
		if caller, err := net.Dial("tcp", listener.Addr().String()); err == nil {
			defer caller.Close()
			if accepted, err := listener.Accept(); err == nil {
				_ = accepted.Close()
			}
		}
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
