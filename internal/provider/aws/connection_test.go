package aws

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
)

func TestAThrottledActionIsPausedAndOthersContinue(t *testing.T) {
	a := newAccount(t, fake.Options{})
	worker := a.worker()
	state := func() error {
		_, err := worker.State(t.Context(), a.old[0])
		return err
	}
	a.Throttle("DescribeInstances", 4)
	providertest.RequirePlainError(t, state(), "ec2:DescribeInstances: RequestLimitExceeded")
	assert.Empty(t, a.requestsOf(func() { providertest.RequirePlainError(t, state(), "RequestLimitExceeded") }))
	require.NoError(t, worker.EndRun(t.Context(), "run"), "other actions go on")

	a.now = a.now.Add(coolDown)
	assert.Len(t, a.requestsOf(func() { require.NoError(t, state()) }), 2)
}

func TestAMissingPermissionIsARefusalThatNamesIt(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true})
	for action, want := range map[string]string{
		"DescribeNodegroup":         "eks:DescribeNodegroup: AccessDeniedException",
		"DescribeAutoScalingGroups": "autoscaling:DescribeAutoScalingGroups: AccessDenied",
		"DescribeInstances":         "ec2:DescribeInstances: UnauthorizedOperation",
	} {
		allow := a.Deny(action)
		_, err := a.worker().Review(t.Context(), a.old)
		providertest.RequireRefusal(t, err, want)
		allow()
	}
}

func TestAWrongSecretIsRefusedWithoutTheSessionToken(t *testing.T) {
	a := newAccount(t, fake.Options{})
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	t.Setenv("AWS_SESSION_TOKEN", "hunter2")
	err := a.remove(a.old[0])
	providertest.RequireRefusal(t, err, "SignatureDoesNotMatch")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestWhatACredentialProcessPrintsStaysOutOfErrors(t *testing.T) {
	a := newAccount(t, fake.Options{})
	profile := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(profile, []byte("[default]\ncredential_process = echo hunter2\n"), 0o600))
	t.Setenv("AWS_CONFIG_FILE", profile)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	err := a.remove(a.old[0])
	require.ErrorContains(t, err, "credential_process")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestABare404ProvesNothing(t *testing.T) {
	a := newAccount(t, fake.Options{Managed: true, Hooks: []fake.Hook{{}}})
	a.Terminate("old-0", true)
	hook := a.onlyHook()
	proxy := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(proxy.Close)
	a.settings.Endpoint = proxy.URL

	_, err := a.worker().State(t.Context(), a.old[0])
	providertest.RequirePlainError(t, err, "404")
	_, err = a.worker().ActiveHooks(t.Context())
	providertest.RequirePlainError(t, err, "404")
	providertest.RequirePlainError(t, a.remove(a.old[0]), "404")
	providertest.RequirePlainError(t, a.worker().Renew(t.Context(), hook), "404")
	providertest.RequirePlainError(t, a.worker().Release(t.Context(), hook), "404")
}
