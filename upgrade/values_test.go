package upgrade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARateNeedsAnUnambiguousUnit(t *testing.T) {
	for text, want := range map[string]Rate{"100MiB": 100 << 20, "100Mi": 100 << 20, "100 MB/s": 100e6, "1.5GiB": 3 << 29, "1B": 1} {
		got, err := ParseRate(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "100", "100M", "100Mb", "100Mbps", "1,5GiB", "0MiB", "0.1B", "-1MiB", "100MiB/min", "99999999999GiB"} {
		_, err := ParseRate(text)
		require.ErrorContains(t, err, "such as 100MiB", text)
	}
}

func TestADurationNeedsAUnit(t *testing.T) {
	got, err := ParseDuration("1h30m")
	require.NoError(t, err)
	require.Equal(t, Duration(90*time.Minute), got)
	for text, want := range map[string]string{
		"30": "write 30s for seconds or 30m for minutes", "0": "has no unit", "1.5": "has no unit",
		"": "not a duration", "-5s": "not a duration", "1d": "not a duration", "1m30": "not a duration",
	} {
		_, err := ParseDuration(text)
		require.ErrorContains(t, err, want, text)
	}
}
