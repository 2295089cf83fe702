package lab

import (
	"context"
	"errors"
	"os"

	"github.com/decant/decant/test/lab/controlplane"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/test/lab/tools"
)

// Shared has servers that the labs of one program share to save start-up time. Each lab gets a new namespace on the
// shared Temporal. It also gets exclusive use of an API server, which an earlier lab may have used.
type Shared struct {
	dir           string
	temporal      *temporal.Server
	controlPlanes *controlplane.Pool
}

// StartShared starts the servers for Options.Shared. They run until Close; ctx applies only to the start.
func StartShared(ctx context.Context) (*Shared, error) {
	programs, err := tools.Find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "decant-labs-")
	if err != nil {
		return nil, err
	}
	server, err := temporal.Start(ctx, temporal.Config{Tools: programs, Logs: dir})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &Shared{dir: dir, temporal: server, controlPlanes: controlplane.NewPool(programs, dir)}, nil
}

// Close stops the servers. Call it after every lab is down.
func (s *Shared) Close() {
	s.temporal.Kill()
	s.controlPlanes.Close()
	_ = os.RemoveAll(s.dir)
}
