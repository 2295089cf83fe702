package httpapi

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	kubetesting "k8s.io/client-go/testing"

	"github.com/decant/decant/upgrade"
)

func TestWrongPathsAndMethodsAreProblems(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		for _, path := range []string{"/", "/docs", "/schemas/Status.json", "/openapi.yaml", "/v1/upgrades/", "/v1/upgrades/u/restart"} {
			f.send("GET "+path, "").requireProblem(404, "no such path")
		}
		for line, allow := range map[string]string{
			"GET /v1/plans": "POST", "DELETE /v1/upgrades": "GET, HEAD, POST", "GET /v1/upgrades/a%2Fb/abort": "POST", "POST /healthz": "GET, HEAD",
		} {
			got := f.send(line, "")
			got.requireProblem(405, allow)
			assert.Equal(t, allow, got.Header().Get("Allow"))
		}
		f.send("GET /v1/nothing", "", withoutToken).requireStatus(401)
		f.send("GET /v1/upgrades/u", "", func(r *http.Request) { r.Header.Set("Accept", "text/html") }).requireProblem(404, "no such upgrade")
	})
}

func TestReadinessNamesTheUnreachableSystemAndIsCached(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f *fixture) {
		for range 10 {
			f.send("GET /readyz", "", withoutToken).requireStatus(200)
		}
		assert.Equal(t, 1, f.temporal.calls)
		assert.Len(t, f.kubernetes.Actions(), 1)

		f.temporal.setDown(true)
		time.Sleep(probeCacheTTL)
		f.send("GET /readyz", "", withoutToken).requireProblem(503, "from Temporal;")
		f.temporal.setDown(false)
		f.kubernetes.PrependReactor("get", "version", func(kubetesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("refused") })
		time.Sleep(probeCacheTTL)
		f.send("GET /readyz", "", withoutToken).requireProblem(503, "from Kubernetes;")
		f.send("GET /healthz", "", withoutToken).requireStatus(200)
	})
}

func TestOpenAPIListsEveryRouteAndItsSecurity(t *testing.T) {
	document := bodyOf[struct {
		Paths map[string]map[string]struct {
			Security  []any
			Responses map[string]any
		}
	}](newFixture(t).send("GET /openapi.json", "", withoutToken).requireStatus(200))
	var calls []string
	for path, methods := range document.Paths {
		for method, operation := range methods {
			calls = append(calls, method+" "+path+" "+strings.Join(slices.Sorted(maps.Keys(operation.Responses)), ","))
			assert.Equal(t, strings.HasPrefix(path, "/v1/"), len(operation.Security) > 0, path)
		}
	}
	want := []string{
		"get /healthz 200,default", "get /readyz 200,default", "post /v1/plans 200,default", "post /v1/upgrades 200,201,default",
		"get /v1/upgrades 200,default", "get /v1/upgrades/{id} 200,default",
	}
	for _, signal := range []string{"pause", "resume", "approve", "abort", "node-done", "rebuild"} {
		want = append(want, "post /v1/upgrades/{id}/"+signal+" 200,202,default")
	}
	assert.ElementsMatch(t, want, calls)
}

func TestOpenAPISchemasMatchRequestsAndResponses(t *testing.T) {
	f := newFixture(t)
	document := f.handler.(*server).huma.OpenAPI()
	violations := func(media *huma.MediaType, data string) []error {
		var value any
		require.NoError(t, json.Unmarshal([]byte(data), &value))
		var result huma.ValidateResult
		huma.Validate(document.Components.Schemas, media.Schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, value, &result)
		return result.Errors
	}
	plans, upgrades := document.Paths["/v1/plans"].Post, document.Paths["/v1/upgrades/{id}"].Get

	const full = `{"selector": "pool=old", "maxUnavailable": "25%", "earlyCordon": false, "surge": 2, "throttle": "1GB", "settle": "1m", "expect": {"labels": {"a": "b"}}}`
	tookEffect := plans.RequestBody.Content["application/json"]
	assert.Empty(t, violations(tookEffect, full))
	for _, isBadInput := range []string{`{"selector": "a", "settle": 30}`, `{"selector": "a", "throttle": 100}`, `{"selector": "a", "colour": "red"}`} {
		assert.NotEmpty(t, violations(tookEffect, isBadInput), isBadInput)
		assert.Empty(t, violations(plans.Responses["default"].Content[problemContentType], f.send("POST /v1/plans", isBadInput).requireStatus(400).Body.String()))
	}

	request, err := upgrade.ParseRequest([]byte(full))
	require.NoError(t, err)
	plan := upgrade.Plan{Nodes: []upgrade.NodePlan{{Broker: &upgrade.BrokerPlan{ID: new(int32(1))}}}, Waves: []upgrade.Wave{{Bytes: 1 << 40}}}
	f.plan = func(upgrade.Request) (upgrade.Plan, error) { return plan, nil }
	assert.Empty(t, violations(plans.Responses["200"].Content["application/json"], f.send("POST /v1/plans", full).requireStatus(200).Body.String()))

	wait := upgrade.Wait{Progress: &upgrade.Progress{TimeRemaining: new(upgrade.DefaultSettle)}, Blockers: []upgrade.Blocker{otherUpgradeBlocker}}
	f.temporal.set("u", func(s *upgrade.Status) {
		s.Request, s.Plan, s.Nodes, s.Actions = request, &plan, []upgrade.Task{{Wait: wait, Steps: []upgrade.StepRecord{{}}}}, []upgrade.Action{{}}
	})
	assert.Empty(t, violations(upgrades.Responses["200"].Content["application/json"], f.send("GET /v1/upgrades/u", "").requireStatus(200).Body.String()))
}
