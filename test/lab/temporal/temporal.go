// Package temporal runs Temporal's development server.
package temporal

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/tools"
)

// host is not in the lab's own subnet, because the server's parts look for each other here whatever they are bound to.
const host = "127.0.0.1"

// Server is a running Temporal with its web UI.
type Server struct {
	*process.Process
	Address string
	UI      string
}

// Start returns once the default namespace can be used.
func Start(ctx context.Context, programs tools.Dir, logs string) (*Server, error) {
	frontendPort, err := reservePort()
	if err != nil {
		return nil, err
	}
	uiPort, err := reservePort()
	if err != nil {
		return nil, err
	}
	p, err := process.Start(process.Command{
		Path: programs.Program("temporal"),
		Args: []string{
			"server", "start-dev", "--disable-config-file", "--log-level=error",
			"--ip=" + host, "--port=" + frontendPort, "--ui-port=" + uiPort,
		},
		Env: []string{"GOGC=200", "HOME=" + logs, "TEMPORAL_VERSION_CHECK_DISABLED=1"},
		Log: filepath.Join(logs, "temporal.log"),
	})
	if err != nil {
		return nil, err
	}
	server := &Server{Process: p, Address: net.JoinHostPort(host, frontendPort), UI: "http://" + net.JoinHostPort(host, uiPort)}
	if err := p.Await(ctx, server.listWorkflows); err != nil {
		p.Kill()
		return nil, err
	}
	return server, nil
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
func (s *Server) listWorkflows(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.UI+"/api/v1/namespaces/default/workflows", nil)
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
