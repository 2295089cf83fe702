package kafka

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// StartPod is the kubelet.Runtime of broker and controller pods.
func (c *Cluster) StartPod(_ context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	name, data := sandbox.Pod.Name, sandbox.Volumes[DataVolume]
	set, suffix, _ := strings.Cut(name, "-")
	ordinal, err := strconv.Atoi(suffix)
	if err != nil || data == "" {
		return nil, fmt.Errorf("pod %s needs an ordinal and a volume named %s", name, DataVolume)
	}
	if set == ControllerSet {
		server, err := c.startController(name, FirstControllerID+ordinal, PodDNSName(name), data)
		return container{server, func(ctx context.Context) error { return knock(ctx, sandbox.IP, ControllerPort) }}, err
	}
	id := c.options.FirstBrokerID + ordinal
	server, err := c.startBroker(id, sandbox)
	return container{server, func(ctx context.Context) error {
		if err := knock(ctx, sandbox.IP, ClientPort); err != nil {
			return err
		}
		return c.throttleNewcomer(ctx, int32(id))
	}}, err
}

type container struct {
	*process.Process
	probe func(context.Context) error
}

func (c container) Ready(ctx context.Context) bool { return c.probe(ctx) == nil }

func (c *Cluster) startController(name string, id int, host, data string) (*process.Process, error) {
	if err := c.format(id, data); err != nil {
		return nil, err
	}
	return c.jvm.startServer(name, c.controllerSettings(id, host, data))
}

func (c *Cluster) startBroker(id int, sandbox kubelet.Sandbox) (*process.Process, error) {
	host, data := PodDNSName(sandbox.Pod.Name), sandbox.Volumes[DataVolume]
	settings := c.brokerSettings(id, host, sandbox.Zone, data)
	if c.options.SecureListeners {
		secure, err := c.secureSettings(host)
		if err != nil {
			return nil, err
		}
		settings = settings.with(secure)
	}
	if err := c.jvm.addHost(host, sandbox.IP); err != nil {
		return nil, err
	}
	if err := c.format(id, data); err != nil {
		return nil, err
	}
	return c.jvm.startServer(sandbox.Pod.Name, settings)
}

// format does what `kafka-storage format --ignore-formatted` does, without the cost of a JVM.
func (c *Cluster) format(id int, data string) error {
	meta := filepath.Join(data, "meta.properties")
	if exists(meta) {
		return nil
	}
	if err := os.MkdirAll(data, 0o700); err != nil {
		return err
	}
	if err := copyFile(filepath.Join(c.jvm.warmFiles, bootstrapFile), filepath.Join(data, bootstrapFile)); err != nil {
		return err
	}
	return properties{"version": 1, "cluster.id": c.id, "node.id": id, "directory.id": newUUID()}.write(meta)
}
