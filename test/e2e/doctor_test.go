package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/doctor"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/redpanda"
)

// runDoctor runs `decant doctor`, and requires that exactly the named checks fail. It returns each check's result as
// one line, by the check's name and subject.
func (r *runner) runDoctor(failing ...string) map[string]string {
	r.t.Helper()
	var report doctor.Report
	require.NoError(r.t, json.Unmarshal([]byte(r.decant(min(1, len(failing)), "doctor", "-o", "json").stdout.String()), &report))
	lines, failed := map[string]string{}, []string{}
	for _, check := range report.Checks {
		name := check.Name
		if name == "cluster" || name == "provider" || name == "permissions" {
			name += " " + check.Subject
		}
		if lines[name] = string(check.Status) + ": " + check.Message + " → " + check.Fix; check.Status == doctor.Failed {
			failed = append(failed, name)
		}
	}
	require.ElementsMatch(r.t, failing, failed, lines)
	return lines
}

func TestDoctorFindsEachFaultAndPassesOnceItIsFixed(t *testing.T) {
	const cluster = "cluster streaming/broker"
	r := newRedpandaRunner(t, lab.Options{PlainNodes: 1, PlainMaxUnavailable: lab.NoPDB, Redpanda: redpanda.Options{RequireAuth: true}})
	assert.Contains(t, r.runDoctor("worker")["worker"], "Start `decant worker`")
	assert.Contains(t, r.decant(0, "doctor", "--local", "--state-dir", t.TempDir()).stdout.String(), "not checked  worker: with --local")
	r.startWorker()

	assert.Contains(t, r.withEnv("TEMPORAL_NAMESPACE=absent").runDoctor("namespace")["worker"], "not-checked")
	assert.Contains(t, r.runDoctor()["namespace"], "warning: the namespace retains ended workflows for 24 h")
	r.shell("temporal operator namespace update --namespace $TEMPORAL_NAMESPACE --retention 30d")
	for name, line := range r.runDoctor() {
		assert.True(t, strings.HasPrefix(line, "ok: "), "%s is %s", name, line)
	}

	// This user may read everything except Secrets, and may write nothing.
	r.shell(`kubectl create clusterrole reader --verb get,list,watch --resource nodes,pods,persistentvolumes,persistentvolumeclaims,storageclasses,statefulsets,poddisruptionbudgets,configmaps
		kubectl create clusterrolebinding reader --clusterrole reader --user reader`)
	reader := r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		assert.True(t, request.Method == http.MethodGet || strings.Contains(request.URL.Path, "/selfsubject"), "%s %s", request.Method, request.URL)
		request.Header.Set("Impersonate-User", "reader")
		apiServer.ServeHTTP(w, request)
	})
	awaitPermission := func(permission string) {
		r.eventually("the permission to "+permission, func(context.Context) bool {
			return r.shell("kubectl auth can-i --as reader "+permission+" || true") == "yes"
		})
	}
	awaitPermission("list pods")
	found := reader.runDoctor("permissions upgrades", cluster)
	assert.Contains(t, found["kubernetes"], "reached as reader")
	assert.Regexp(t, "get secrets in streaming.*patch nodes", found["permissions upgrades"])
	assert.Regexp(t, "secrets .* is forbidden.*brokerNamespaces", found[cluster])
	r.shell(`kubectl -n streaming create role secrets --verb get --resource secrets
		kubectl -n streaming create rolebinding secrets --role secrets --user reader`)
	awaitPermission("get secrets -n streaming")
	assert.NotContains(t, reader.runDoctor("permissions upgrades")["permissions upgrades"], "secrets")

	r.shell("kubectl -n streaming create secret generic stale --from-literal username=admin --from-literal password=sesame")
	found = r.withConfig(`
clusters:
  - {name: broker, namespace: streaming, system: redpanda, auth: {secret: stale}}
  - {name: misspelt, namespace: streaming, system: kafka}
providers:
  lab: {webhook: {url: "`+r.CloudURL+`", action: replace, tokenFile: "`+r.tempFile("sesame")+`"}}
`).runDoctor(cluster, "cluster streaming/misspelt", "provider lab")
	assert.Contains(t, found[cluster], "with the right password")
	assert.Contains(t, found["provider lab"], "401")
	assert.NotContains(t, found[cluster]+found["provider lab"], "sesame")

	fix := r.Redpanda.Intercept(func(pod string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if pod == "broker-2" {
			redpanda.WriteError(w, http.StatusBadGateway, "a proxy is in the way")
			return
		}
		next.ServeHTTP(w, request)
	})
	assert.Contains(t, r.runDoctor(cluster)[cluster], "broker-2: 502 a proxy is in the way")
	fix()

	assert.Empty(t, r.leftovers())
	assert.Empty(t, r.Redpanda.Writes())
	for _, call := range r.Cloud.Calls() {
		assert.Equal(t, "/state", call.Path)
	}

	r.start("--nodes", "plain-0")
	r.awaitHandover("plain-0")
	assert.Contains(t, r.runDoctor()["leftovers"], "ok: the upgrade is still running")
	require.NoError(t, r.temporal.TerminateWorkflow(t.Context(), id, "", "terminated by mistake"))
	assert.Contains(t, r.runDoctor("leftovers")["leftovers"], "decant cleanup "+id)
	r.decant(0, "cleanup", "--yes", id)
	r.runDoctor()
}
