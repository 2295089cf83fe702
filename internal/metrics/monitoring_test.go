package metrics

import (
	"encoding/json"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab/prometheus"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/upgrade"
)

const (
	alertsFile    = "../../deploy/helm/decant/monitoring/alerts.yaml"
	dashboardFile = "../../deploy/helm/decant/monitoring/dashboard.json"
)

func TestPromtoolAcceptsTheRulesAndTheMetrics(t *testing.T) {
	programs, err := tools.Find()
	require.NoError(t, err)
	for _, arguments := range [][]string{{"check", "metrics"}, {"check", "rules", alertsFile}, {"test", "rules", "testdata/alerts_test.yaml"}} {
		promtool := exec.CommandContext(t.Context(), programs.Program("promtool"), arguments...)
		promtool.Stdin = get(metricsWithEverySeries(t), "/metrics").Body
		output, err := promtool.CombinedOutput()
		assert.NoError(t, err, "promtool %s:\n%s", arguments, output)
	}
}

// query is a PromQL expression, and the template that shows the labels of its result.
type query struct{ expression, template string }

func ruleQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readFiles(t, alertsFile)), &file))
	for _, rule := range file.Groups[0].Rules {
		assert.NotEmpty(t, rule.Annotations.Summary, rule.Alert)
		assert.NotEmpty(t, rule.Annotations.Description, rule.Alert)
		assert.Contains(t, readFiles(t, "testdata/alerts_test.yaml"), `alertname="`+rule.Alert+`"`, "no test sees it fire")
		queries = append(queries, query{rule.Expr, rule.Annotations.Summary})
	}
	require.NotEmpty(t, queries)
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Templating struct{ List []struct{ Name, Type string } }
		Panels     []struct {
			Title      string
			Datasource struct{ UID string }
			Targets    []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(readFiles(t, dashboardFile)), &dashboard))
	variable := dashboard.Templating.List[0]
	require.Equal(t, "datasource", variable.Type)
	asGrafanaWould := strings.NewReplacer("$__range", "1h", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		assert.Equal(t, "${"+variable.Name+"}", panel.Datasource.UID, panel.Title)
		assert.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			queries = append(queries, query{asGrafanaWould.Replace(target.Expr), target.LegendFormat})
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

// A real Prometheus scrapes a worker that exports every series. Each selector must find series with the labels that its
// query uses, and each panel must have data. test/e2e checks the API server's own series.
func TestEveryAlertAndPanelQueryFindsItsSeries(t *testing.T) {
	programs, err := tools.Find()
	require.NoError(t, err)
	m := metricsWithEverySeries(t)
	worker := httptest.NewServer(m.Handler())
	defer worker.Close()
	server, err := prometheus.StartScraping(t.Context(), programs, t.TempDir(), prometheus.ScrapeConfig{
		Jobs: []prometheus.Job{prometheus.NewJob("decant", worker.Listener.Addr().String())}, Rules: readFiles(t, alertsFile),
	})
	require.NoError(t, err)
	defer server.Stop()
	// The query is retried, since a rate needs two scrapes, and on a busy machine a scrape may time out.
	requireSome := func(expression string) (samples []prometheus.Sample) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			timeStep(m, upgrade.StepMove, time.Hour)
			samples, err = server.Query(t.Context(), expression)
			require.NoError(c, err)
			require.NotEmpty(c, samples)
		}, time.Minute, 100*time.Millisecond, expression)
		return samples
	}

	panels := dashboardQueries(t)
	for _, q := range slices.Concat(ruleQueries(t), panels) {
		grouped := captures(`by \((\w+)\)`, q.expression)
		for _, selector := range captures(`\b(decant_\w+(?:\{.*?\})?)`, q.expression) {
			labels := requireSome(selector)[0].Labels
			for _, label := range slices.Concat(grouped, captures(`(\w+)[=!]`, selector)) {
				assert.Contains(t, labels, label, q.expression)
			}
		}
		assert.Subset(t, grouped, captures(`\{\{ ?(?:\$labels\.)?(\w+)`, q.template), q.template)
		_, err := server.Query(t.Context(), q.expression)
		assert.NoError(t, err, q.expression)
		for _, name := range captures(`\b([a-z]+_\w+)(?:[^\w(="]|$)`, q.expression) {
			assert.Regexp(t, "^(decant|apiserver_admission_webhook)_", name, q.expression)
		}
	}
	for _, q := range panels {
		requireSome(q.expression)
	}
}
