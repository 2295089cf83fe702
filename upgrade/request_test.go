package upgrade

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestOnlyTheTargetsAreRequired(t *testing.T) {
	request, err := ParseRequest([]byte(`{"nodes":["old-0"]}`))
	require.NoError(t, err)
	require.Equal(t, Request{
		Nodes: []string{"old-0"}, Disk: "move", Provider: "external", Strategy: "eager",
		MaxUnavailable: "1", EarlyCordon: "auto", Surge: "auto", Retire: "auto", Settle: new(Duration(30 * time.Second)),
	}, request)
}

func TestSettingsAreReadAsWritten(t *testing.T) {
	request, err := ParseRequest([]byte(`
selector: pool in (old, older),!spot
provider: fleet
strategy: lazy
maxUnavailable: 25%
earlyCordon: false
surge: 2
throttle: 100MiB
settle: 0s
dryRun: true
`))
	require.NoError(t, err)
	require.Equal(t, Request{
		Selector: "pool in (old, older),!spot", Disk: "move", Provider: "fleet", Strategy: "lazy",
		MaxUnavailable: "25%", EarlyCordon: "false", Surge: "2", Retire: "auto", Throttle: 100 << 20, Settle: new(Duration(0)), DryRun: true,
	}, request)
}

func TestControlsAreReadAsWritten(t *testing.T) {
	request, err := ParseRequest([]byte(`
nodes: [old-0]
disk: keep
diskSurvives: true
maxUnavailable: rack
expect: {kubeletVersion: v1.35, labels: {pool: new}}
canary: 2
windows: [Mon-Fri 22:00-06:00]
timeZone: Europe/Berlin
gates: [paging]
allowOutage: ["*"]
`))
	require.NoError(t, err)
	require.Equal(t, Request{
		Nodes: []string{"old-0"}, Disk: DiskKeep, DiskSurvives: true, MaxUnavailable: Rack, Canary: 2,
		Expect:  &Expect{KubeletVersion: "v1.35", Labels: map[string]string{"pool": "new"}},
		Windows: []string{"Mon-Fri 22:00-06:00"}, TimeZone: "Europe/Berlin", Gates: []string{"paging"}, AllowOutage: []string{"*"},
	}.WithDefaults(), request)
}

func TestABadRequestNamesItsCause(t *testing.T) {
	const nodes = "nodes: [old-0]\n"
	for name, c := range map[string]struct{ text, want string }{
		"empty file":                       {"", "it is empty"},
		"no targets":                       {"{}", "nodes and selector are both empty"},
		"empty list of nodes":              {"nodes: []", "nodes and selector are both empty"},
		"empty selector":                   {`selector: ""`, "nodes and selector are both empty"},
		"blank selector":                   {`selector: "  "`, "nodes and selector are both empty"},
		"valueless selector":               {"selector:", "selector has no value"},
		"selector as a map":                {"selector: {pool: old}", "selector must be text"},
		"malformed selector":               {`selector: "pool: old"`, "not a label selector"},
		"nodes and selector":               {nodes + "selector: pool=old", "not both"},
		"one node without a list":          {"nodes: old-0", "nodes must be a list"},
		"nodes without a comma":            {"nodes: [old-0 old-1]", `"old-0 old-1" is not a node name`},
		"empty node name":                  {`nodes: [""]`, `"" is not a node name`},
		"node named twice":                 {"nodes: [old-0, old-0]", "named twice"},
		"misspelt field":                   {"node: [old-0]", `did you mean "nodes"?`},
		"a URL of its own":                 {nodes + "webhookURL: http://127.0.0.1", `unknown field "webhookURL"`},
		"bare number for settle":           {nodes + "settle: 30", "settle: 30 has no unit"},
		"bare number for throttle":         {nodes + "throttle: 100", `throttle: "100" is not a positive amount of bytes with a unit`},
		"misspelt disk":                    {nodes + "disk: mvoe", `disk: "mvoe"`},
		"wrongly cased strategy":           {nodes + "strategy: Lazy", `strategy: "Lazy"`},
		"surge of zero":                    {nodes + "surge: 0", `surge: "0"`},
		"surge as a boolean":               {nodes + "surge: false", `surge: "false"`},
		"surge as a list":                  {nodes + "surge: [1]", `surge: "[1]"`},
		"no node at a time":                {nodes + "maxUnavailable: 0", `maxUnavailable: "0"`},
		"more than every node":             {nodes + "maxUnavailable: 101%", `maxUnavailable: "101%"`},
		"negative canary":                  {nodes + "canary: -1", "canary must not be negative"},
		"unknown trigger":                  {nodes + "trigger: hook", "neither drain nor hold"},
		"trigger for a pool":               {"selector: pool=old\ntrigger: drain", "exactly one node"},
		"hold with no provider":            {"nodes: [old-0]\ntrigger: hold", "the provider that has the lifecycle hook"},
		"a surviving disk that is moved":   {nodes + "diskSurvives: true", "would delete the disks"},
		"keep with a surge":                {nodes + "disk: keep\nsurge: 1", "moves no replica"},
		"keep with retire":                 {nodes + "disk: keep\nretire: true", "moves no replica"},
		"retire with a surge":              {nodes + "retire: true\nsurge: 1", "cannot be combined with a surge count"},
		"misspelt retire":                  {nodes + "retire: always", `retire: "always"`},
		"misspelt early cordon":            {nodes + "earlyCordon: never", `earlyCordon: "never"`},
		"empty expect":                     {nodes + "expect: {}", "every node would be skipped"},
		"blank expect":                     {nodes + `expect: {osImage: " "}`, "every node would be skipped"},
		"a version that every node has":    {nodes + "expect: {kubeletVersion: v1}", `"v1" is not a version`},
		"a version without its v":          {nodes + `expect: {kubeletVersion: "1.35"}`, `"1.35" is not a version`},
		"malformed label":                  {nodes + `expect: {labels: {pool: "a b"}}`, "pool=a b is not a valid Kubernetes label"},
		"nameless gate":                    {nodes + `gates: [""]`, "gates: a gate name is empty"},
		"nameless topic":                   {nodes + `allowOutage: [""]`, "allowOutage"},
		"a workload without its namespace": {nodes + "allowDataLossOf: [postgres]", `"postgres" is not namespace/name`},
		"a workload with its kind":         {nodes + "allowDataLossOf: [shop/statefulset/postgres]", "is not namespace/name"},
		"every namespace":                  {nodes + `allowDataLossOf: ["*/*"]`, "is not namespace/name"},
		"an internal field":                {nodes + "namesLosses: false", "namesLosses"},
		"malformed window":                 {nodes + "windows: [nightly]\ntimeZone: UTC", "nightly"},
		"unknown time zone":                {nodes + "windows: [Sat 01:00-02:00]\ntimeZone: Europe/Atlantis", "Europe/Atlantis"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ParseRequest([]byte(c.text))
			require.ErrorAs(t, err, new(*InputError))
			require.ErrorContains(t, err, c.want)
		})
	}
}

