// Package deploy checks the Dockerfile and docker-compose.yml, as far as that can be done with no Docker engine.
package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/cli"
	"github.com/decant/decant/internal/httpapi"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/worker"
)

type service struct {
	Image, Restart string
	Command        []string
	Environment    map[string]string
	NetworkMode    string `json:"network_mode"`
	Healthcheck    struct{ Test []string }
	Ports          []struct {
		HostIP string `json:"host_ip"`
		Target int
	}
	Volumes []mount
}

type mount struct {
	Type, Source, Target string
	ReadOnly             bool `json:"read_only"`
}

// composeConfig validates and resolves docker-compose.yml with Docker Compose, using only the given variables.
func composeConfig(t *testing.T, variables ...string) (map[string]service, error) {
	dir, err := tools.Find()
	require.NoError(t, err)
	read(t, "docker-compose.yml") // reading the file makes Go's test cache depend on it
	command := exec.Command(dir.Program("docker-compose"), "--env-file", os.DevNull, "--file", "docker-compose.yml", "config", "--format", "json")
	var stderr strings.Builder
	command.Dir, command.Env, command.Stderr = root, append(variables, "HOME="+t.TempDir()), &stderr
	output, err := command.Output()
	if err != nil || stderr.Len() > 0 {
		return nil, fmt.Errorf("docker-compose config: %s", &stderr)
	}
	var project struct{ Services map[string]service }
	require.NoError(t, json.Unmarshal(output, &project))
	return project.Services, nil
}

// services resolves docker-compose.yml with an empty kubeconfig.
func services(t *testing.T) map[string]service {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, nil, 0o600))
	services, err := composeConfig(t, "DECANT_KUBECONFIG="+kubeconfig)
	require.NoError(t, err)
	require.Contains(t, services, "worker")
	return services
}

// hostPathOf returns the host file that is mounted at the path in one of the container's variables.
func (s service) hostPathOf(t *testing.T, variable string) string {
	i := slices.IndexFunc(s.Volumes, func(m mount) bool { return m.Target == s.Environment[variable] })
	require.GreaterOrEqual(t, i, 0, "nothing is mounted where %s points", variable)
	return s.Volumes[i].Source
}

func TestComposePinsItsImagesAndStaysOnLoopback(t *testing.T) {
	for name, s := range services(t) {
		if name != "worker" {
			assert.Regexp(t, pinnedImage, s.Image, name)
		}
		assert.Empty(t, s.NetworkMode, name)
		for _, port := range s.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, "port %d of %s", port.Target, name)
		}
		for _, m := range s.Volumes {
			assert.True(t, m.Type == "volume" && m.Source != "" || m.ReadOnly, "%s of %s is neither a named volume nor read-only", m.Target, name)
		}
		assert.Equal(t, s.Restart != "", len(s.Healthcheck.Test) > 0, "%s must have a health check if and only if it is restarted", name)
	}
}

func TestComposeGivesTheWorkerNoClusterAndNoTokenByDefault(t *testing.T) {
	_, err := composeConfig(t, "KUBECONFIG="+filepath.Join(t.TempDir(), "kubeconfig"))
	require.ErrorContains(t, err, "DECANT_KUBECONFIG")
	require.NotContains(t, services(t)["worker"].Environment, httpapi.TokenFileVariable)
}

func TestTheWorkerAcceptsComposesFlagsAndConfiguration(t *testing.T) {
	container := services(t)["worker"]
	for _, variable := range []string{"KUBECONFIG", worker.ConfigVariable} {
		t.Setenv(variable, container.hostPathOf(t, variable))
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("TEMPORAL_ADDRESS", "127.0.0.1:0")
	t.Setenv("TEMPORAL_CONFIG_FILE", os.DevNull)
	config, err := worker.LoadConfig()
	require.NoError(t, err)
	require.True(t, config.API.Plaintext, "without a certificate the API would refuse the container's address")

	arguments := slices.Clone(container.Command)
	for _, port := range container.Ports {
		i := slices.Index(arguments, fmt.Sprint(":", port.Target))
		require.GreaterOrEqual(t, i, 0, "nothing listens on the published port %d", port.Target)
		arguments[i] = "127.0.0.1:0"
	}
	// Both the command and the health check must accept their flags and configuration, and fail only when they try to
	// connect.
	require.ErrorContains(t, run(t, arguments), "found no kubeconfig")
	require.Equal(t, []string{"CMD", entryPoint(t)}, container.Healthcheck.Test[:2])
	require.ErrorContains(t, run(t, container.Healthcheck.Test[2:]), "TEMPORAL_ADDRESS")
}

// run runs a decant command with a cancelled context, so that the command does not wait for anything.
func run(t *testing.T, arguments []string) error {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	command := cli.Command()
	command.SetArgs(arguments)
	return command.ExecuteContext(ctx)
}
