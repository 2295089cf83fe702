package aws

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestBadSettingsNameTheField(t *testing.T) {
	const valid = "region: us-gov-west-1, groups: [g], "
	for text, want := range map[string]string{
		"groups: [g]":                              "region must",
		"region: eu-west-1a, groups: [g]":          "region must",
		"region: eu-west-1":                        "groups or nodeGroups must",
		"region: eu-west-1, groups: ['']":          "empty name",
		valid + "nodeGroups: [m]":                  "cluster must",
		valid + "addTo: {nodeGroup: m}":            "cluster must",
		valid + "cluster: c":                       "no effect",
		valid + "addTo: {group: h, nodeGroup: m}":  "not both",
		valid + "nodeName: hostname":               "privateDNSName or instanceID",
		valid + "lifecycleHook: my hook":           "lifecycleHook must",
		valid + "endpoint: localhost":              "endpoint must",
		valid + "endpoint: 'http://u:secret@host'": "endpoint must",
	} {
		var settings Settings
		require.NoError(t, yaml.UnmarshalStrict([]byte("{"+text+"}"), &settings))
		_, err := New(settings)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}
