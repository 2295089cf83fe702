// Package providertest has the helpers that the tests of several providers share.
package providertest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider"
)

// RequireRefusal requires an error that contains the text and is a Refusal.
func RequireRefusal(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.True(t, provider.IsRefusal(err), "not a refusal: %v", err)
}

// RequirePlainError requires an error that contains the text and is not a Refusal.
func RequirePlainError(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.False(t, provider.IsRefusal(err), "a refusal: %v", err)
}

// SetEnv sets environment variables, given as NAME=VALUE, until the test ends.
func SetEnv(t *testing.T, variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// Count returns how often an API method appears in a fake cloud's list of requests.
func Count(requests []string, method string) (count int) {
	for _, request := range requests {
		if request == method {
			count++
		}
	}
	return count
}
