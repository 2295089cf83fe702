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

// checkup runs `decant doctor`, requires that just the named checks fail, and returns each as a line under its name and subject.
func (r *rig) checkup(failing ...string) map[string]string {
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

func TestDoctorFindsEachFaultAndSeesItMended(t *testing.T) {
	const cluster = "cluster streaming/broker"
	r := newRedpandaRig(t, lab.Options{PlainNodes: 1, PlainMaxUnavailable: lab.NoPDB, Redpanda: redpanda.Options{RequireAuth: true}})
	assert.Contains(t, r.checkup("worker")["worker"], "Start `decant worker`")
	assert.Contains(t, r.decant(0, "doctor", "--local", "--state-dir", t.TempDir()).stdout.String(), "not checked  worker: with --local")
	r.worker()

	assert.Contains(t, r.with("TEMPORAL_NAMESPACE=absent").checkup("namespace")["worker"], "not-checked")
	assert.Contains(t, r.checkup()["namespace"], "warning: the namespace retains ended workflows for 24 h")
	r.shell("temporal operator namespace update --namespace $TEMPORAL_NAMESPACE --retention 30d")
	for name, line := range r.checkup() {
		assert.True(t, strings.HasPrefix(line, "ok: "), "%s is %s", name, line)
	}

	// This user may read all but Secrets, and write nothing.
	r.shell(`kubectl create clusterrole reader --verb get,list,watch --resource nodes,pods,persistentvolumes,persistentvolumeclaims,storageclasses,statefulsets,poddisruptionbudgets,configmaps
		kubectl create clusterrolebinding reader --clusterrole reader --user reader`)
	reader := r.throughProxy(func(w http.ResponseWriter, request *http.Request, apiServer http.Handler) {
		assert.True(t, request.Method == http.MethodGet || strings.Contains(request.URL.Path, "/selfsubject"), "%s %s", request.Method, request.URL)
		request.Header.Set("Impersonate-User", "reader")
		apiServer.ServeHTTP(w, request)
	})
	awaitRight := func(right string) {
		r.eventually("the right to "+right, func(context.Context) bool {
			return r.shell("kubectl auth can-i --as reader "+right+" || true") == "yes"
		})
	}
	awaitRight("list pods")
	found := reader.checkup("permissions upgrades", cluster)
	assert.Contains(t, found["kubernetes"], "reached as reader")
	assert.Regexp(t, "get secrets in streaming.*patch nodes", found["permissions upgrades"])
	assert.Regexp(t, "secrets .* is forbidden.*brokerNamespaces", found[cluster])
	r.shell(`kubectl -n streaming create role secrets --verb get --resource secrets
		kubectl -n streaming create rolebinding secrets --role secrets --user reader`)
	awaitRight("get secrets -n streaming")
	assert.NotContains(t, reader.checkup("permissions upgrades")["permissions upgrades"], "secrets")

	r.shell("kubectl -n streaming create secret generic stale --from-literal username=admin --from-literal password=sesame")
	found = r.configured(`
clusters:
  - {name: broker, namespace: streaming, system: redpanda, auth: {secret: stale}}
  - {name: misspelt, namespace: streaming, system: kafka}
providers:
  lab: {webhook: {url: "`+r.CloudURL+`", action: replace, tokenFile: "`+r.file("sesame")+`"}}
`).checkup(cluster, "cluster streaming/misspelt", "provider lab")
	assert.Contains(t, found[cluster], "with the right password")
	assert.Contains(t, found["provider lab"], "401")
	assert.NotContains(t, found[cluster]+found["provider lab"], "sesame")

	mend := r.Redpanda.Intercept(func(pod string, w http.ResponseWriter, request *http.Request, next http.Handler) {
		if pod == "broker-2" {
			redpanda.WriteError(w, http.StatusBadGateway, "a proxy is in the way")
			return
		}
		next.ServeHTTP(w, request)
	})
	assert.Contains(t, r.checkup(cluster)[cluster], "broker-2: 502 a proxy is in the way")
	mend()

	assert.Empty(t, r.leftovers())
	assert.Empty(t, r.Redpanda.Writes())
	for _, call := range r.Cloud.Calls() {
		assert.Equal(t, "/state", call.Path)
	}

	r.start("--nodes", "plain-0")
	r.awaitOffer("plain-0")
	assert.Contains(t, r.checkup()["leftovers"], "ok: the upgrade is still running")
	require.NoError(t, r.temporal.TerminateWorkflow(t.Context(), id, "", "a slip of the hand"))
	assert.Contains(t, r.checkup("leftovers")["leftovers"], "decant cleanup "+id)
	r.decant(0, "cleanup", "--yes", id)
	r.checkup()
}
