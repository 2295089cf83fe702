package redpanda

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/decant/decant/test/lab/image"
	"github.com/decant/decant/test/lab/kubelet"
)

// fakeRpkScript replaces rpk in the init containers. It records each `config set` in a file, and runInitScript applies
// those changes afterwards. The only other command that it accepts is `tune`.
const fakeRpkScript = `#!/bin/sh
case "$#: $1 $2 $3 $5" in
  "3: redpanda tune all ") ;;
  "7: redpanda config --config set") printf '%s\0' "$4" "$6" "$7" >> rpk-changes ;;
  *) echo "the lab's fake rpk does not support: $*" >&2; exit 1 ;;
esac
`

var settingPath = regexp.MustCompile(`^(\w+)\.(\w+)(?:\[(\d+)\])?$`)

// runInitScript runs an init container of Redpanda's image. It then applies the `config set` commands that the fake rpk
// recorded during the run.
func runInitScript(ctx context.Context, bundle *image.Bundle) (kubelet.Container, error) {
	if err := bundle.RunShell(ctx); err != nil {
		return bundle.FailedContainer(err), nil
	}
	changes, _ := bundle.ReadFile("rpk-changes") // the file is missing if the script changed nothing
	for change := range slices.Chunk(strings.Split(changes, "\x00"), 3) {
		if len(change) < 3 {
			break // the empty string after the last separator
		}
		if err := setInFile(bundle.HostPath(change[0]), change[1], change[2]); err != nil {
			return bundle.FailedContainer(fmt.Errorf("rpk is unable to set %s: %w", change[1], err)), nil
		}
	}
	return kubelet.Completed, nil
}

func setInFile(file, setting, value string) error {
	var config object
	content, err := os.ReadFile(file)
	if err == nil {
		err = yaml.Unmarshal(content, &config)
	}
	if err == nil {
		err = setValue(config, setting, value)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(file, []byte(ToYAML(config)), 0o600)
}

// setValue changes a setting. The setting's name is SECTION.KEY, or SECTION.KEY[INDEX] for an entry in a list of
// listeners. As with rpk, an index just past the end of the list appends an entry, and an empty value gives a listener
// with no address and no port.
func setValue(config object, setting, value string) error {
	match := settingPath.FindStringSubmatch(setting)
	if match == nil || config == nil {
		return fmt.Errorf("the lab's fake rpk does not support the setting %s", setting)
	}
	section, _ := config[match[1]].(object)
	if section == nil {
		section = object{}
		config[match[1]] = section
	}
	if match[3] == "" {
		section[match[2]] = value
		return nil
	}
	list, _ := section[match[2]].([]any)
	index, _ := strconv.Atoi(match[3]) // the pattern matches only digits
	if index > len(list) {
		return fmt.Errorf("index %d is out of bounds for a list of %d", index, len(list))
	}
	var entry struct {
		Name    string `json:"name,omitempty"`
		Address string `json:"address"`
		Port    int    `json:"port,omitempty"`
	}
	if err := yaml.Unmarshal([]byte(value), &entry); err != nil {
		return err
	}
	section[match[2]] = slices.Replace(list, index, min(index+1, len(list)), any(entry))
	return nil
}
