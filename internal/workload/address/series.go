package address

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// sample is one pod's value of some setting, such as its Service's name or its port.
type sample struct {
	Pod
	value string
}

const podPlaceholder = "\x00"

var (
	digitsOrOther = regexp.MustCompile(`\d+|\D+`)
	ipAddress     = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+|[0-9a-f]*::[0-9a-f]+`)
)

// extrapolate predicts another pod's value from the samples, and reports whether the samples follow a pattern. The
// values may differ by the pod's name, and by numbers that rise with the ordinal. Different IP addresses never count as
// a pattern, because the next address may belong to anybody.
func extrapolate(samples []sample, pod Pod) (string, bool) {
	first := samples[0]
	var parts [][]string
	for _, s := range samples {
		if ipAddress.MatchString(s.value) && s.value != first.value {
			return "", false
		}
		parts = append(parts, digitsOrOther.FindAllString(withPodPlaceholder(s.value, s.Name), -1))
	}
	if slices.ContainsFunc(parts, func(p []string) bool { return len(p) != len(parts[0]) }) {
		return "", false
	}
	var value strings.Builder
	for i, part := range parts[0] {
		if !slices.ContainsFunc(parts, func(p []string) bool { return p[i] != part }) {
			value.WriteString(part)
			continue
		}
		base, _ := strconv.Atoi(part) // the loop below rejects a part that is not a number
		numberFor := func(ordinal int32) string { return fmt.Sprintf("%0*d", len(part), base+int(ordinal-first.Ordinal)) }
		for j, s := range samples {
			if parts[j][i] != numberFor(s.Ordinal) {
				return "", false
			}
		}
		value.WriteString(numberFor(pod.Ordinal))
	}
	return strings.ReplaceAll(value.String(), podPlaceholder, pod.Name), true
}

// withPodPlaceholder replaces the pod's name in a value. It matches whole ordinals: broker-1 does not match broker-10.
func withPodPlaceholder(value, pod string) string {
	return regexp.MustCompile(regexp.QuoteMeta(pod)+`(\D|$)`).ReplaceAllString(value, podPlaceholder+"$1")
}

func valuesOf(samples []sample) []string {
	values := make([]string, len(samples))
	for i, s := range samples {
		values[i] = s.value
	}
	return values
}

func allEqual(samples []sample) bool { return len(slices.Compact(valuesOf(samples))) == 1 }
