package upgrade

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/mangle"
)

var sampleRequests = [][]byte{
	[]byte("nodes: [old-0]\ndryRun: true\n"),
	[]byte("selector: pool in (old, older),!spot\ndisk: keep\ndiskSurvives: true\nmaxUnavailable: 25%\nsettle: 1m30s\nallowOutage: ['*']\n"),
	[]byte("nodes:\n- old-0\n- old-1\nsurge: 2\nthrottle: 1.5GiB\ncanary: 1\nexpect:\n  kubeletVersion: v1.35\n  labels: {pool: new}\n"),
	[]byte("nodes: [old-0]\nwindows: [\"Mon-Fri 22:00-06:00\"]\ntimeZone: UTC\ngates: [paging]\ntrigger: drain\n"),
	[]byte(`{"nodes":["old-0"],"provider":"fleet","earlyCordon":false,"throttle":"100MiB","expect":{"osImage":"Ubuntu 24.04"},"gates":[]}`),
}

func FuzzRequest(f *testing.F) {
	for text := range mangle.Mutants(3000, sampleRequests,
		"null", "~", "&a ", "*a", "<<: ", "!!binary ", "---\n", "[]", "{}", `""`, "\t", "\r\n", "#", "-1", "1e99", ".nan", "010", `\u0085`, `\ud83d\ude00`, "\u007f", "\u00a0") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		request, err := ParseRequest(text)
		if err != nil {
			require.ErrorAs(t, err, new(*InputError))
			requireNamesACause(t, err)
			return
		}
		require.NoError(t, request.Validate())
		require.NotEqual(t, len(request.Nodes) > 0, strings.TrimSpace(request.Selector) != "", "exactly one kind of target")

		// The workflow gets the request as JSON, and reads it again.
		sent, err := json.Marshal(request)
		require.NoError(t, err)
		received, err := ParseRequest(sent)
		require.NoError(t, err, "%s", sent)
		again, err := json.Marshal(received)
		require.NoError(t, err)
		require.Equal(t, string(sent), string(again))
	})
}

// requireNamesACause requires that the error begins with a field of the request, or with a problem of the whole
// document.
func requireNamesACause(t *testing.T, err error) {
	t.Helper()
	cause := strings.TrimPrefix(err.Error(), "bad request: ")
	subjects := []string{
		"it is not valid YAML or JSON: ", "it is empty", "it contains ", "it must be ", "line ", "unknown field ", "give nodes or selector",
		"window ", "a window ", "time zone ", "a name under ",
	}
	for field := range reflect.TypeFor[Request]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		subjects = append(subjects, name)
	}
	require.True(t, slices.ContainsFunc(subjects, func(subject string) bool { return strings.HasPrefix(cause, subject) }), cause)
}