func TestAMistypedDryRunNeverBecomesARealRun(t *testing.T) {
	texts := []string{
		`{"nodes":["old-0"],"dryrun":true}`, `{"nodes":["old-0"],"dryRun":null}`, `{"nodes":["old-0"],"dryRun":true,"dryRun":false}`,
		`{"nodes":["old-0"]},"dryRun":true}`, `{"nodes":["old-0"]} {"dryRun":true}`, `{nodes: [old-0], dryRun:true}`, `{nodes: [old-0], dryRun}`,
	}
	for _, line := range []string{
		"dryrun: true", "DryRun: true", "dry_run: true", "dry-run: true", "dryRn: true", `"dryRun ": true`,
		"dryRun:", "dryRun: ~", `dryRun: ""`, `dryRun: "true"`, "dryRun: yes", "dryRun: 1", "dryRun: ture", "dryRun: [true]",
		"dryRun:true", "dryRun=true", "dryRun", "  dryRun: true", "  dryRun:true", "dryRun: true\ndryRun: false",
		"---\ndryRun: true", "...\ndryRun: true", "options:\n  dryRun: true",
	} {
		texts = append(texts, "selector: pool=old\n"+line+"\n")
	}
	for _, text := range texts {
		_, err := ParseRequest([]byte(text))
		require.ErrorAs(t, err, new(*InputError), text)
	}
}

// A request reaches the workflow as JSON, where the strict parser reads it again.
func TestARequestSurvivesTheTripThroughJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := Request{
			Nodes:              rapid.SliceOfNDistinct(rapid.StringMatching(`[a-z0-9]{1,6}`), 1, 3, rapid.ID).Draw(t, "nodes"),
			Surge:              rapid.SampledFrom([]Choice{"", Auto, Never, "2"}).Draw(t, "surge"),
			MaxUnavailable:     rapid.SampledFrom([]Choice{"", "3", "10%", "rack"}).Draw(t, "maxUnavailable"),
			EarlyCordon:        rapid.SampledFrom([]Choice{"", "false"}).Draw(t, "earlyCordon"),
			Throttle:           Rate(rapid.Int64Range(0, 1<<42).Draw(t, "throttle")),
			Settle:             rapid.Ptr(rapid.Map(rapid.Int64Min(0), func(n int64) Duration { return Duration(n) }), true).Draw(t, "settle"),
			PlanFingerprint:    rapid.StringMatching(`[0-9a-f]{16}`).Draw(t, "fingerprint"),
			AllowLocalDataLoss: rapid.Bool().Draw(t, "allowLocalDataLoss"),
			DryRun:             rapid.Bool().Draw(t, "dryRun"),
		}
		encoded, err := json.Marshal(sent)
		require.NoError(t, err)
		received, err := ParseRequest(encoded)
		require.NoError(t, err)
		require.Equal(t, sent.WithDefaults(), received)
	})
}
