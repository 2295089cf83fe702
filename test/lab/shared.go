package lab

import (
	"context"
	"errors"
	"os"

	"github.com/decant/decant/test/lab/controlplane"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/test/lab/tools"
)

// Shared holds the servers that the labs of one program need not each start. A lab gets a
// new namespace on its Temporal, and to itself an API server that an earlier lab may have used.
type Shared struct {
	dir           string
	temporal      *temporal.Server
	controlPlanes *controlplane.Pool
}

// StartShared starts servers for Options.Shared. They run until Close; ctx bounds only the start.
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

// Close stops the servers, once every lab is down.
func (s *Shared) Close() {
	s.temporal.Kill()
	s.controlPlanes.Close()
	_ = os.RemoveAll(s.dir)
}
