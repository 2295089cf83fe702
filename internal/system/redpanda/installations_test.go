package redpanda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/installations"
)

func TestTheEndpointOfInstallationsWithNoBootstrapUser(t *testing.T) {
	certificates := installations.NewCertificates(t)
	connect := func(in *installations.Installation) endpoint {
		in.Secrets["server"], in.Secrets["client"] = certificates.PEMSecret(), certificates.PEMSecret()
		connected, err := System{}.Connect(t.Context(), in.ConnectConfig(System{}, system.Settings{}))
		require.NoError(t, err)
		return connected.(*cluster).admin.endpoint
	}
	for _, name := range []string{"redpanda-5.7", "redpanda-v1"} {
		found := connect(installations.Load(t, name))
		certificates.RequireTLSConfig(t, found.tls, true)
		assert.Equal(t, 9644, found.port, name)
		assert.Equal(t, "events.streaming.svc.example.org", found.domain, name)
		assert.Equal(t, &system.Login{User: "admin", Password: "first-secret"}, found.login, name)
	}

	assert.Nil(t, connect(installations.Load(t, "redpanda-v1", "{name: admin, enabled", "{name: admin-external, enabled")).tls, "only the outside listener has TLS")
	certificates.RequireTLSConfig(t, connect(installations.Load(t, "redpanda-v1", "require_client_auth: true", "require_client_auth: false")).tls, false)

	narrow := installations.Load(t, "redpanda-5.7")
	narrow.ForbiddenSecrets = []string{"redpanda-users"}
	assert.Nil(t, connect(narrow).login, "the Admin API may need no login")
}
