// Package temporal runs Temporal's development server.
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

// host is not in the lab's own subnet, because the server's parts look for each other here whatever they are bound to.
const host = "127.0.0.1"

// DefaultNamespace exists on every server.
const DefaultNamespace = client.DefaultNamespace

// Config says where a server lives.
type Config struct {
	Tools    tools.Dir
	Logs     string
	Database string // the file for its state, which is otherwise kept in memory
}

// Server is a running Temporal with its web UI.
type Server struct {
	Address string
	UI      string

	process    *process.Process
	namespaces atomic.Int64
}

// Start returns once the default namespace can be used.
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
		// These workers run schedules and batch operations, and would poll in each namespace for ever.
		"--dynamic-config-value=worker.perNamespaceWorkerCount=0",
	}
	if config.Database != "" {
		args = append(args, "--db-filename="+config.Database)
	}
	p, err := process.Start(process.Command{
		Path: config.Tools.Program("temporal"),
		Args: args,
		Env:  []string{"GOGC=200", "HOME=" + config.Logs, "TEMPORAL_VERSION_CHECK_DISABLED=1"},
		Log:  filepath.Join(config.Logs, "temporal.log"),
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

// Restart kills the server, and returns once another serves at the same addresses. Only a Database survives.
func (s *Server) Restart(ctx context.Context) error {
	next, err := s.process.Restart()
	if err != nil {
		return err
	}
	s.process = next
	return s.await(ctx, DefaultNamespace)
}

// AddNamespace returns the name of a new, empty namespace, once it can be used.
func (s *Server) AddNamespace(ctx context.Context) (string, error) {
	namespaces, err := client.NewNamespaceClient(client.Options{HostPort: s.Address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	if err != nil {
		return "", err
	}
	defer namespaces.Close()
	name := fmt.Sprint("lab-", s.namespaces.Add(1))
	request := &workflowservice.RegisterNamespaceRequest{Namespace: name, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour)}
	if err := namespaces.Register(ctx, request); err != nil {
		return "", fmt.Errorf("add namespace %s to Temporal: %w", name, err)
	}
	return name, s.await(ctx, name)
}

func (s *Server) await(ctx context.Context, namespace string) error {
	return s.process.Await(ctx, func(ctx context.Context) error { return s.listWorkflows(ctx, namespace) })
}

// reservePort leaves a free port in TIME_WAIT, where it can be bound by name but is handed to nobody else.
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

// listWorkflows passes through the UI, the frontend and the namespace registry.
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
		return fmt.Errorf("listing workflows gives %s", response.Status)
	}
	return nil
}
