package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/upgrade"
)

const (
	staticToken  = "a-token-for-the-lab"
	staticName   = "line 1 (static token)"
	operatorName = "system:serviceaccount:default:operator"
)

// The test uses the chart's roles, and the pipeline script exactly as the manual prints it.
func TestTheHTTPAPI(t *testing.T) {
	r := newAPIRunner(t)
	r.requireThePipelineToSucceed()
	r.requireRBACToDistinguishCallers()
	r.requireAnIdempotencyKeyToOutliveItsUpgrade()
	r.requireAnAbortToFailThePipeline()
	r.requireEveryUpgradeOnSomePage(3)

	r.requireCleanAudit()
	assert.Empty(t, r.leftovers())
	const oddID = "pool 1/v1.35?"
	require.NoError(t, r.upgrades.Start(t.Context(), oddID, upgrade.Request{Selector: "pool=old", DryRun: true}))
	assert.Equal(t, upgrade.PhaseSucceeded, r.status(r.reader, "/v1/upgrades/"+url.PathEscape(oddID)+"?wait=5m").Phase)
	assert.Zero(t, r.apiWorker.stop(syscall.SIGTERM))
	seen := r.apiWorker.stderr.String() + r.historyOf(starter.KeyedID("first-key"))
	require.Contains(t, seen, "requestDigest", "the memo is readable here")
	for _, secret := range []string{staticToken, r.reader, r.operator, "first-key"} {
		assert.NotContains(t, seen, secret)
	}
}

// The script starts before the worker does, so it must retry.
func (r *apiRunner) requireThePipelineToSucceed() {
	request := `{nodes: [plain-0, plain-1], canary: 1, settle: 0s}`
	script := r.runPipeline("first-key", request)
	script.awaitOutput("curl: (7)")
	r.serve()
	script.awaitOutput(": awaiting-approval")

	path := "/v1/upgrades/" + starter.KeyedID("first-key")
	r.call(http.StatusConflict, r.operator, "POST "+path+"/node-done", "")
	r.call(http.StatusForbidden, r.reader, "POST "+path+"/approve", "")
	r.call(http.StatusOK, staticToken, "GET "+path+"?wait=5m", "")
	r.postControl(staticToken, path+"/approve")
	require.Zero(r.t, script.wait())
	assert.Equal(r.t, []string{"upgrading plain-0", "upgrading plain-1"}, regexp.MustCompile(`(?m)^upgrading \S+$`).FindAllString(script.stdout.String(), -1))
	assert.Equal(r.t, []string{"start " + operatorName, "node-done " + operatorName, "approve " + staticName, "node-done " + operatorName}, actionsOf(r.status(r.reader, path)))

	again := r.runPipeline("first-key", request)
	require.Zero(r.t, again.wait())
	assert.NotContains(r.t, again.stdout.String(), "upgrading")
	r.call(http.StatusConflict, r.operator, "POST "+path+"/abort", "")
}

func (r *apiRunner) requireRBACToDistinguishCallers() {
	const request = `{"nodes": ["plain-0"]}`
	r.call(http.StatusOK, "", "GET /readyz", "")
	r.call(http.StatusUnauthorized, "", "GET /v1/upgrades", "")
	r.call(http.StatusUnauthorized, r.reader+"x", "GET /v1/upgrades", "")
	r.call(http.StatusForbidden, r.shell("kubectl create token default"), "GET /v1/upgrades", "")
	assert.Contains(r.t, r.call(http.StatusForbidden, r.reader, "POST /v1/upgrades", request), "may not create upgrades")
	assert.Contains(r.t, r.call(http.StatusOK, r.reader, "POST /v1/plans", request), `"name":"plain-0"`)
	assert.Contains(r.t, r.call(http.StatusBadRequest, r.operator, "POST /v1/upgrades", `{"nodes": ["plain-9"]}`), "unknown node plain-9")
	r.call(http.StatusNotFound, r.reader, "GET /v1/upgrades/no%2Fsuch.one", "")
}

