package controlplane

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/tools"
)

// Pool keeps control planes for reuse by later labs, because deleting every object in a control plane is much faster
// than starting another.
type Pool struct {
	tools tools.Dir
	dir   string

	mu   sync.Mutex
	idle []pooledControlPlane
}

type pooledControlPlane struct {
	*ControlPlane
	network *loopback.Network
}

// NewPool returns a pool whose control planes keep their files and logs under dir.
func NewPool(programs tools.Dir, dir string) *Pool { return &Pool{tools: programs, dir: dir} }

// Acquire returns a control plane in the same state as one from Start, and writes its kubeconfig to the given path.
// When the caller has finished with the control plane, it must call release, and not Stop.
func (p *Pool) Acquire(ctx context.Context, kubeconfig string) (_ *ControlPlane, release func(), err error) {
	plane, err := p.reuseOrStart(ctx)
	if err != nil {
		return nil, nil, err
	}
	content, err := os.ReadFile(plane.config.Kubeconfig)
	if err == nil {
		err = os.WriteFile(kubeconfig, content, 0o600)
	}
	if err != nil {
		plane.discard()
		return nil, nil, err
	}
	return plane.ControlPlane, func() {
		plane.stopComponents()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, plane)
	}, nil
}

// Close stops the control planes that have been released.
func (p *Pool) Close() {
	for plane, found := p.popIdle(); found; plane, found = p.popIdle() {
		plane.discard()
	}
}

func (p *Pool) reuseOrStart(ctx context.Context) (plane pooledControlPlane, err error) {
	if plane, found := p.popIdle(); found {
		if plane.reset(ctx) == nil {
			return plane, nil
		}
		plane.discard() // it cannot be reset, so start a new one
	}
	dir, err := os.MkdirTemp(p.dir, "kubernetes-")
	if err != nil {
		return pooledControlPlane{}, err
	}
	if plane.network, err = loopback.Reserve(); err != nil {
		return pooledControlPlane{}, err
	}
	config := Config{Tools: p.tools, Host: plane.network.Host(), Dir: dir, Logs: dir, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	if plane.ControlPlane, err = Start(ctx, config); err != nil {
		plane.network.Release()
	}
	return plane, err
}

func (p *Pool) popIdle() (plane pooledControlPlane, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return pooledControlPlane{}, false
	}
	plane, p.idle = p.idle[0], p.idle[1:]
	return plane, true
}

func (p pooledControlPlane) discard() {
	p.Stop()
	p.network.Release()
	_ = os.RemoveAll(p.config.Dir) // best effort: the pool's whole folder is removed later
}
