package zookeeper

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
)

// Server is the configuration that an image's entry point passes to ZooKeeper. Its paths are those in the container.
type Server struct {
	ID              string
	DataDir, LogDir string
	Settings        []string // the other lines of its configuration
}

// Launch runs a member in a container that a chart has defined. Of the server's configuration, it changes only the
// paths and the bind addresses, and it adds the lab's tuning.
func (e *Ensemble) Launch(bundle *image.Bundle, server Server) (kubelet.Container, error) {
	data, dataErr := bundle.CreateDir(server.DataDir)
	log, logErr := bundle.CreateDir(server.LogDir)
	if err := errors.Join(dataErr, logErr); err != nil {
		return nil, err
	}
	settings := strings.ReplaceAll(strings.Join(server.Settings, "\n"), "=0.0.0.0:", "="+bundle.IP+":")
	config := fmt.Appendf([]byte(tuning), "%s\ndataDir=%s\ndataLogDir=%s\nclientPortAddress=%s\n", settings, data, log, bundle.IP)
	file := bundle.HostPath("zookeeper.properties")
	if err := errors.Join(os.WriteFile(filepath.Join(data, "myid"), []byte(server.ID), 0o600), os.WriteFile(file, config, 0o600)); err != nil {
		return nil, err
	}
	return bundle.StartServer(e.command(bundle.HostsFlag(), file, bundle.LogFile), e.host.DNSRecords)
}
