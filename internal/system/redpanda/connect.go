package redpanda

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/system"
)

// These are the conventions of the official chart and of the operator.
const (
	adminPortName = "admin"
	adminPort     = 9644
	dataDirectory = "/var/lib/redpanda/data"
	usersFolder   = "/etc/secrets/users"
)

// configFiles are where the chart, the operator's Cluster resource and a plain manifest mount redpanda.yaml.
var configFiles = []string{"/tmp/base-config/redpanda.yaml", "/mnt/operator/redpanda.yaml", "/etc/redpanda/redpanda.yaml"}

// System is the system.System for Redpanda.
type System struct{}

// Name returns the name that the configuration uses.
func (System) Name() string { return "redpanda" }

// Connect takes the port, TLS and login from the settings. Whatever the settings omit is taken from rpk's configuration
// in a broker's pod.
func (System) Connect(ctx context.Context, config system.ConnectConfig) (system.Cluster, error) {
	broker, err := readBrokerPod(ctx, config)
	if err != nil {
		return nil, err
	}
	target := endpoint{port: broker.port, domain: broker.domain()}
	target.tls, err = config.ConfiguredTLS(ctx)
	if err == nil && target.tls == nil {
		target.tls, err = broker.discoverTLS(ctx)
	}
	if err != nil {
		return nil, err
	}
	target.login, err = config.ConfiguredLogin(ctx)
	if err == nil && target.login == nil {
		target.login, err = broker.discoverLogin(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &cluster{config: config, admin: newAdmin(config, target)}, nil
}

// Suggest returns config.Settings with the port filled in, and with TLS settings or a placeholder login if the broker
// needs them.
func (System) Suggest(ctx context.Context, config system.ConnectConfig, failure error) system.Settings {
	settings := config.Settings
	broker, _ := readBrokerPod(ctx, config) // a file that cannot be read leaves the defaults
	if broker.Pod == nil {
		return settings
	}
	settings.Port = broker.port
	if hasStatus(failure, http.StatusUnauthorized) || hasStatus(failure, http.StatusForbidden) {
		settings.Auth = cmp.Or(settings.Auth, &system.AuthSettings{Secret: system.PlaceholderLoginSecret})
	} else if discoveredTLS, _ := broker.discoverTLS(ctx); discoveredTLS == nil && settings.TLS == nil {
		settings.TLS = config.ProbeTLS(ctx, broker.Pod, broker.port)
	}
	return settings
}

// brokerPod is what Decant can learn about the Admin API from a broker's pod and from the files that the pod mounts.
type brokerPod struct {
	system.Container
	config fileConfig
	port   int
}

// fileConfig is the part of redpanda.yaml that concerns the Admin API.
type fileConfig struct {
	RPK struct {
		AdminAPI struct {
			Addresses []string  `json:"addresses"`
			TLS       *tlsFiles `json:"tls"`
		} `json:"admin_api"`
	} `json:"rpk"`
	Redpanda struct {
		Admin oneOrMany[struct {
			Name string `json:"name"`
			Port int    `json:"port"`
		}] `json:"admin"`
		AdminTLS oneOrMany[struct {
			tlsFiles
			Name              string `json:"name"`
			Enabled           bool   `json:"enabled"`
			RequireClientAuth bool   `json:"require_client_auth"`
		}] `json:"admin_api_tls"`
	} `json:"redpanda"`
}

// oneOrMany is a list of listeners. Redpanda also accepts a single listener in place of the list.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return yaml.Unmarshal(data, (*[]T)(list))
}

type tlsFiles struct {
	CAFile         string `json:"ca_file"`
	TruststoreFile string `json:"truststore_file"` // rpk's older name for ca_file
	CertFile       string `json:"cert_file"`
	KeyFile        string `json:"key_file"`
}

func readBrokerPod(ctx context.Context, config system.ConnectConfig) (brokerPod, error) {
	pods, err := config.BrokerPods(ctx)
	if err != nil {
		return brokerPod{}, err
	}
	broker := brokerPod{Container: config.Container(&pods[0], fingerprint.ServerContainer(&pods[0]))}
	err = broker.loadConfig(ctx)
	broker.port = cmp.Or(config.Settings.Port, broker.adminPort())
	return broker, err
}

func (b *brokerPod) loadConfig(ctx context.Context) error {
	for _, name := range configFiles {
		for _, container := range b.WithInitContainers() {
			switch content, err := container.File(ctx, name); {
			case errors.Is(err, system.ErrNotMounted): // try the next place
			case err != nil:
				return err
			case yaml.Unmarshal(content, &b.config) != nil:
				// The parser's message could quote a password from the file.
				return fmt.Errorf("%s of pod %s is not the YAML that Redpanda reads", name, b.Pod.Name)
			default:
				return nil
			}
		}
	}
	return nil
}

func (b brokerPod) adminPort() int {
	for _, port := range b.Ports {
		if port.Name == adminPortName {
			return int(port.ContainerPort)
		}
	}
	if listeners := b.config.Redpanda.Admin; len(listeners) > 0 {
		return cmp.Or(listeners[0].Port, adminPort)
	}
	return adminPort
}

var advertiseFlag = regexp.MustCompile(`--advertise-rpc-addr[= ](\S+)`)

// domain returns the part of the pod's DNS name that follows the pod's own name. It returns "" if neither rpk's
// configuration nor the broker's command line reveals that part.
func (b brokerPod) domain() string {
	addresses := b.config.RPK.AdminAPI.Addresses
	if flag := advertiseFlag.FindStringSubmatch(system.CommandLine(&b.Container.Container)); flag != nil {
		addresses = append(slices.Clip(addresses), flag[1])
	}
	if len(addresses) == 0 {
		return ""
	}
	host, _, _ := strings.Cut(addresses[0], ":")
	_, domain, _ := strings.Cut(strings.TrimSuffix(host, "."), ".")
	if !strings.Contains(domain, ".svc") || strings.Contains(domain, "$") {
		return ""
	}
	return domain
}

// clientTLSFiles returns the TLS files for a client of the Admin API, or nil if the API has no TLS. It prefers the
// files in rpk's configuration. The operator's Cluster resource does not configure rpk, so the client's files are then
// assumed to be where that operator mounts them, beside the listener's files.
func (b brokerPod) clientTLSFiles() *tlsFiles {
	if files := b.config.RPK.AdminAPI.TLS; files != nil {
		return files
	}
	var listenerName string
	for _, listener := range b.config.Redpanda.Admin {
		if listener.Port == b.port {
			listenerName = listener.Name
		}
	}
	for _, listener := range b.config.Redpanda.AdminTLS {
		if listener.Name != listenerName || !listener.Enabled {
			continue
		}
		files := &tlsFiles{CAFile: path.Join(path.Dir(listener.CertFile), "ca.crt")}
		if clientDir := path.Dir(listener.TruststoreFile); listener.RequireClientAuth {
			files.CertFile, files.KeyFile = path.Join(clientDir, "tls.crt"), path.Join(clientDir, "tls.key")
		}
		return files
	}
	return nil
}

func (b brokerPod) discoverTLS(ctx context.Context) (*tls.Config, error) {
	files := b.clientTLSFiles()
	if files == nil {
		return nil, nil
	}
	var pems [3][]byte
	for i, name := range []string{cmp.Or(files.CAFile, files.TruststoreFile), files.CertFile, files.KeyFile} {
		if name == "" {
			continue
		}
		var err error
		pems[i], err = b.File(ctx, name)
		if errors.Is(err, system.ErrNotMounted) {
			return nil, fmt.Errorf("%w; set tls for this cluster in the configuration", err)
		} else if err != nil {
			return nil, err
		}
	}
	return system.NewTLS(pems[0], pems[1], pems[2])
}

// discoverLogin returns the chart's bootstrap user, which exists when SASL is on. If there is no bootstrap user, as
// with older charts and the operator's Cluster resource, discoverLogin looks for another superuser.
func (b brokerPod) discoverLogin(ctx context.Context) (*system.Login, error) {
	if login, err := loginFromVariables(ctx, b.Container, "RPK_USER", "RPK_PASS"); login != nil || err != nil {
		return login, err
	}
	login, err := b.findOtherSuperuser(ctx)
	if apierrors.IsForbidden(err) {
		return nil, nil // the Admin API might need no login, and answers 401 if it does
	}
	return login, err
}

// findOtherSuperuser returns the user that the operator creates for rpk. Failing that, it returns the first user in the
// files that older charts mount in usersFolder. All the users in those files are superusers.
func (b brokerPod) findOtherSuperuser(ctx context.Context) (*system.Login, error) {
	for _, container := range b.WithInitContainers() {
		if login, err := loginFromVariables(ctx, container, "KAFKA_RPK_USERNAME", "KAFKA_RPK_PASSWORD"); login != nil || err != nil {
			return login, err
		}
	}
	files, err := b.Files(ctx, usersFolder)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		for line := range strings.Lines(string(files[name])) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 1 {
				return &system.Login{User: fields[0], Password: fields[1]}, nil
			}
		}
	}
	return nil, err
}

func loginFromVariables(ctx context.Context, container system.Container, userVariable, passwordVariable string) (*system.Login, error) {
	user, err := container.Variable(ctx, userVariable)
	if err != nil || user == "" {
		return nil, err
	}
	password, err := container.Variable(ctx, passwordVariable)
	return &system.Login{User: user, Password: password}, err
}
