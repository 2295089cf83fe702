// Package temporal runs Temporal's development server.
package temporal

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"

	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/tools"
)

// Not the usual ports, which a developer's own Temporal may hold on every address.
const frontendPort, uiPort = "17233", "18233"

// Server is a running Temporal with its web UI.
type Server struct {
	*process.Process
	Address string
	UI      string
}

// Start returns once the default namespace can be used.
func Start(ctx context.Context, programs tools.Dir, host, logs string) (*Server, error) {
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
