// Package temporal runs Temporal's development server, and a TLS proxy that makes it look like a secured server.
package temporal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/tools"
)

// host is where the server listens. It is not one of the loopback addresses that are reserved for a lab, because the
// server's internal services connect to each other at 127.0.0.1 regardless of the address that they listen on.
const host = "127.0.0.1"

// DefaultNamespace exists on every server.
const DefaultNamespace = client.DefaultNamespace

// Config says where a server finds its program and keeps its files.
type Config struct {
	Tools    tools.Dir
	Logs     string
	Database string // the file for the server's state; if empty, the state is kept in memory
}

// Server is a running Temporal with its web UI.
type Server struct {
	Address string
	UI      string

	process        *process.Process
	namespaceCount atomic.Int64
}

// Start starts a server, and returns once the default namespace can be used.
func Start(ctx context.Context, config Config) (*Server, error) {
	frontendPort, err := reservePort()
	if err != nil {
		return nil, err
	}
	uiPort, err := reservePort()
	if err != nil {
		return nil, err
	}
	args := []string{
		"server", "start-dev", "--disable-config-file", "--log-level=error",
		"--ip=" + host, "--port=" + frontendPort, "--ui-port=" + uiPort,
		// Disable the system workers for schedules and batch operations, which would poll in every namespace forever.
		"--dynamic-config-value=worker.perNamespaceWorkerCount=0",
	}
	if config.Database != "" {
		args = append(args, "--db-filename="+config.Database)
	}
	p, err := process.Start(process.Command{
		Path:    config.Tools.Program("temporal"),
		Args:    args,
		Env:     []string{"GOGC=200", "HOME=" + config.Logs, "TEMPORAL_VERSION_CHECK_DISABLED=1"},
		LogFile: filepath.Join(config.Logs, "temporal.log"),
	})
	if err != nil {
		return nil, err
	}
	s := &Server{Address: net.JoinHostPort(host, frontendPort), UI: "http://" + net.JoinHostPort(host, uiPort), process: p}
	if err := s.await(ctx, DefaultNamespace); err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// Kill ends the server at once.
func (s *Server) Kill() { s.process.Kill() }

// Restart kills the server, and returns once a new one serves at the same addresses. The server's state survives only
// if Config.Database is set.
func (s *Server) Restart(ctx context.Context) error {
	next, err := s.process.Restart()
	if err != nil {
		return err
	}
	s.process = next
	return s.await(ctx, DefaultNamespace)
}

// AddNamespace creates an empty namespace, and returns its name once it can be used.
func (s *Server) AddNamespace(ctx context.Context) (string, error) {
	namespaces, err := client.NewNamespaceClient(client.Options{HostPort: s.Address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	if err != nil {
		return "", err
	}
	defer namespaces.Close()
	name := fmt.Sprint("lab-", s.namespaceCount.Add(1))
	request := &workflowservice.RegisterNamespaceRequest{Namespace: name, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour)}
	if err := namespaces.Register(ctx, request); err != nil {
		return "", fmt.Errorf("add namespace %s to Temporal: %w", name, err)
	}
	return name, s.await(ctx, name)
}

func (s *Server) await(ctx context.Context, namespace string) error {
	return s.process.Await(ctx, func(ctx context.Context) error { return s.listWorkflows(ctx, namespace) })
}

// reservePort finds a free port, and leaves it in TIME_WAIT by opening and closing a connection. The server can still
// bind that port by number, but the kernel does not give it to a process that asks for any free port.
func reservePort() (string, error) {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	caller, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return "", err
	}
	defer caller.Close()
	accepted, err := listener.Accept()
	if err != nil {
		return "", err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, errors.Join(err, accepted.Close())
}

// listWorkflows is the readiness check. One request exercises the UI, the frontend and the namespace registry.
func (s *Server) listWorkflows(ctx context.Context, namespace string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.UI+"/api/v1/namespaces/"+namespace+"/workflows", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("listing workflows returned %s", response.Status)
	}
	return nil
}
