package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// wildcardHost matches the host of a listener that binds to all interfaces.
var wildcardHost = regexp.MustCompile(`://(0\.0\.0\.0)?:`)

// Installation tells the lab's own clients how to connect to a Kafka that a chart or an operator has installed. It does
// not configure any pod: each pod starts from its own spec, through Launch.
type Installation struct {
	Service       string // the bootstrap Service
	Port          int    // the port of the client listener
	Login         sasl.Mechanism
	OutsideSeeds  []string // empty if the brokers advertise no outside addresses
	FirstBrokerID int
	Voters        []Voter
	OnZooKeeper   bool
}

// Server is the configuration that an image's entry point passes to Kafka.
type Server struct {
	// Properties is the text of server.properties, with the container's paths.
	Properties string
	// Format contains the arguments for `kafka-storage format`. If it is nil, an empty disk is formatted for a static
	// quorum.
	Format []string
}

// Launch runs Kafka in a container of an Installation, and first formats the disk if it is empty. Of the server's
// properties, it changes only the paths and the bind addresses. It adds the lab's tuning for the settings that the
// properties leave unset.
func (c *Cluster) Launch(ctx context.Context, bundle *image.Bundle, server Server) (kubelet.Container, error) {
	settings := ParseProperties(server.Properties)
	id, err := strconv.Atoi(cmp.Or(settings["node.id"], settings["broker.id"]))
	if err != nil {
		return bundle.FailedContainer(fmt.Errorf("server.properties has no valid node.id or broker.id: %w", err)), nil
	}
	file, dirs, err := c.writeServerProperties(bundle, server.Properties, settings)
	if err != nil {
		return nil, err
	}
	if err := bundle.WriteHosts(c.host.DNSRecords()); err != nil {
		return nil, err
	}
	java := func(args ...string) process.Command {
		// The container's hosts file overrides the one that jvm.command passes, because the JVM uses the last value of
		// a flag.
		command := c.jvm.command("", slices.Concat([]string{c.jvm.archiveFlag(), bundle.HostsFlag()}, args)...)
		command.LogFile = bundle.LogFile
		return bundle.InMountNamespace(command)
	}
	if server.Format == nil {
		err = c.formatIfEmpty(id, dirs...)
	} else if !exists(filepath.Join(dirs[0], "meta.properties")) {
		err = process.Run(ctx, java(slices.Concat([]string{"kafka.tools.StorageTool", "format", "--config", file}, server.Format)...))
	}
	if err != nil {
		return bundle.FailedContainer(fmt.Errorf("format the disk: %w", err)), nil
	}
	running, err := bundle.StartServer(java("kafka.Kafka", file), c.host.DNSRecords)
	if err != nil {
		return nil, err
	}
	if roles := settings["process.roles"]; roles == "" || strings.Contains(roles, "broker") {
		c.brokerAddresses.Store(bundle.Pod.Name, net.JoinHostPort(bundle.IP, strconv.Itoa(c.options.Installation.Port)))
		go c.throttleWhenServing(wait.ContextForChannel(running.Done()), bundle.IP, int32(id))
	}
	return running, nil
}

// BrokerAddress returns the address at which the broker in a pod of an Installation serves clients.
func (c *Cluster) BrokerAddress(pod string) (address string, isBroker bool) {
	if address, isBroker := c.brokerAddresses.Load(pod); isBroker {
		return address.(string), true
	}
	return "", false
}

// writeServerProperties writes the file that Kafka starts with, and returns the host paths of that file and of the data
// directories. The last line for a setting wins, so the lab's tuning goes before the pod's own text, and the lab's
// paths and addresses go after it.
func (c *Cluster) writeServerProperties(bundle *image.Bundle, text string, settings map[string]string) (file string, dirs []string, err error) {
	var visiblePaths []string
	for containerDir := range strings.SplitSeq(cmp.Or(settings["log.dirs"], settings["log.dir"], "/tmp/kafka-logs"), ",") {
		dir, path, err := bundle.ExposeDir(containerDir)
		if err != nil {
			return "", nil, err
		}
		dirs, visiblePaths = append(dirs, dir), append(visiblePaths, path)
	}
	tuning := sizeTuning.with(c.brokerTuning()).with(kraftTuning)
	if c.onZooKeeper() {
		tuning = sizeTuning.with(c.brokerTuning()).with(zooKeeperTuning)
	}
	// Bind wildcard listeners to the pod's host name, which is also what they would advertise by default.
	listeners := wildcardHost.ReplaceAllString(cmp.Or(settings["listeners"], "PLAINTEXT://:9092"), "://"+bundle.Hostname()+":")
	overrides := properties{"log.dirs": strings.Join(visiblePaths, ","), "listeners": listeners}
	file = bundle.HostPath("kafka.properties")
	return file, dirs, os.WriteFile(file, slices.Concat(tuning.text(), []byte(text+"\n"), overrides.text()), 0o600)
}

// throttleWhenServing sets a new broker's replication throttle as soon as its port is open. A pod that StartPod starts
// is throttled by its readiness probe instead, but an Installation's pods define their own probes.
func (c *Cluster) throttleWhenServing(ctx context.Context, ip string, id int32) {
	_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) { // fails only when the pod ends
		return checkPortOpen(ctx, ip, c.options.Installation.Port) == nil && c.throttleNewBroker(ctx, id) == nil, nil
	})
}
