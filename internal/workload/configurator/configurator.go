// Package configurator reads and extends the start-up script of the Redpanda Helm chart.
//
// The chart renders a list of advertised addresses for each external listener, with one entry for each of the
// StatefulSet's pods. A pod takes the entry at its ordinal. A pod whose ordinal is past the end of a list gets an empty
// address, and Redpanda then refuses to start.
package configurator

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ScriptKey is the script's key in its Secret.
const ScriptKey = "configurator.sh"

// addedByDecant ends each appended line, so that exactly those lines can be removed again.
const addedByDecant = " # added by Decant for a surge broker"

var (
	beginsList = regexp.MustCompile(`^(ADVERTISED_[A-Z]+_ADDRESSES)=\(\)$`)
	addsEntry  = regexp.MustCompile(`^(ADVERTISED_[A-Z]+_ADDRESSES)\+=\(("\{.*\}")\)$`)
	takesEntry = regexp.MustCompile(`^rpk .* "\$\{(ADVERTISED_[A-Z]+_ADDRESSES)\[\$POD_ORDINAL\]\}"$`)
	// otherUseOfOrdinal matches a line that mentions an address list, or that picks a value by the pod's ordinal. It is
	// tried last, to reject the lines that the patterns above do not explain.
	otherUseOfOrdinal = regexp.MustCompile(`ADVERTISED_[A-Z]+_ADDRESSES|(\[|\bcase\s+)"?\$?\{?(POD_ORDINAL|BROKER_INDEX)\b`)
)

// ErrPerBrokerAddresses means that the chart's values give each broker its own address or port, so that Decant cannot
// derive one for a new broker.
var ErrPerBrokerAddresses = errors.New("the chart's values list an outside address or port for each broker")

// SecretOf names the Secret that contains the pod's start-up script. It returns "" if no init container runs that
// script.
func SecretOf(pod *corev1.PodSpec) string {
	for _, container := range pod.InitContainers {
		for _, variable := range container.Env {
			if variable.Name != "CONFIGURATOR_SCRIPT" {
				continue
			}
			for _, mount := range container.VolumeMounts {
				i := slices.IndexFunc(pod.Volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name && volume.Secret != nil })
				if i >= 0 && path.Clean(mount.MountPath) == path.Dir(variable.Value) {
					return pod.Volumes[i].Secret.SecretName
				}
			}
		}
	}
	return ""
}

// addressList is the script's list of addresses for one listener.
type addressList struct {
	name    string
	entries []string
	// lastEntryLine is the index of the script's line that adds the last entry.
	lastEntryLine int
}

// Extend returns the script with at least podCount entries in every address list. It only adds lines.
func Extend(script string, podCount int) (string, error) {
	lines := strings.Split(script, "\n")
	lists, err := parseAddressLists(lines)
	if err != nil {
		return "", err
	}
	for _, list := range slices.Backward(lists) {
		missing := podCount - len(list.entries)
		if missing <= 0 {
			continue
		}
		// A list can be extended only if it repeats one entry that uses a variable, such as the pod's name. The chart
		// renders such an entry once for every pod.
		entry := list.entries[0]
		if len(slices.Compact(slices.Clone(list.entries))) > 1 || !strings.Contains(entry, "$") {
			return "", ErrPerBrokerAddresses
		}
		added := fmt.Sprintf("%s+=(%s)%s", list.name, entry, addedByDecant)
		lines = slices.Insert(lines, list.lastEntryLine+1, slices.Repeat([]string{added}, missing)...)
	}
	return strings.Join(lines, "\n"), nil
}

// Restore removes the entries that Extend added, except those of the first podCount pods, which are still in use.
func Restore(script string, podCount int) string {
	var kept []string
	entries := 0
	for line := range strings.SplitSeq(script, "\n") {
		switch statement := statementOf(line); {
		case beginsList.MatchString(statement):
			entries = 0
		case addsEntry.MatchString(statement):
			entries++
			if entries > podCount && strings.HasSuffix(line, addedByDecant) {
				continue
			}
		}
		kept = append(kept, line)
	}
	return strings.Join(kept, "\n")
}

func statementOf(line string) string {
	return strings.TrimSpace(strings.TrimSuffix(line, addedByDecant))
}

// parseAddressLists finds the script's address lists. Its errors never quote a line, because the script is stored in a Secret.
func parseAddressLists(lines []string) ([]addressList, error) {
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, "advertised_kafka_api") }) {
		return nil, errors.New("it does not set advertised_kafka_api")
	}
	var lists []addressList
	var current *addressList
	for i, line := range lines {
		statement := statementOf(line)
		begun, added := beginsList.FindStringSubmatch(statement), addsEntry.FindStringSubmatch(statement)
		taken := takesEntry.FindStringSubmatch(statement)
		switch {
		case strings.HasPrefix(statement, "#"):
		case begun != nil && current == nil:
			current = &addressList{name: begun[1]}
		case added != nil && current != nil && added[1] == current.name:
			current.entries, current.lastEntryLine = append(current.entries, added[2]), i
		case taken != nil && current != nil && taken[1] == current.name && len(current.entries) > 0:
			lists, current = append(lists, *current), nil
		case otherUseOfOrdinal.MatchString(statement):
			return nil, fmt.Errorf("its line %d picks a value by the pod's ordinal in a way that the Redpanda chart does not", i+1)
		}
	}
	if current != nil {
		return nil, fmt.Errorf("it fills %s and never takes the pod's entry from it", current.name)
	}
	return lists, nil
}
