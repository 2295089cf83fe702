package payloads

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARenamedFieldIsLostAndAnAddedOneIsNot(t *testing.T) {
	type pvc struct {
		Name string `json:"name"`
		UID  string `json:"claimUID"`
		Size int    `json:"size"`
	}
	lost, err := valuesLostInRoundTrip([]byte(`[{"name":"data","uid":"1"}]`), reflect.TypeFor[[]pvc]())
	require.NoError(t, err)
	assert.Equal(t, []string{`[].uid="1"`}, lost)

	_, err = valuesLostInRoundTrip([]byte(`[{"size":"1Gi"}]`), reflect.TypeFor[[]pvc]())
	assert.Error(t, err, "a field that changed its type")
}
