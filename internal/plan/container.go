package plan

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// flags are the values of a container's --flags, by name. One that stands alone has the value "".
type flags map[string][]string

func flagsOf(container corev1.Container) flags {
	found, words := flags{}, slices.Concat(container.Command, container.Args)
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

func (f flags) last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (f flags) isOn(name string) bool { return len(f[name]) > 0 && f.last(name) != "false" }

// imageOf leaves out the registry, which may be a mirror.
func imageOf(container corev1.Container) (name, tag string) {
	image, _, _ := strings.Cut(container.Image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}
