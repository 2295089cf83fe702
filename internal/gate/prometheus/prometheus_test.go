package prometheus_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/gate"
	"github.com/decant/decant/internal/gate/prometheus"
)

const quietRule = `{"type":"alerting","name":"Quiet","health":"ok","lastEvaluation":"2026-06-01T13:00:00Z"}`

func newGate(t *testing.T, settings prometheus.Settings) gate.Gate {
	g, err := prometheus.New(settings)
	require.NoError(t, err)
	return g
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// withRules fakes a Prometheus that started at noon and evaluates its rules every 30 seconds.
func withRules(rules ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/api/v1/rules") {
			fmt.Fprintf(w, `{"status":"success","data":{"groups":[{"interval":30,"rules":[%s]}]}}`, strings.Join(rules, ","))
		} else {
			fmt.Fprint(w, `{"status":"success","data":{"startTime":"2026-06-01T12:00:00Z"}}`)
		}
	}
}

func writeTempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestABrokenResponseNeverOpensTheGate(t *testing.T) {
	for name, c := range map[string]struct {
		status      int
		body, cause string
	}{
		"starting":     {503, "Service Unavailable", "503"},
		"wrong path":   {404, "", "404"},
		"no content":   {204, "", "204"},
		"redirect":     {302, "", "redirects are not followed"},
		"login page":   {200, "<html>Sign in</html>", "not from Prometheus"},
		"empty object": {200, "{}", "not from Prometheus"},
		"no data":      {200, `{"status":"success"}`, "not from Prometheus"},
		"null data":    {200, `{"status":"success","data":null}`, "not from Prometheus"},
		"cut short":    {200, `{"status":"success","data":{"groups":[`, "not from Prometheus"},
		"wrong types":  {200, `{"status":"success","data":{"groups":[{"rules":[{"type":"alerting","lastEvaluation":"secret"}]}]}}`, "not from Prometheus"},
		"null alert":   {200, `{"status":"success","data":{"groups":[{"rules":[{"type":"alerting","health":"ok","alerts":[null]}]}]}}`, "not from Prometheus"},
		"unknown rule": {200, `{"status":"success","data":{"groups":[{"rules":[` + quietRule + `,{"type":"other"}]}]}}`, "not from Prometheus"},
		"no rules":     {200, `{"status":"success","data":{"groups":[]}}`, "no alerting rules"},
		"error":        {200, `{"status":"error","error":"out of memory"}`, "out of memory"},
		"partial":      {200, `{"status":"success","warnings":["a store is down"],"data":{"groups":[]}}`, "partial: a store is down"},
		"too long":     {200, strings.Repeat(" ", 33<<20), "longer than"},
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Location", "/login")
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			})
			_, err := newGate(t, prometheus.Settings{URL: url}).Firing(t.Context())
			require.ErrorContains(t, err, c.cause)
			require.NotContains(t, err.Error(), "secret")
		})
	}
}

func TestOnlyAlertingRulesAreRequestedAndTheConfiguredQueryIsSentAsWritten(t *testing.T) {
	queries := make(chan string, 2)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		queries <- r.URL.RawQuery
		withRules(quietRule)(w, r)
	})
	_, err := newGate(t, prometheus.Settings{URL: url + "?z=a%2fb&flag"}).Firing(t.Context())
	require.NoError(t, err)
	require.Equal(t, "type=alert&z=a%2fb&flag", <-queries)
	require.Equal(t, "z=a%2fb&flag", <-queries)
}

func TestTheGateOpensOnlyIfItsRulesCouldHaveFired(t *testing.T) {
	const failing = `{"type":"alerting","name":"Lag","health":"err","labels":{"severity":"warning","team":"{{ $labels.team }}"}}`
	active := func(state, since string) string {
		return strings.Replace(quietRule, "}", fmt.Sprintf(`,"alerts":[{"state":%q,"activeAt":"2026-06-01T%s:00Z"}]}`, state, since), 1)
	}
	for name, c := range map[string]struct{ rules, match, cause string }{
		"all is well":                   {quietRule, "", ""},
		"recording rules only":          {`{"type":"recording","health":"ok"}`, "", "no alerting rules"},
		"a misspelt name":               {quietRule, `alertname="Quite"`, "check their spelling"},
		"not evaluated":                 {`{"type":"alerting","health":"unknown"}`, "", "has not been evaluated"},
		"evaluated before a scrape":     {strings.Replace(quietRule, "13:00:00", "12:00:10", 1), "", "just started"},
		"a failing rule that may match": {quietRule + "," + failing, `team="data"`, `"Lag" fails`},
		"a failing rule that cannot":    {quietRule + "," + failing, `severity="critical"`, ""},
		"pending":                       {active("pending", "12:58"), "", ""},
		"pending since the start":       {active("pending", "12:01"), "", "may have been firing"},
		"an unknown state":              {active("", "12:58"), "", "does not know"},
	} {
		t.Run(name, func(t *testing.T) {
			alerts, err := newGate(t, prometheus.Settings{URL: serve(t, withRules(c.rules)), Match: c.match}).Firing(t.Context())
			require.Empty(t, alerts)
			if c.cause == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.cause)
			}
		})
	}
}

