package lab

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRatesAreParsed(t *testing.T) {
	for text, want := range map[string]Rate{"0": 0, "1000": 1000, "16MiB": 16 << 20, "16Mi": 16 << 20, "6.4MB/s": 6_400_000, "512KiB/s": 512 << 10} {
		var got Rate
		assert.NoError(t, got.Set(text))
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "fast", "-1MiB", "16Mbit", "0.1", "99999999999GiB"} {
		assert.Error(t, new(Rate).Set(text), text)
	}
}

func TestLinksAndTrafficAreRefusedWhereTheyWouldMeanNothing(t *testing.T) {
	const link = 16 << 20
	for message, options := range map[string]Options{
		"require the system kafka":    {System: Redpanda, Link: link},
		"with a shape":                {Shape: Bitnami, Link: link},
		"with ZooKeeper":              {ZooKeeper: true, Link: link},
		"at least 256 KiB":            {Link: 1000},
		"between 100 bytes and":       {Traffic: 1},
		"100 % of each broker's link": {Link: link, Traffic: link},
	} {
		assert.ErrorContains(t, options.Validate(), message)
	}
	assert.NoError(t, Options{Brokers: 6, Link: link, Traffic: link, SecureListeners: true, Colocate: true}.Validate())
}
