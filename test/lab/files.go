package lab

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
)

const decantConfigFormat = `pollInterval: 300ms
stallAfter: 60s
lateWriteLimit: 0s      # no write is late on loopback
minFreeDiskPercent: 1   # every volume shares the host's file system
nameserver: %[3]s
providers:
  lab:        {webhook: {url: %[1]s, action: replace, tokenFile: %[2]q}}
  lab-reboot: {webhook: {url: %[1]s, action: reboot, tokenFile: %[2]q}}
`

// Env returns the environment variables, as NAME=value, that point programs at this lab.
func (l *Lab) Env() []string {
	return append(l.envVars(), "PATH="+l.tools.Bin()+string(os.PathListSeparator)+os.Getenv("PATH"))
}

func (l *Lab) envVars() []string {
	settings := []string{
		"KUBECONFIG=" + l.Kubeconfig,
		"TEMPORAL_ADDRESS=" + l.TemporalAddress,
		"TEMPORAL_NAMESPACE=" + l.TemporalNamespace,
		"TEMPORAL_UI=" + l.TemporalUI,
		"DECANT_CONFIG=" + l.ConfigFile,
	}
	if l.Traces != nil {
		settings = append(settings, otlpEndpointEnv+"="+l.Traces.URL)
	}
	return settings
}

// Tool returns the path of a program on the lab's PATH, such as kubectl.
func (l *Lab) Tool(name string) string { return l.tools.Program(name) }

// SoakTool returns the path of a program that `make soak-tools` builds from one of the separate modules in the test
// folder.
func (l *Lab) SoakTool(name string) string { return filepath.Join(string(l.tools), "bin", name) }

// LogDir returns the folder that has a log file for each process. The fakes that run inside the lab's own process share
// the file lab.log.
func (l *Lab) LogDir() string { return l.statePath("logs") }

// RequestLog returns the path of the API server's audit log, which lists the requests made by ServiceAccounts.
func (l *Lab) RequestLog() string { return l.controlPlane.RequestLog() }

// statePath returns a path inside the subfolder lab-state. A lab erases that subfolder when it starts, and nothing else
// in Dir.
func (l *Lab) statePath(name string) string { return filepath.Join(l.Dir, "lab-state", name) }

func (l *Lab) prepareDir() (err error) {
	dir := l.options.Dir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "decant-lab-"); err != nil {
			return err
		}
		l.onDown(func() { _ = os.RemoveAll(dir) })
	}
	if l.Dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	l.Kubeconfig, l.ConfigFile = filepath.Join(l.Dir, "kubeconfig"), filepath.Join(l.Dir, "decant.yaml")
	if err := os.RemoveAll(l.statePath("")); err != nil {
		return err
	}
	if err := os.MkdirAll(l.LogDir(), 0o700); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(l.LogDir(), "lab.log"))
	if err != nil {
		return err
	}
	l.onDown(func() { _ = log.Close() })
	l.log = slog.New(slog.NewTextHandler(log, nil))
	return nil
}

func (l *Lab) writeDecantConfig(cloudToken string) error {
	tokenFile := l.statePath("cloud-token")
	if err := os.WriteFile(tokenFile, []byte(cloudToken), 0o600); err != nil {
		return err
	}
	config := fmt.Appendf(nil, decantConfigFormat, l.CloudURL, tokenFile, l.Outside.Nameserver)
	if l.options.Strimzi {
		config = append(config, strimziConfig...)
	}
	return os.WriteFile(l.ConfigFile, config, 0o600)
}

// writeEnv writes the shell script that a user sources to work with the lab.
func (l *Lab) writeEnv() error {
	var script []byte
	for _, setting := range l.envVars() {
		name, value, _ := strings.Cut(setting, "=")
		script = fmt.Appendf(script, "export %s=%s\n", name, shellQuote(value))
	}
	script = fmt.Appendf(script, "export PATH=%s:\"$PATH\"\n", shellQuote(l.tools.Bin()))
	return os.WriteFile(filepath.Join(l.Dir, "env"), script, 0o600)
}

func shellQuote(value string) string { return "'" + strings.ReplaceAll(value, "'", `'\''`) + "'" }
