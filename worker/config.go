package worker

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/provider/webhook"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/internal/quorum/kafka"
	"github.com/decant/decant/internal/quorum/redpanda"
	"github.com/decant/decant/internal/strictyaml"
	"github.com/decant/decant/upgrade"
)

// ConfigVariable names the environment variable that holds the configuration file's path.
const ConfigVariable = "DECANT_CONFIG"

// Config is the worker's configuration. docs/configuration.md describes each field.
type Config struct {
	Reach              kube.Reach                 `json:"reach"`
	PollInterval       upgrade.Duration           `json:"pollInterval"`
	StallAfter         upgrade.Duration           `json:"stallAfter"`
	MinFreeDiskPercent int                        `json:"minFreeDiskPercent"`
	StorageClasses     map[string]plan.VolumeKind `json:"storageClasses"`
	Clusters           []quorum.Settings          `json:"clusters"`
	Providers          map[string]ProviderConfig  `json:"providers"`
}

// ProviderConfig sets up one named provider.
type ProviderConfig struct {
	Webhook *webhook.Settings `json:"webhook"`
}

// DefaultConfig is the configuration where there is no file.
func DefaultConfig() Config {
	return Config{
		Reach: kube.ReachAuto, PollInterval: upgrade.Duration(2 * time.Second),
		StallAfter: upgrade.Duration(5 * time.Minute), MinFreeDiskPercent: 10,
	}
}

// LoadConfig reads the file named in DECANT_CONFIG, if any. Its errors are upgrade.InputErrors.
func LoadConfig() (Config, error) {
	path := os.Getenv(ConfigVariable)
	if path == "" {
		return DefaultConfig(), nil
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
	config := DefaultConfig()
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
	for _, class := range slices.Sorted(maps.Keys(c.StorageClasses)) {
		if kind := c.StorageClasses[class]; kind != plan.VolumeLocal && kind != plan.VolumeNetwork {
			return fmt.Errorf("storageClasses.%s: %q is neither local nor network", class, kind)
		}
	}
	if _, err := c.catalog(nil); err != nil {
		return err
	}
	_, err := c.providers()
	return err
}

func (c Config) catalog(kubernetes quorum.Kubernetes) (*quorum.Catalog, error) {
	return quorum.NewCatalog(kubernetes, []quorum.System{redpanda.System{}, kafka.System{}}, c.Clusters)
}

func (c Config) providers() (map[string]provider.Provider, error) {
	providers := map[string]provider.Provider{}
	for _, name := range slices.Sorted(maps.Keys(c.Providers)) {
		settings := c.Providers[name].Webhook
		if name == upgrade.ProviderExternal {
			return nil, fmt.Errorf("providers.%s: this name is built in", name)
		}
		if settings == nil {
			return nil, fmt.Errorf("providers.%s: webhook is required", name)
		}
		hook, err := webhook.New(*settings)
		if err != nil {
			return nil, fmt.Errorf("providers.%s.webhook: %w", name, err)
		}
		providers[name] = hook
	}
	return providers, nil
}
