package mangle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMutantsAreVariedAndReproducible(t *testing.T) {
	sample := []byte("nodes: [old-0, old-1]")
	mutants := slices.Collect(Mutants(100, [][]byte{sample}, "null"))
	assert.Equal(t, mutants, slices.Collect(Mutants(100, [][]byte{sample}, "null")))
	assert.Equal(t, "nodes: [old-0, old-1]", string(mutants[0]))
	distinct := map[string]bool{}
	for _, mutant := range mutants {
		distinct[string(mutant)] = true
	}
	assert.Greater(t, len(distinct), 80)
}

func TestIncompleteJSONCoversEveryField(t *testing.T) {
	assert.Subset(t, IncompleteJSON(`[{"a":{"b":1},"c":true}]`), []string{
		``, `[]`, `[null]`, `[{"c":true}]`, `[{"a":{},"c":true}]`, `[{"a":{"b":null},"c":true}]`, `[{"a":{"b":1},"c":""}]`, `[{"a":{"b":1},"c":true}`,
	})
}
