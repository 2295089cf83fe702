package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/internal/gate/prometheus"
	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/notify"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/serve"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/internal/system/zookeeper"
	"github.com/decant/decant/upgrade"
)

// ConfigVariable is the environment variable that gives the path of the configuration file.
const ConfigVariable = "DECANT_CONFIG"

// Config is the worker's configuration. docs/reference/configuration.md describes each field.
type Config struct {
	Reach              kube.Reach                      `json:"reach"`
	Nameserver         string                          `json:"nameserver"`
	PollInterval       upgrade.Duration                `json:"pollInterval"`
	StallAfter         upgrade.Duration                `json:"stallAfter"`
	LateWriteLimit     upgrade.Duration                `json:"lateWriteLimit"`
	MinFreeDiskPercent int                             `json:"minFreeDiskPercent"`
	StorageClasses     map[string]inventory.VolumeKind `json:"storageClasses"`
	Finalizers         []string                        `json:"finalizers"`
	Clusters           []system.Settings               `json:"clusters"`
	Providers          map[string]ProviderConfig       `json:"providers"`
	Gates              map[string]GateConfig           `json:"gates"`
	Estimates          observed.Estimates              `json:"estimates"`
	Notifications      map[string]notify.Settings      `json:"notifications"`
	API                serve.Settings                  `json:"api"`
	Guard              GuardConfig                     `json:"guard"`
	// Triggered is the template for the request of each upgrade that an eviction or a lifecycle hook starts.
	Triggered upgrade.Request `json:"triggered"`
}

// GateConfig sets up one named gate.
type GateConfig struct {
	Prometheus *prometheus.Settings `json:"prometheus"`
}

// defaultConfig returns the configuration that applies if there is no file.
func defaultConfig() Config {
	return Config{
		Reach: kube.ReachAuto, PollInterval: upgrade.Duration(2 * time.Second),
		StallAfter: upgrade.Duration(5 * time.Minute), LateWriteLimit: upgrade.Duration(2 * time.Minute), MinFreeDiskPercent: 10,
		Estimates: observed.Estimates{CopyRate: 100 << 20, MachineTime: upgrade.Duration(5 * time.Minute)},
	}
}

// LoadConfig reads the file named in DECANT_CONFIG, if any. Its errors are upgrade.InputErrors.
func LoadConfig() (Config, error) {
	path := os.Getenv(ConfigVariable)
	if path == "" {
		return defaultConfig(), nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Config{}, upgrade.BadInput("cannot read the configuration named in %s: %v", ConfigVariable, err)
	}
	config, err := ParseConfig(data)
	if err != nil {
		return Config{}, upgrade.BadInput("bad configuration in %s: %v", path, err)
	}
	return config, nil
}

// ParseConfig reads and checks a configuration in YAML or JSON.
func ParseConfig(data []byte) (Config, error) {
	config := defaultConfig()
	if err := strictyaml.Unmarshal(data, &config); err != nil && !errors.Is(err, strictyaml.ErrEmpty) {
		return Config{}, err
	}
	return config, config.validate()
}

func (c Config) validate() error {
	switch {
	case !slices.Contains([]kube.Reach{kube.ReachAuto, kube.ReachDirect, kube.ReachPortForward}, c.Reach):
		return fmt.Errorf("reach: %q is not auto, direct or port-forward", c.Reach)
	case c.PollInterval <= 0 || c.StallAfter <= 0:
		return errors.New("pollInterval and stallAfter must be above zero")
	case c.MinFreeDiskPercent < 0 || c.MinFreeDiskPercent > 99:
		return errors.New("minFreeDiskPercent must be from 0 to 99")
	}
	if _, err := netip.ParseAddrPort(c.nameserverAddress()); err != nil && c.Nameserver != "" {
		return fmt.Errorf("nameserver: %q is not an IP address, with or without a port", c.Nameserver)
	}
	for _, class := range slices.Sorted(maps.Keys(c.StorageClasses)) {
		if kind := c.StorageClasses[class]; kind != inventory.VolumeLocal && kind != inventory.VolumeNetwork {
			return fmt.Errorf("storageClasses.%s: %q is neither local nor network", class, kind)
		}
	}
	if c.Estimates.CopyRate < 0 {
		return errors.New("estimates.copyRate must be a rate, such as 100MiB")
	}
	// Build each component only to validate its settings. That makes no network call, so the clients can be nil.
	_, catalogErr := c.catalog(nil)
	_, gatesErr := c.gates()
	_, receiversErr := c.receivers()
	_, providersErr := c.providers(nil, nil)
	return cmp.Or(catalogErr, gatesErr, c.Guard.validate(), c.validateTriggered(), receiversErr, providersErr)
}

// systems are the broker and quorum software that Decant supports. A pod belongs to the first system in this list that
// recognizes the pod.
var systems = []system.System{
	redpanda.System{},
	kafka.System{},
	zookeeper.System{},
}

func (c Config) catalog(kubernetes system.Kubernetes) (*system.Catalog, error) {
	return system.NewCatalog(kubernetes, systems, c.Clusters)
}

func (c Config) gates() (map[string]gate.Gate, error) {
	gates := map[string]gate.Gate{}
	for _, name := range slices.Sorted(maps.Keys(c.Gates)) {
		settings := c.Gates[name].Prometheus
		if settings == nil {
			return nil, fmt.Errorf("gates.%s: prometheus is required", name)
		}
		var err error
		if gates[name], err = prometheus.New(*settings); err != nil {
			return nil, fmt.Errorf("gates.%s.prometheus: %w", name, err)
		}
	}
	return gates, nil
}

func (c Config) receivers() (map[string]notify.Receiver, error) {
	receivers := map[string]notify.Receiver{}
	for _, name := range slices.Sorted(maps.Keys(c.Notifications)) {
		var err error
		if receivers[name], err = notify.New(c.Notifications[name]); err != nil {
			return nil, fmt.Errorf("notifications.%s: %w", name, err)
		}
	}
	return receivers, nil
}

// validateTriggered checks Config.Triggered at start-up, so that a mistake is found before a drain depends on those
// settings.
func (c Config) validateTriggered() error {
	r := c.Triggered
	if len(r.Nodes) > 0 || r.Selector != "" || r.Disk != "" || r.Provider != "" || r.Trigger != "" || r.PlanFingerprint != "" ||
		r.DiskSurvives || r.DryRun || r.Expect != nil || r.Canary != 0 {
		return errors.New("triggered: nodes, selector, disk, diskSurvives, provider, trigger, expect, canary, planFingerprint and dryRun " +
			"must be left out, because the drain or the lifecycle hook determines them")
	}
	for _, name := range r.Gates {
		if _, known := c.Gates[name]; !known {
			return fmt.Errorf("triggered.gates: %q is not defined under gates", name)
		}
	}
	if err := guard.DrainRequest(r, "node", upgrade.DiskMove).Validate(); err != nil {
		return errors.New("triggered: " + strings.TrimPrefix(err.Error(), "bad request: "))
	}
	return nil
}

func (c Config) nameserverAddress() string {
	const dnsPort = 53
	if ip, err := netip.ParseAddr(c.Nameserver); err == nil {
		return netip.AddrPortFrom(ip, dnsPort).String()
	}
	return c.Nameserver
}

// resolver returns the resolver with which Decant looks up the DNS records of surge brokers. It uses the configured
// nameserver if there is one, and otherwise the operating system's.
func (c Config) resolver() *net.Resolver {
	if c.Nameserver == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, c.nameserverAddress())
	}}
}
