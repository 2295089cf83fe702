package window_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/window"
)

func TestOpenAndNext(t *testing.T) {
	// 2026-06-01 is a Monday. Berlin skips 02:00-03:00 on 2026-03-29 and repeats it on 2026-10-25.
	const open = ""
	for _, c := range []struct{ name, window, zone, now, next string }{
		{"the start is inside", "22:00-06:00", "UTC", "2026-06-01T22:00:00Z", open},
		{"just before the start", "22:00-06:00", "UTC", "2026-06-01T21:59:59.5Z", "2026-06-01T22:00:00Z"},
		{"the end is outside", "22:00-06:00", "UTC", "2026-06-01T06:00:00Z", "2026-06-01T22:00:00Z"},
		{"Friday night runs into Saturday", "Mon-Fri 22:00-06:00", "UTC", "2026-06-06T05:59:59Z", open},
		{"Monday morning belongs to Sunday", "Mon-Fri 22:00-06:00", "UTC", "2026-06-01T03:00:00Z", "2026-06-01T22:00:00Z"},
		{"the end of a whole day", "Sat 00:00-24:00", "UTC", "2026-06-06T23:59:59Z", open},
		{"after a whole day", "Sat 00:00-24:00", "UTC", "2026-06-07T00:00:00Z", "2026-06-13T00:00:00Z"},
		{"an end at midnight", "Sat 22:00-00:00", "UTC", "2026-06-07T00:00:00Z", "2026-06-13T22:00:00Z"},
		{"inside a range over the weekend", "Fri-Mon 02:00-05:00", "UTC", "2026-06-07T03:00:00Z", open},
		{"outside a range over the weekend", "Fri-Mon 02:00-05:00", "UTC", "2026-06-02T03:00:00Z", "2026-06-05T02:00:00Z"},
		{"loose spelling", " saturday, SUN  2:00 - 5:00 ", "UTC", "2026-06-06T05:00:00Z", "2026-06-07T02:00:00Z"},
		{"the day is the zone's", "Tue 00:00-01:00", "Asia/Kathmandu", "2026-06-01T18:00:00Z", "2026-06-02T00:00:00+05:45"},
		{"a skipped start", "02:30-05:00", "Europe/Berlin", "2026-03-29T00:00:00Z", "2026-03-29T03:00:00+02:00"},
		{"a skipped window", "Sun 02:00-03:00", "Europe/Berlin", "2026-03-22T02:00:00Z", "2026-04-05T02:00:00+02:00"},
		{"a short night", "22:00-06:00", "Europe/Berlin", "2026-03-29T04:00:00Z", "2026-03-29T22:00:00+02:00"},
		{"a long night", "22:00-06:00", "Europe/Berlin", "2026-10-25T04:59:00Z", open},
		{"a repeated hour, first", "02:00-02:30", "Europe/Berlin", "2026-10-24T23:00:00Z", "2026-10-25T02:00:00+02:00"},
		{"a repeated hour, second", "02:00-02:30", "Europe/Berlin", "2026-10-25T00:30:00Z", "2026-10-25T02:00:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			schedule, err := window.Parse([]string{c.window}, c.zone)
			require.NoError(t, err)
			now, err := time.Parse(time.RFC3339, c.now)
			require.NoError(t, err)
			require.Equal(t, c.next == open, schedule.IsOpen(now))
			if c.next == open {
				require.True(t, schedule.NextOpen(now).Equal(now))
			} else {
				require.Equal(t, c.next, schedule.NextOpen(now).Format(time.RFC3339Nano))
			}
		})
	}
}

func TestNoWindowsIsAlwaysOpen(t *testing.T) {
	schedule, err := window.Parse(nil, "")
	require.NoError(t, err)
	now := time.Now()
	require.True(t, schedule.IsOpen(now))
	require.Equal(t, now, schedule.NextOpen(now))
	require.Equal(t, "always", schedule.String())
}

func TestString(t *testing.T) {
	schedule, err := window.Parse([]string{"Mon-Fri  22:00-06:00", "Sat,Sun 00:00-24:00"}, "Europe/Berlin")
	require.NoError(t, err)
	require.Equal(t, "Mon-Fri 22:00-06:00; Sat,Sun 00:00-24:00 (Europe/Berlin)", schedule.String())
}

func TestBadWindowsNameTheCauseAndAnExample(t *testing.T) {
	for text, cause := range map[string]string{
		"":                        "no times",
		"Sat":                     "no times",
		"22:00":                   "one start and one end",
		"01:00-02:00,03:00-04:00": "one start and one end",
		"10pm-6am":                `"10pm" is not a time`,
		"22:60-23:00":             `"22:60" is not a time`,
		"22:00-24:01":             `"24:01" is not a time`,
		"22:00-06:00 UTC":         `"06:00 UTC" is not a time`,
		"24:00-06:00":             "can only end",
		"06:00-06:00":             "never or all day",
		"Weekend 01:00-02:00":     `"Weekend" is not a day`,
		"Mon- 01:00-02:00":        "a day is missing",
		"Mon-Mon 01:00-02:00":     "one day or the whole week",
	} {
		_, err := window.Parse([]string{text}, "UTC")
		require.ErrorContains(t, err, cause, text)
		require.ErrorContains(t, err, `"Mon-Fri 22:00-06:00"`)
	}
}

func TestBadZones(t *testing.T) {
	for zone, cause := range map[string]string{"": "needs a time zone", "Local": "may differ", "localtime": "may differ", "Berlin": "unknown"} {
		_, err := window.Parse([]string{"22:00-06:00"}, zone)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, "Europe/Berlin")
	}
	_, err := window.Parse(nil, "UTC")
	require.ErrorContains(t, err, "without a window")
}

// This test draws schedules and times around daylight saving changes, including changes at midnight and by half an
// hour.
func TestNextIsTheFirstOpenInstant(t *testing.T) {
	windows := rapid.Custom(func(t *rapid.T) string {
		start := rapid.IntRange(0, 1439).Draw(t, "start")
		end := (start + rapid.IntRange(1, 1439).Draw(t, "length")) % 1440
		days := rapid.SampledFrom([]string{"", "Sun", "Sat", "Mon-Fri", "Fri-Mon", "Tue,Sun"}).Draw(t, "days")
		return fmt.Sprintf("%s %02d:%02d-%02d:%02d", days, start/60, start%60, end/60, end%60)
	})
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"}).Draw(t, "zone")
		schedule, err := window.Parse(rapid.SliceOfN(windows, 1, 3).Draw(t, "windows"), name)
		require.NoError(t, err)
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		_, change := time.Date(2026, time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 12, 0, 0, 0, zone).ZoneBounds()
		now := change.Add(time.Duration(rapid.IntRange(-8*86400, 86400).Draw(t, "seconds")) * time.Second).UTC()

		next := schedule.NextOpen(now)
		require.True(t, schedule.IsOpen(next))
		require.Equal(t, name, next.Location().String())
		require.WithinRange(t, next, now, now.AddDate(0, 0, 15))
		for at := next.Add(-time.Nanosecond); !at.Before(now); at = at.Add(-59 * time.Second) {
			if schedule.IsOpen(at) {
				t.Fatalf("open at %s, before %s", at, next)
			}
		}
	})
}
