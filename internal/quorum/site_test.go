package quorum_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
)

func TestAnAnswerMustNameTheClusterThatWasPinned(t *testing.T) {
	var unpinned quorum.Site
	assert.NoError(t, unpinned.CheckID("any"))
	assert.ErrorContains(t, unpinned.CheckID(""), "no cluster id")

	pinned := quorum.Site{Ref: plan.ClusterRef{ID: "pinned"}}
	assert.NoError(t, pinned.CheckID("pinned"))
	assert.ErrorContains(t, pinned.CheckID("other"), "belongs to cluster other")
}
