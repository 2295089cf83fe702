package kafka

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf16"
)

// properties is the content of a Java properties file.
type properties map[string]any

func (p properties) with(more properties) properties {
	merged := maps.Clone(p)
	maps.Copy(merged, more)
	return merged
}

func (p properties) write(path string) error { return os.WriteFile(path, p.text(), 0o600) }

func (p properties) text() (text []byte) {
	for _, key := range slices.Sorted(maps.Keys(p)) {
		text = fmt.Appendf(text, "%s=%s\n", key, escape(fmt.Sprint(p[key])))
	}
	return text
}

// escape makes a value safe in a properties file, which Java reads as Latin-1.
func escape(value string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(value)) {
		if unit < ' ' || unit > '~' || unit == '\\' {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		} else {
			escaped.WriteRune(rune(unit))
		}
	}
	return escaped.String()
}

// ParseProperties reads the NAME=VALUE lines of a properties file. If a name is repeated, its last value wins.
func ParseProperties(text string) map[string]string {
	parsed := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), "="); found && !strings.HasPrefix(name, "#") {
			parsed[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return parsed
}

// FormatProperties returns the text of a properties file with these settings.
func FormatProperties(settings map[string]any) string { return string(properties(settings).text()) }
