package workflows

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestARebuildSignalIsAcceptedOnlyIfEveryFieldIsUnderstood(t *testing.T) {
	for input, want := range map[string]*upgrade.Rebuild{
		`"old-0"`:                                  {Node: "old-0"},
		`{"node":"old-0","by":"ci"}`:               {Node: "old-0"},
		`{"node":"old-0","dead":true}`:             {Node: "old-0", Dead: true},
		`{"node":"old-0","dead":"false"}`:          nil,
		`{"node":"old-0","dryRun":true,"by":"ci"}`: nil,
		`{"dead":true}`:                            nil,
		`["old-0"]`:                                nil,
		`""`:                                       nil,
		`null`:                                     nil,
	} {
		var argument any
		require.NoError(t, json.Unmarshal([]byte(input), &argument))
		if got, understood := parseRebuild(argument); assert.Equal(t, want != nil, understood, input) && understood {
			assert.Equal(t, *want, got)
		}
	}
}
