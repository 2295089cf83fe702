package safety_test

import (
	"context"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/safety"
)

func TestTheFirstObjectionEndsAListAndNamesItsCheck(t *testing.T) {
	var ran []string
	check := func(name string, objection *safety.Objection, err error) safety.Checks[int] {
		return safety.Checks[int]{{Name: name, Evaluate: func(context.Context, int) (*safety.Objection, error) {
			ran = append(ran, name)
			return objection, err
		}}}
	}
	passes, objects, fails := check("passes", nil, nil), check("objects", &safety.Objection{Refusal: "no"}, nil), check("fails", nil, assert.AnError)

	objection, err := slices.Concat(passes, objects, fails).Run(t.Context(), 0)
	require.NoError(t, err)
	assert.Equal(t, &safety.Objection{Check: "objects", Refusal: "no"}, objection)
	assert.Equal(t, []string{"passes", "objects"}, ran)

	_, err = slices.Concat(fails, passes).Run(t.Context(), 0)
	assert.ErrorIs(t, err, assert.AnError, "a check that cannot read its evidence is no pass")
}

func TestTheManualNamesEveryCheck(t *testing.T) {
	page, err := os.ReadFile("../../docs/design/safety.md")
	require.NoError(t, err)
	for _, check := range slices.Concat(safety.MayDecommission, safety.MayStopAndKeepDisk, safety.MayStopAndLoseDisk, safety.MayScaleDown, safety.MayForceDelete, safety.MayDeletePVCs) {
		assert.Contains(t, string(page), "`"+check.Name+"`")
	}
	for _, check := range safety.MayRemoveMachine {
		assert.Contains(t, string(page), "`"+check.Name+"`")
	}
}