func (r *apiRunner) requireAnIdempotencyKeyToOutliveItsUpgrade() {
	const request, key = `{"nodes": ["plain-2"], "provider": "lab", "settle": "0s"}`, "second-key"
	codes := make([]int, 6)
	var tries sync.WaitGroup
	for i := range codes {
		tries.Go(func() { codes[i], _ = r.send(staticToken, "POST /v1/upgrades", request, key) })
	}
	tries.Wait()
	assert.ElementsMatch(r.t, []int{201, 200, 200, 200, 200, 200}, codes)

	path := "/v1/upgrades/" + starter.KeyedID(key)
	for !r.status(r.reader, path+"?wait=5m").Phase.Ended() {
	}
	require.NotContains(r.t, r.nodeNames(), "plain-2")
	r.call(http.StatusBadRequest, staticToken, "POST /v1/upgrades", request)
	code, body := r.send(staticToken, "POST /v1/upgrades", request, key)
	assert.Equal(r.t, http.StatusOK, code)
	assert.Contains(r.t, body, `"phase":"succeeded"`)
	code, _ = r.send(staticToken, "POST /v1/upgrades", `{"nodes": ["plain-0"]}`, key)
	assert.Equal(r.t, http.StatusConflict, code)

	parsed, err := upgrade.ParseRequest([]byte(request))
	require.NoError(r.t, err)
	started, err := r.upgrades.StartOnce(r.t.Context(), starter.KeyedID(key), parsed)
	require.NoError(r.t, err)
	assert.False(r.t, started, "Temporal itself refuses a retry after the upgrade has ended")
}

func (r *apiRunner) requireAnAbortToFailThePipeline() {
	script := r.runPipeline("third-key", `{nodes: [plain-0, plain-1], canary: 1, settle: 0s}`)
	script.awaitOutput(": awaiting-approval")
	third := starter.KeyedID("third-key")
	path := "/v1/upgrades/" + third
	assert.Contains(r.t, r.call(http.StatusConflict, r.operator, "POST /v1/upgrades", `{"nodes": ["plain-1"]}`), `"upgrade":"`+third+`"`)

	r.decant(0, "pause", third)
	r.postControl(r.operator, path+"/resume")
	r.postControl(r.operator, path+"/abort")
	assert.Equal(r.t, 1, script.wait())
	assert.Contains(r.t, script.stderr.String(), `"phase":"aborted"`)
	actions := actionsOf(r.status(r.reader, path))
	require.Len(r.t, actions, 5)
	assert.Regexp(r.t, `^pause \S.* \(command line\)$`, actions[2])
	assert.Equal(r.t, []string{"resume " + operatorName, "abort " + operatorName}, actions[3:])
}

func (r *apiRunner) requireEveryUpgradeOnSomePage(count int) {
	r.eventually("the list to catch up", func(ctx context.Context) bool {
		all, err := r.upgrades.List(ctx, 10)
		return err == nil && len(all) == count && !slices.ContainsFunc(all, func(s upgrade.Summary) bool { return !s.Phase.Ended() })
	})
	var ids []string
	for token := ""; ; {
		var page starter.Page
		require.NoError(r.t, json.Unmarshal([]byte(r.call(http.StatusOK, r.reader, "GET /v1/upgrades?limit=2&pageToken="+token, "")), &page))
		require.LessOrEqual(r.t, len(page.Upgrades), 2)
		for _, summary := range page.Upgrades {
			ids = append(ids, summary.ID)
		}
		if token = page.NextPageToken; token == "" {
			break
		}
		r.call(http.StatusBadRequest, r.reader, "GET /v1/upgrades?pageToken="+token[:len(token)-4], "")
	}
	assert.Equal(r.t, []string{starter.KeyedID("third-key"), starter.KeyedID("second-key"), starter.KeyedID("first-key")}, ids)
}

// apiRunner is a runner whose worker serves the HTTP API over TLS.
type apiRunner struct {
	*runner
	address, caFile string
	client          *http.Client
	// reader and operator are the tokens of two ServiceAccounts.
	reader, operator string
	apiWorker        *process
}

