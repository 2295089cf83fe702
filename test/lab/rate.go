package lab

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Rate is a number of bytes per second. It is also the value of a flag, such as 16MiB or 6.4MB/s.
type Rate int64

const maxRate = 1 << 40

var (
	ratePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmg]i?)?b?(?:/s)?$`)
	rateUnits   = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
)

// Set implements flag.Value.
func (r *Rate) Set(text string) error {
	if match := ratePattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		number, err := strconv.ParseFloat(match[1], 64)
		if rate := number * rateUnits[match[2]]; err == nil && rate <= maxRate && (rate >= 1 || rate == 0) {
			*r = Rate(rate)
			return nil
		}
	}
	return fmt.Errorf("%q is not a number of bytes per second, such as 16MiB", text)
}

func (r Rate) String() string {
	if r == 0 {
		return "0"
	}
	return fmt.Sprintf("%.4gMiB", float64(r)/(1<<20))
}

// Type names the value in a command's help.
func (Rate) Type() string { return "rate" }
