package image

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/kubelet"
)

// BinDir is the first directory on the PATH of a container that runs a fake image.
const BinDir = "/usr/local/bin"

// Fake is what the lab runs for the containers of one image.
type Fake struct {
	// Files are the image's scripts, by path.
	Files map[string]string
	// Init starts an init container. If Init is nil, the container's command runs in a shell.
	Init func(context.Context, *Bundle) (kubelet.Container, error)
	// Main starts the pod's server, such as a broker or a ZooKeeper member. It is nil for an image that contains no
	// server.
	Main func(context.Context, *Bundle) (kubelet.Container, error)
}

// Fakes maps image names, without registry, tag and digest, to their fakes.
type Fakes map[string]Fake

// ServerIndex returns the index of the container that runs the pod's server, which is the first container whose fake
// image has a Main. It returns -1 if there is none.
func (f Fakes) ServerIndex(pod *corev1.Pod) int {
	return slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return f[shortName(c.Image)].Main != nil })
}

// Runtime starts containers from fake images. It reads a container's ConfigMaps and Secrets again at each start.
type Runtime struct {
	Fakes
	Client    kubernetes.Interface // the kubelet's client
	APIServer *rest.Config
	ToolsDir  string // the directory that scripts find in $LAB_TOOLS
}

// StartInit implements kubelet.InitRuntime. A container whose image has no fake succeeds at once.
func (r Runtime) StartInit(ctx context.Context, sandbox kubelet.Sandbox, spec corev1.Container) (kubelet.Container, error) {
	fake, known := r.Fakes[shortName(spec.Image)]
	if !known {
		return kubelet.Completed, nil
	}
	bundle, err := r.prepare(ctx, sandbox, spec)
	switch {
	case err != nil:
		return nil, err
	case fake.Init != nil:
		return fake.Init(ctx, bundle)
	}
	return bundle.startShell()
}

// Start implements kubelet.Runtime for a pod that has a server (see ServerIndex). The pod's other containers run
// nothing, but their volumes and variables must resolve.
func (r Runtime) Start(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	var bundles []*Bundle
	for _, spec := range sandbox.Pod.Spec.Containers {
		bundle, err := r.prepare(ctx, sandbox, spec)
		if err != nil {
			return nil, err
		}
		bundles = append(bundles, bundle)
	}
	server := bundles[r.ServerIndex(sandbox.Pod)]
	return r.Fakes[shortName(server.Spec.Image)].Main(ctx, server)
}