func newAPIRunner(t *testing.T) *apiRunner {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3, PlainMaxUnavailable: lab.NoPDB})
	host := r.loopbackHost()
	authority, err := pki.NewAuthority("api")
	require.NoError(t, err)
	pair, err := authority.IssueServerCert(host)
	require.NoError(t, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool()}}
	t.Cleanup(transport.CloseIdleConnections)

	r.ensureRelease("--api")
	r.shell(`for role in reader operator; do
			kubectl create serviceaccount $role
			kubectl create clusterrolebinding $role --clusterrole decant-$role --serviceaccount default:$role
		done`)
	r = r.withConfig(fmt.Sprintf("api: {certFile: %q, keyFile: %q}", r.tempFile(string(pair.Cert)), r.tempFile(string(pair.Key))))
	return &apiRunner{
		runner: r, address: net.JoinHostPort(host, "18443"), caFile: r.tempFile(string(authority.Cert())),
		client: &http.Client{Transport: transport, Timeout: waitTimeout},
		reader: r.shell("kubectl create token reader"), operator: r.shell("kubectl create token operator"),
	}
}

func (r *apiRunner) serve() {
	r.apiWorker = r.withEnv("DECANT_API_TOKEN_FILE="+r.tempFile(staticToken+"\n")).spawn(program, "worker", "--api", r.address)
	r.apiWorker.awaitOutput("api=https://" + r.address)
}

// runPipeline runs the script of docs/tasks/pipeline.md as the operator. The script's PATH has no JSON parser.
func (r *apiRunner) runPipeline(key, request string) *process {
	bin := r.t.TempDir()
	r.shell(fmt.Sprintf(`ln -s "$(command -v curl)" "$(command -v sleep)" %q`, bin))
	require.NoError(r.t, os.WriteFile(filepath.Join(bin, "machine.sh"), []byte("#!/bin/sh\necho \"upgrading $1\"\n"), 0o600))
	// Running a file that this process wrote can fail with "text file busy" if another test forks meanwhile, so a child
	// process copies it.
	r.shell(fmt.Sprintf("cd %q && install machine.sh upgrade-machine", bin))
	return r.withEnv("PATH="+bin, "DECANT_URL=https://"+r.address, "CURL_CA_BUNDLE="+r.caFile, "DECANT_TOKEN_FILE="+r.tempFile(r.operator), "RUN_ID="+key).
		spawn("/bin/sh", r.tempFile(firstBlock(r.t, "tasks/pipeline.md", "sh")), r.tempFile(request))
}

// send makes a call such as "GET /readyz". If that fails, the code is 0 and the body is the error.
func (r *apiRunner) send(token, line, body string, key ...string) (code int, answer string) {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(r.t.Context(), method, "https://"+r.address+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header["Idempotency-Key"] = key
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

func (r *apiRunner) call(want int, token, line, body string) string {
	r.t.Helper()
	code, answer := r.send(token, line, body)
	require.Equal(r.t, want, code, "%s: %s", line, answer)
	return answer
}

// postControl posts a control request such as approve. It also accepts 202, which a slow machine can cause.
func (r *apiRunner) postControl(token, path string) {
	r.t.Helper()
	code, answer := r.send(token, "POST "+path, "")
	require.Contains(r.t, []int{http.StatusOK, http.StatusAccepted}, code, answer)
}

func (r *apiRunner) status(token, path string) (status upgrade.Status) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.call(http.StatusOK, token, "GET "+path, "")), &status))
	return status
}

func (r *apiRunner) historyOf(workflowID string) (text string) {
	for events := r.temporal.GetWorkflowHistory(r.t.Context(), workflowID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(r.t, err)
		text += event.String()
	}
	return text
}

func actionsOf(status upgrade.Status) (actions []string) {
	for _, action := range status.Actions {
		actions = append(actions, action.Action+" "+action.By)
	}
	return actions
}

// firstBlock returns the first code block of a language in a page of the manual.
func firstBlock(t *testing.T, page, language string) string {
	text, err := os.ReadFile(filepath.Join("../../docs", page))
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(text), "```"+language+"\n")
	require.True(t, found, "%s has no %s block", page, language)
	block, _, _ := strings.Cut(rest, "```")
	return block
}
