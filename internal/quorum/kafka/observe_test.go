package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseVoters(t *testing.T) {
	assert.Equal(t, map[int32]string{0: "controller-0.kraft", 1: "10.0.0.1", 2: "fd00::2"},
		parseVoters("0@controller-0.kraft:9093, 1@10.0.0.1:9093,2@[fd00::2]:9093"))
	for _, malformed := range []string{"", "host:9093", "x@host:9093", "1@host"} {
		assert.Empty(t, parseVoters(malformed), malformed)
	}
}
