package cli

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/doctor"
)

func TestDoctorReportsEverythingThatIsOutOfReach(t *testing.T) {
	address := isolate(t)
	t.Setenv("DECANT_CONFIG", writeFile(t, `
providers:
  fleet: {webhook: {url: "http://`+address+`/sesame?key=sesame", action: replace}}
  patch: {job: {namespace: ops, template: {containers: [{name: patch, image: patch}]}}}
`))
	code, out, errOut := runMain("doctor")
	require.Equal(t, 1, code, errOut)
	require.Regexp(t, `(?m)^FAILED       temporal `+address+`: .*refused.*\n             → Check that Temporal runs`, out)
	require.Contains(t, out, "FAILED       provider fleet: calling the webhook's /state")
	require.Contains(t, out, "not checked  provider patch: skipped, because the Kubernetes check failed")
	require.Contains(t, out, "1 ok, 3 failed, 0 with a warning, 6 not checked.\nThese checks used this shell's credentials")
	require.NotContains(t, out, "sesame")

	t.Setenv("KUBECONFIG", writeFile(t, "not a kubeconfig"))
	code, out, errOut = runMain("doctor", "-o", "json")
	require.Equal(t, 1, code, errOut)
	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Len(t, report.Checks, 10)
	require.Contains(t, report.Checks[4].Message, "cannot load the kubeconfig")
}

func TestDoctorExitsWith2OnBadInput(t *testing.T) {
	isolate(t)
	code, out, errOut := runMain("doctor", "--state-dir", t.TempDir())
	require.Equal(t, 2, code)
	require.Contains(t, errOut, "--state-dir requires --local")
	require.Empty(t, out)

	t.Setenv("DECANT_CONFIG", filepath.Join(t.TempDir(), "absent"))
	code, out, _ = runMain("doctor")
	require.Equal(t, 2, code)
	require.Contains(t, out, "FAILED       configuration: cannot read")
	require.Contains(t, out, "FAILED       kubernetes", "the other checks still run")
}