func TestTheStatusPageMayBeAbsentButNotBroken(t *testing.T) {
	for status, trusted := range map[int]bool{404: true, 503: false} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "runtimeinfo") {
				w.WriteHeader(status)
			}
			withRules(quietRule)(w, r)
		})
		_, err := newGate(t, prometheus.Settings{URL: url}).Firing(t.Context())
		require.Equal(t, trusted, err == nil, status)
	}
}

func TestMatchersFollowPromQL(t *testing.T) {
	url := serve(t, withRules(quietRule, `{"type":"alerting","name":"Down","health":"ok","lastEvaluation":"2026-06-01T13:00:00Z",
		"alerts":[{"state":"firing","labels":{"alertname":"Down","team":"data-eu","k8s.note":"a,\"b\""}}]}`))
	for match, fires := range map[string]bool{
		``: true, `{}`: true, `team="data-eu"`: true, `team="data.eu"`: false, `team!="data-eu"`: false,
		`team=~"data"`: false, `team=~"x|data.*"`: true, `team!~"data.*"`: false, "team=~`\\w+-eu`": true,
		`absent=""`: true, `absent!="x"`: true, `absent=~".+"`: false,
		`{ alertname = 'Down' , "k8s.note"="a,\"b\"", }`: true, `alertname="Down",team="web"`: false,
	} {
		alerts, err := newGate(t, prometheus.Settings{URL: url, Match: match}).Firing(t.Context())
		require.NoError(t, err, match)
		require.Equal(t, fires, len(alerts) > 0, match)
	}
}

func TestBadSettings(t *testing.T) {
	const url = "https://127.0.0.1"
	for _, c := range []struct {
		settings prometheus.Settings
		cause    string
	}{
		{prometheus.Settings{URL: "prometheus:9090"}, "http or https"},
		{prometheus.Settings{URL: "http://me:hunter2@[bad"}, "http or https"},
		{prometheus.Settings{URL: "http://me:hunter2@127.0.0.1", TokenFile: "token"}, "not both"},
		{prometheus.Settings{URL: "http://127.0.0.1", CAFile: "ca"}, "needs an https url"},
		{prometheus.Settings{URL: url, CAFile: writeTempFile(t, "text")}, "no PEM"},
		{prometheus.Settings{URL: url, Match: `severity=critical`}, "quoted value"},
		{prometheus.Settings{URL: url, Match: `a="1" b="2"`}, "comma"},
		{prometheus.Settings{URL: url, Match: `a=~"x)(y"`}, "regexp"},
		{prometheus.Settings{URL: url, Match: `a=~"\d"`}, "double the backslash"},
		{prometheus.Settings{URL: url, Match: `alertstate="firing"`}, "leave out alertstate"},
	} {
		_, err := prometheus.New(c.settings)
		require.ErrorContains(t, err, c.cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTLSAndARotatedToken(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer new" || !strings.HasPrefix(r.URL.Path, "/prefix/api/") || r.FormValue("tenant") != "a" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		withRules(quietRule)(w, r)
	}))
	defer server.Close()
	settings := prometheus.Settings{URL: server.URL + "/prefix/?tenant=a", TokenFile: writeTempFile(t, "old")}
	_, err := newGate(t, settings).Firing(t.Context())
	require.ErrorContains(t, err, "certificate")

	settings.CAFile = writeTempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	g := newGate(t, settings)
	_, err = g.Firing(t.Context())
	require.ErrorContains(t, err, "401")
	require.NoError(t, os.WriteFile(settings.TokenFile, []byte("new\n"), 0o600))
	_, err = g.Firing(t.Context())
	require.NoError(t, err)
}

func TestEchoedSecretsAreHidden(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"status":"error","error":%q}`, fmt.Sprintln("denied", r.URL, r.FormValue("key"), r.Header.Get("Authorization"), user, password))
	})
	for _, settings := range []prometheus.Settings{
		{URL: url + "?key=secret%2Fkey", TokenFile: writeTempFile(t, "secret-token")},
		{URL: strings.Replace(url, "//", "//secret-user:secret-password@", 1)},
	} {
		_, err := newGate(t, settings).Firing(t.Context())
		require.ErrorContains(t, err, "denied")
		require.NotRegexp(t, "secret|c2VjcmV0", err.Error())
	}
}

func TestAServerThatNeverAnswers(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := newGate(t, prometheus.Settings{URL: url + "?key=secret"}).Firing(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.NotContains(t, err.Error(), "secret")
}
