package upgrade

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a time.Duration that is written with its unit, such as "30s". A number without a unit is rejected.
type Duration time.Duration

// ParseDuration reads a non-negative duration with its unit.
func ParseDuration(text string) (Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf("%s has no unit: write %ss for seconds or %sm for minutes", text, text, text)
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 30s, 5m or 1h30m", text)
	}
	return Duration(parsed), nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON writes the duration with its unit.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON accepts the same text as ParseDuration.
func (d *Duration) UnmarshalJSON(data []byte) (err error) {
	*d, err = ParseDuration(scalarText(data))
	return err
}

// Bytes is an amount of data.
type Bytes int64

var binaryUnits = []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}

// String formats the amount in a binary unit, with at most one decimal.
func (b Bytes) String() string {
	amount, unit := float64(b), 0
	for amount >= 1024 && unit < len(binaryUnits)-1 {
		amount /= 1024
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", amount), ".0") + " " + binaryUnits[unit]
}

// Rate is bytes per second, written with its unit, such as "100MiB".
type Rate int64

var (
	ratePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([A-Za-z]+)(?:/s)?$`)
	rateUnits   = map[string]float64{
		"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9,
		"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30,
	}
)

// ParseRate reads a positive rate with its unit.
func ParseRate(text string) (Rate, error) {
	if match := ratePattern.FindStringSubmatch(text); match != nil {
		amount, err := strconv.ParseFloat(match[1], 64)
		if rate := amount * rateUnits[match[2]]; err == nil && rate >= 1 && rate < math.MaxInt64 {
			return Rate(rate), nil
		}
	}
	return 0, fmt.Errorf("%q is not a positive amount of bytes with a unit, such as 100MiB or 1GB", text)
}

func (r Rate) String() string {
	if keyword, isKeyword := throttleKeywords[r]; isKeyword {
		return keyword
	}
	return Bytes(r).String() + "/s"
}

// MarshalJSON writes the rate exactly, in the largest unit that divides it.
func (r Rate) MarshalJSON() ([]byte, error) {
	if keyword, isKeyword := throttleKeywords[r]; isKeyword {
		return json.Marshal(keyword)
	}
	const largestUnit = 3 // GiB
	amount, unit := int64(r), 0
	for amount%1024 == 0 && unit < largestUnit {
		amount /= 1024
		unit++
	}
	return json.Marshal(strconv.FormatInt(amount, 10) + binaryUnits[unit])
}

// UnmarshalJSON accepts the same text as ParseRate, and the keywords auto and cluster.
func (r *Rate) UnmarshalJSON(data []byte) (err error) {
	text := scalarText(data)
	for rate, keyword := range throttleKeywords {
		if text == keyword {
			*r = rate
			return nil
		}
	}
	if *r, err = ParseRate(text); err != nil && !strings.ContainsAny(text, "0123456789") {
		return fmt.Errorf("%q is not auto, cluster or a rate such as 100MiB", text)
	}
	return err
}

// Choice is a setting that can be a keyword, a number or a boolean, such as auto, 2 or false.
type Choice string

// Count returns the choice as a number, and reports whether it is a positive integer.
func (c Choice) Count() (int, bool) {
	count, err := strconv.Atoi(string(c))
	return count, err == nil && count > 0
}

// UnmarshalJSON accepts the value with or without quotes.
func (c *Choice) UnmarshalJSON(data []byte) error {
	*c = Choice(scalarText(data))
	return nil
}

func scalarText(data []byte) string {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return string(data)
	}
	return text
}
