package inventory

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Flags are the values of a container's --flags, by name. One that stands alone has the value "".
type Flags map[string][]string

func FlagsOf(container corev1.Container) Flags {
	found, words := Flags{}, slices.Concat(container.Command, container.Args)
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		if !isFlag {
			continue
		}
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		found[name] = append(found[name], value)
	}
	return found
}

func (f Flags) Last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (f Flags) IsOn(name string) bool { return len(f[name]) > 0 && f.Last(name) != "false" }

// ImageOf leaves out the registry, which may be a mirror.
func ImageOf(container corev1.Container) (name, tag string) {
	image, _, _ := strings.Cut(container.Image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}
