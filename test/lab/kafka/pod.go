package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
)

// StartPod implements kubelet.Runtime for broker and controller pods.
func (c *Cluster) StartPod(ctx context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	name, data := sandbox.Pod.Name, dataDirs(sandbox)
	set, ordinal, ok := statefulset.ParsePodName(name)
	if !ok || len(data) == 0 {
		return nil, fmt.Errorf("pod %s needs an ordinal and a volume named %s", name, DataVolume)
	}
	if set == ControllerSet || set == strimzi.ControllerSet {
		id := ordinal // Strimzi names a pod by its id
		if set == ControllerSet {
			id += FirstControllerID
		}
		if err := c.addHost(name, PodDNSName(name), sandbox.IP); err != nil {
			return nil, err
		}
		server, err := c.startController(ctx, name, id, PodDNSName(name), data[0])
		return container{server, func(ctx context.Context) error { return checkPortOpen(ctx, sandbox.IP, ControllerPort) }}, err
	}
	id := c.options.FirstBrokerID + ordinal
	if set == SecondBrokerSet {
		id += secondSetOffset
	}
	if other, ok := c.idOverrides.Load(name); ok {
		id = other.(int)
	}
	server, err := c.startBroker(id, sandbox)
	return container{server, func(ctx context.Context) error {
		if err := checkPortOpen(ctx, sandbox.IP, ClientPort); err != nil {
			return err
		}
		return c.throttleNewBroker(ctx, int32(id))
	}}, err
}

func dataDirs(sandbox kubelet.Sandbox) (dirs []string) {
	for _, volume := range statefulset.DataVolumes(sandbox.Pod) {
		dirs = append(dirs, sandbox.Volumes[volume.Name])
	}
	return dirs
}

type container struct {
	*process.Process
	probe func(context.Context) error
}

func (c container) Ready(ctx context.Context) bool { return c.probe(ctx) == nil }

func (c *Cluster) startController(ctx context.Context, name string, id int, host, data string) (_ *process.Process, err error) {
	settings := c.controllerSettings(id, host, data)
	if c.options.DynamicQuorum {
		err = c.formatForDynamicQuorum(ctx, name, id, data, settings)
	} else {
		err = c.formatIfEmpty(id, data)
	}
	if err != nil {
		return nil, err
	}
	return c.startServer(name, settings)
}

func (c *Cluster) startBroker(id int, sandbox kubelet.Sandbox) (*process.Process, error) {
	host, data := PodDNSName(sandbox.Pod.Name), dataDirs(sandbox)
	settings := c.brokerSettings(id, host, sandbox.Zone, strings.Join(data, ","))
	if c.options.SecureListeners {
		secure, err := c.secureSettings(host)
		if err != nil {
			return nil, err
		}
		settings = settings.with(secure)
	}
	if c.options.OutsideServices {
		settings = settings.with(outsideSettings(sandbox.Pod.Name))
	}
	if c.options.Combined && c.isVoter(id) {
		settings["process.roles"] = "broker,controller"
		settings["listeners"] = fmt.Sprint(settings["listeners"], ",", listenerEntry("CONTROLLER", host, ControllerPort))
	}
	if err := c.addHost(sandbox.Pod.Name, host, sandbox.IP); err != nil {
		return nil, err
	}
	if err := c.formatIfEmpty(id, data...); err != nil {
		return nil, err
	}
	return c.startServer(sandbox.Pod.Name, settings)
}

// addHost makes a server's host name resolve in every JVM, and gives the server a card if the cluster has links.
func (c *Cluster) addHost(name, hostName, ip string) error {
	if err := c.jvm.addHost(hostName, ip); err != nil || c.cards == nil {
		return err
	}
	return c.cards.add(name, hostName, ip)
}

// startServer starts a broker or a controller for which addHost has been called.
func (c *Cluster) startServer(name string, settings properties) (*process.Process, error) {
	if c.cards == nil {
		return c.jvm.startServer(name, settings)
	}
	// The JVM uses the last value of a flag, so this hosts file replaces the shared one.
	server, err := c.jvm.startServer(name, settings, "-Djdk.net.hosts.file="+c.cards.hostsFile(name))
	if err == nil {
		c.cards.serve(name, fmt.Sprint(settings["listeners"]), server.Done())
	}
	return server, err
}

// OverrideBrokerID gives a broker pod another id from its next start, as changing a chart's id offset would. Kafka
// starts with the new id only on an empty disk, and the old id stays registered as a ghost broker.
func (c *Cluster) OverrideBrokerID(pod string, id int) { c.idOverrides.Store(pod, id) }
