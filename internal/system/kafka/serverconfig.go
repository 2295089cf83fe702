package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
)

// serverConfig is the part of a broker's configuration that Decant can read from the pod's spec, ConfigMaps and
// Secrets. It lacks what a script adds when the broker starts.
type serverConfig struct {
	// containers has the broker's container, followed by the init containers.
	containers []system.Container
	// settings are read lazily, because some come from Secrets that Decant may not need.
	settings map[string]func(context.Context) (string, error)
	// readErr is the first error from reading a file or an envFrom source.
	readErr error
}

// propertiesFiles are the file names that charts and operators use for a broker's configuration. A later file overrides
// an earlier file.
var propertiesFiles = []string{"kafka.properties", "broker.properties", "broker-config", "server.properties", "server-secret.properties"}

var (
	startCommand = regexp.MustCompile(`kafka-server-start\S*\s+(\S+)`)
	// commandLineSetting matches a variable that a command line sets, or a setting that it passes with --override.
	commandLineSetting = regexp.MustCompile(`(?:\b(KAFKA_[A-Z0-9_]+)|--override\s+"?([a-z0-9._-]+))=("(?:[^"\\]|\\.)*"|'[^']*'|\S+)`)
	// shellVariable matches a reference to a variable in a command line or a template.
	shellVariable = regexp.MustCompile(`\$(\{\w+\}|\(\w+\)|[A-Z_]+\b)`)
)

// readServerConfig reads a broker's settings from its properties files, then its environment, and then its command
// line. A later source overrides an earlier source, as it does in the brokers' images.
func readServerConfig(ctx context.Context, config system.ConnectConfig, pod *corev1.Pod) *serverConfig {
	server := config.Container(pod, fingerprint.ServerContainer(pod))
	c := &serverConfig{containers: server.WithInitContainers(), settings: map[string]func(context.Context) (string, error){}}
	command := system.CommandLine(&server.Container)
	expanded := func(value string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) { return server.Expand(ctx, value, shellVariable) }
	}
	for _, text := range c.readPropertiesFiles(ctx, command) {
		for key, value := range system.ParseProperties(text) {
			c.settings[normalizeKey(key)] = expanded(value)
		}
	}
	names, err := server.VariableNames(ctx)
	c.readErr = cmp.Or(c.readErr, err)
	for _, name := range names {
		if key, ok := keyOfVariable(name); ok {
			c.settings[normalizeKey(key)] = func(ctx context.Context) (string, error) { return server.Variable(ctx, name) }
		}
	}
	for _, match := range commandLineSetting.FindAllStringSubmatch(command, -1) {
		key, _ := keyOfVariable(match[1])
		value := strings.ReplaceAll(strings.Trim(match[3], `"';`), `\"`, `"`)
		// A value that only the shell can compute does not replace a known value.
		key = normalizeKey(cmp.Or(key, match[2]))
		if c.settings[key] == nil || !strings.HasPrefix(value, "$") {
			c.settings[key] = expanded(value)
		}
	}
	return c
}

// normalizeKey lowercases a key, and replaces its underscores with dots. This lets a key from a file match a key from
// an environment variable, in which a dot and the underscore in a listener's name, such as SASL_SSL, look the same.
func normalizeKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "_", ".") }

// readPropertiesFiles returns the contents of the broker's properties files. It searches every mounted ConfigMap. It
// searches a Secret only if the mount's name contains "config" or its path ends in ".properties".
func (c *serverConfig) readPropertiesFiles(ctx context.Context, command string) (texts []string) {
	names := propertiesFiles
	if match := startCommand.FindStringSubmatch(command); match != nil {
		names = append(slices.Clone(names), path.Base(match[1]))
	}
	files := map[string][]byte{}
	for _, container := range c.containers {
		for _, mount := range container.VolumeMounts {
			looksLikeConfig := strings.Contains(mount.Name, "config") || strings.HasSuffix(mount.MountPath, ".properties")
			if strings.HasPrefix(mount.MountPath, "/var/run/secrets/") || !looksLikeConfig && !container.IsConfigMapMount(mount) {
				continue
			}
			mounted, err := container.Files(ctx, mount.MountPath)
			c.readErr = cmp.Or(c.readErr, err)
			maps.Copy(files, mounted)
		}
	}
	for _, name := range names {
		for file, content := range sortedByKey(files) {
			if path.Base(file) == name {
				texts = append(texts, system.TrimText(string(content)))
			}
		}
	}
	return texts
}

// configProviderReference matches a reference to one of Kafka's config providers, such as ${file:PATH:KEY}.
var configProviderReference = regexp.MustCompile(`\$\{(file|dir|directory|env):(?:([^:}]*):)?([^}]*)\}`)

// get returns the value of the first key that is set, or "". It resolves references to Kafka's config providers. If it
// cannot resolve a reference, it leaves the reference in the value, and also returns an error.
func (c *serverConfig) get(ctx context.Context, keys ...string) (string, error) {
	at := slices.IndexFunc(keys, c.has)
	if at < 0 {
		return "", nil
	}
	value, err := c.settings[keys[at]](ctx)
	value = configProviderReference.ReplaceAllStringFunc(value, func(reference string) string {
		parts := configProviderReference.FindStringSubmatch(reference)
		resolved, readErr := c.resolveConfigProvider(ctx, parts[1], parts[2], parts[3])
		if readErr == nil && resolved == "" {
			readErr = fmt.Errorf("%s in %s has no value", reference, keys[at])
		}
		err = cmp.Or(err, readErr)
		if readErr != nil {
			return reference
		}
		return resolved
	})
	return strings.TrimSpace(value), err
}

func (c *serverConfig) has(key string) bool { return c.settings[key] != nil }

// getOptional is like get, but ignores errors. It is for settings that Decant can work without.
func (c *serverConfig) getOptional(ctx context.Context, keys ...string) string {
	value, _ := c.get(ctx, keys...)
	return value
}

func (c *serverConfig) resolveConfigProvider(ctx context.Context, provider, location, key string) (string, error) {
	switch provider {
	case "env":
		return c.containers[0].Variable(ctx, key)
	case "file":
		text, err := c.readText(ctx, location)
		return system.ParseProperties(text)[key], err
	}
	return c.readText(ctx, path.Join(location, key))
}

// readFile reads a file from the first container that mounts a Secret or a ConfigMap at that path.
func (c *serverConfig) readFile(ctx context.Context, name string) ([]byte, error) {
	at := slices.IndexFunc(c.containers, func(container system.Container) bool { return container.IsMounted(name) })
	return c.containers[max(0, at)].File(ctx, name)
}

func (c *serverConfig) readText(ctx context.Context, name string) (string, error) {
	content, err := c.readFile(ctx, name)
	return system.TrimText(string(content)), err
}

// bitnamiVariable reads one of Bitnami's variables from any of the containers. A variable with the suffix _FILE names a
// file that has the value.
func (c *serverConfig) bitnamiVariable(ctx context.Context, name string) (string, error) {
	for _, container := range c.containers {
		if file, _ := container.Variable(ctx, name+"_FILE"); file != "" { // cannot fail, as a path does not come from a Secret
			return c.readText(ctx, file)
		}
		if value, err := container.Variable(ctx, name); err != nil || value != "" {
			return system.TrimText(value), err
		}
	}
	return "", nil
}
