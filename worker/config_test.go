package worker

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider/webhook"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

func TestAConfigurationChangesOnlyWhatItNames(t *testing.T) {
	config, err := ParseConfig([]byte("# nothing yet\n"))
	require.NoError(t, err)
	require.Equal(t, defaultConfig(), config)

	config, err = ParseConfig([]byte(`
reach: direct
stallAfter: 1h
minFreeDiskPercent: 0
storageClasses: {nvme: local}
clusters:
- {name: events, namespace: streaming, system: kafka, selector: app=kafka, port: 9093, tls: {caSecret: ca}, auth: {secret: admin}}
providers:
  fleet:
    webhook: {url: "http://127.0.0.1:1/decant", action: reboot}
`))
	require.NoError(t, err)
	want := defaultConfig()
	want.Reach, want.StallAfter, want.MinFreeDiskPercent = kube.ReachDirect, upgrade.Duration(time.Hour), 0
	want.StorageClasses = map[string]inventory.VolumeKind{"nvme": inventory.VolumeLocal}
	want.Clusters = []system.Settings{{
		Name: "events", Namespace: "streaming", System: "kafka", Selector: "app=kafka", Port: 9093,
		TLS: &system.TLSSettings{CASecret: "ca"}, Auth: &system.AuthSettings{Secret: "admin"},
	}}
	want.Providers = map[string]ProviderConfig{"fleet": {Webhook: &webhook.Settings{URL: "http://127.0.0.1:1/decant", Action: model.MachineReboot}}}
	require.Equal(t, want, config)
}

func TestAJobAGateAndEstimatesAreConfigured(t *testing.T) {
	config, err := ParseConfig([]byte(`
providers:
  patch:
    job: {namespace: ops, template: {containers: [{name: patch, image: patcher}]}}
gates:
  paging:
    prometheus: {url: "http://127.0.0.1:1", match: 'severity="critical"'}
estimates: {machineTime: 20m}
`))
	require.NoError(t, err)
	require.Equal(t, observed.Estimates{CopyRate: defaultConfig().Estimates.CopyRate, MachineTime: upgrade.Duration(20 * time.Minute)}, config.Estimates)
	require.Contains(t, config.providerNeeds()["patch"], kube.Permission{Verb: "create", Group: "batch", Resource: "jobs", Namespace: "ops"})
	gates, err := config.gates()
	require.NoError(t, err)
	require.NotNil(t, gates["paging"])
}

func TestABadConfigurationNamesItsCause(t *testing.T) {
	const cluster = "name: a, namespace: b, system: kafka"
	for name, c := range map[string]struct{ text, want string }{
		"misspelt field":              {"provider: {}", `did you mean "providers"?`},
		"unknown value of reach":      {"reach: proxy", `reach: "proxy"`},
		"bare number":                 {"stallAfter: 300", "stallAfter: 300 has no unit"},
		"polling without a pause":     {"pollInterval: 0s", "above zero"},
		"no disk may be used":         {"minFreeDiskPercent: 100", "minFreeDiskPercent"},
		"unknown kind of volume":      {"storageClasses: {nvme: Local}", "storageClasses.nvme"},
		"cluster without a name":      {"clusters: [{system: kafka}]", "clusters[0]: name and namespace are required"},
		"unknown system":              {"clusters: [{name: a, namespace: b, system: pulsar}]", `"pulsar" is not one of`},
		"cluster given twice":         {"clusters: [{" + cluster + "}, {" + cluster + "}]", "configured twice"},
		"valueless tls":               {"clusters: [{" + cluster + ", tls: }]", "clusters[0].tls has no value"},
		"password in the file":        {"clusters: [{" + cluster + ", auth: {password: x}}]", `unknown field "clusters[0].auth.password"`},
		"provider named external":     {"providers: {external: {}}", "built in"},
		"triggered with a provider":   {"triggered: {provider: fleet}", "triggered: nodes, selector"},
		"triggered with a bad value":  {"triggered: {surge: some}", `triggered: surge: "some"`},
		"triggered with no such gate": {"triggered: {gates: [prod]}", `triggered.gates: "prod"`},
		"provider of no kind":         {"providers: {fleet: {}}", "providers.fleet: exactly one of webhook, job, aws, gke, aks, clusterAPI and karpenter is required"},
		"provider of both kinds":      {"providers: {fleet: {webhook: {}, job: {}}}", "exactly one of"},
		"job without a template":      {"providers: {patch: {job: {}}}", "providers.patch.job: "},
		"malformed matcher":           {"gates: {paging: {prometheus: {url: 'http://127.0.0.1:1', match: critical}}}", "gates.paging.prometheus: match"},
		"negative estimate":           {"estimates: {machineTime: -5m}", "machineTime"},
		"gate of no kind":             {"gates: {paging: {}}", "gates.paging: prometheus is required"},
		"gate without a URL":          {"gates: {paging: {prometheus: {}}}", "gates.paging.prometheus: url"},
		"estimate without a unit":     {"estimates: {copyRate: 100}", "with a unit"},
		"URL without a scheme":        {"providers: {fleet: {webhook: {url: fleet/decant, action: reboot}}}", "providers.fleet.webhook: url"},
		"webhook without an action":   {"providers: {fleet: {webhook: {url: 'http://127.0.0.1:1'}}}", "action must be replace or reboot"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ParseConfig([]byte(c.text))
			require.ErrorContains(t, err, c.want)
		})
	}
}

func TestLoadConfigFallsBackToTheDefaultsOnlyWhenNoFileIsNamed(t *testing.T) {
	t.Setenv(ConfigVariable, "")
	config, err := LoadConfig()
	require.NoError(t, err)
	require.Equal(t, defaultConfig(), config)

	path := filepath.Join(t.TempDir(), "decant.yaml")
	t.Setenv(ConfigVariable, path)
	_, err = LoadConfig()
	require.ErrorAs(t, err, new(*upgrade.InputError))
	require.ErrorContains(t, err, ConfigVariable)

	require.NoError(t, os.WriteFile(path, []byte("reach: proxy"), 0o600))
	_, err = LoadConfig()
	require.ErrorAs(t, err, new(*upgrade.InputError))
	require.ErrorContains(t, err, path)

	require.NoError(t, os.WriteFile(path, []byte("reach: direct"), 0o600))
	config, err = LoadConfig()
	require.NoError(t, err)
	require.Equal(t, kube.ReachDirect, config.Reach)
}
