package system_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

func TestAnAnswerMustNameTheClusterThatWasPinned(t *testing.T) {
	var unpinned system.ConnectConfig
	assert.NoError(t, unpinned.CheckID("any"))
	assert.ErrorContains(t, unpinned.CheckID(""), "no cluster id")

	pinned := system.ConnectConfig{Ref: model.ClusterRef{ID: "pinned"}}
	assert.NoError(t, pinned.CheckID("pinned"))
	assert.ErrorContains(t, pinned.CheckID("other"), "belongs to cluster other")
}
