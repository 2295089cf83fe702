package system_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

func TestAnAnswerMustHaveTheRecordedClusterID(t *testing.T) {
	var unrecorded system.ConnectConfig
	assert.NoError(t, unrecorded.CheckClusterID("any"))
	assert.ErrorContains(t, unrecorded.CheckClusterID(""), "no cluster id")

	recorded := system.ConnectConfig{Ref: model.ClusterRef{ID: "recorded"}}
	assert.NoError(t, recorded.CheckClusterID("recorded"))
	assert.ErrorContains(t, recorded.CheckClusterID("other"), "belongs to cluster other")
}
