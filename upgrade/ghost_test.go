package upgrade

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseGhostRemoval(t *testing.T) {
	removal, err := ParseGhostRemoval([]byte(`{"cluster":"streaming/broker","brokers":[4,0,4]}`))
	require.NoError(t, err)
	assert.Equal(t, GhostRemoval{Cluster: "streaming/broker", Brokers: []int32{0, 4}}, removal)

	for input, says := range map[string]string{
		`{}`:                                  "namespace/name",
		`null`:                                "bad request",
		`{"cluster":"broker"}`:                "namespace/name",
		`{"cluster":"a/b","broker":[1]}`:      "broker",
		`{"cluster":"a/b","dryRun":true}`:     "dryRun",
		`{"cluster":"a/b","brokers":[]}`:      "brokers is empty",
		`{"cluster":"a/b","brokers":["one"]}`: "a whole number",
	} {
		_, err := ParseGhostRemoval([]byte(input))
		assert.ErrorContains(t, err, says, input)
		assert.ErrorAs(t, err, new(*InputError), input)
	}
}
