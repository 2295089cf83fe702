package upgrade

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/decant/decant/internal/window"
)

// Validate returns an InputError if the request is invalid. It checks only the request itself, and reads nothing from
// Kubernetes or the brokers.
func (r Request) Validate() error {
	r = r.WithDefaults()
	err := cmp.Or(
		r.validateTargets(), r.validateSettings(), r.validateRebuild(),
		r.Expect.validate(), r.validateControls(), r.validateTrigger(), r.validateWorkloads(),
	)
	if err != nil {
		return BadInput("bad request: %v", err)
	}
	return nil
}

func (r Request) validateTargets() error {
	if len(r.Nodes) > 0 && r.Selector != "" {
		return errors.New("give nodes or selector, not both")
	}
	seen := map[string]bool{}
	for _, node := range r.Nodes {
		if len(validation.IsDNS1123Subdomain(node)) > 0 {
			return fmt.Errorf("nodes: %q is not a node name", node)
		}
		if seen[node] {
			return fmt.Errorf("nodes: %q is named twice", node)
		}
		seen[node] = true
	}
	if len(r.Nodes) > 0 {
		return nil
	}
	selector, err := labels.Parse(r.Selector)
	if err != nil {
		return fmt.Errorf("selector %q is not a label selector such as pool=old: %w", r.Selector, err)
	}
	if selector.Empty() {
		return errors.New("nodes and selector are both empty: name the nodes, or give a selector such as pool=old")
	}
	return nil
}

func (r Request) validateSettings() error {
	_, surgeIsCount := r.Surge.Count()
	switch {
	case r.Disk != DiskMove && r.Disk != DiskKeep && r.Disk != DiskRebuild:
		return fmt.Errorf("disk: %q is not supported; use %s, %s or %s", r.Disk, DiskMove, DiskKeep, DiskRebuild)
	case r.DiskSurvives && r.Disk != DiskKeep:
		return errors.New("diskSurvives is set, but this request would delete the disks; set disk: keep, or remove diskSurvives")
	case r.Disk != DiskMove && (surgeIsCount || r.Retire == True):
		return fmt.Errorf("disk: %s moves no replicas, so it cannot be combined with a surge count or with retire: true", r.Disk)
	case r.Strategy != StrategyEager && r.Strategy != StrategyLazy:
		return fmt.Errorf("strategy: %q is neither eager nor lazy", r.Strategy)
	case !isMaxUnavailable(r.MaxUnavailable):
		return fmt.Errorf("maxUnavailable: %q is not a positive count, a percentage or rack", r.MaxUnavailable)
	case !isBoolOrAuto(r.EarlyCordon):
		return fmt.Errorf("earlyCordon: %q is not true, false or auto", r.EarlyCordon)
	case !isBoolOrAuto(r.Retire):
		return fmt.Errorf("retire: %q is not true, false or auto", r.Retire)
	case r.Retire == True && surgeIsCount:
		return errors.New("retire: true moves the replicas to the second StatefulSet, so it cannot be combined with a surge count")
	case r.Surge != Auto && r.Surge != Never && !surgeIsCount:
		return fmt.Errorf("surge: %q is not auto, never or a positive count", r.Surge)
	case r.Throttle < 0 && throttleKeywords[r.Throttle] == "":
		return errors.New("throttle must not be negative")
	case *r.Settle < 0:
		return errors.New("settle must not be negative")
	}
	return nil
}

func (r Request) validateRebuild() error {
	switch {
	case r.Disk != DiskRebuild && len(r.Dead) > 0:
		return errors.New("the field dead requires `disk: rebuild`, because a dead node can only be rebuilt")
	case r.Disk == DiskRebuild && r.Throttle > 0:
		return errors.New("disk: rebuild cannot be combined with throttle set to a rate, which would prolong the time in which partitions lack a replica; remove throttle")
	}
	for _, node := range r.Dead {
		if len(validation.IsDNS1123Subdomain(node)) > 0 || len(r.Nodes) > 0 && !slices.Contains(r.Nodes, node) {
			return fmt.Errorf("dead: %q is not one of the request's nodes", node)
		}
	}
	return nil
}

func (r Request) validateControls() error {
	switch {
	case r.Canary < 0:
		return errors.New("canary must not be negative")
	case slices.Contains(r.Gates, ""):
		return errors.New("gates: a gate name is empty")
	case slices.Contains(r.AllowOutage, ""):
		return errors.New("allowOutage: a topic name is empty")
	}
	_, err := window.Parse(r.Windows, r.TimeZone)
	return err
}

func (r Request) validateWorkloads() error {
	for _, workload := range r.AllowDataLossOf {
		namespace, name, _ := strings.Cut(workload, "/")
		if len(validation.IsDNS1123Label(namespace)) > 0 || name != "*" && len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("allowDataLossOf: %.100q is not namespace/name or namespace/*; `decant plan` shows the names of the workloads",
				workload)
		}
	}
	return nil
}

func (r Request) validateTrigger() error {
	switch {
	case r.Trigger == "":
	case r.Trigger != TriggerDrain && r.Trigger != TriggerHold:
		return fmt.Errorf("trigger: %q is neither %s nor %s", r.Trigger, TriggerDrain, TriggerHold)
	case len(r.Nodes) != 1:
		return errors.New("trigger requires exactly one node, listed under nodes")
	case r.Expect != nil:
		return errors.New("trigger cannot be combined with expect, because expect could skip a node that is about to be removed")
	case (r.Trigger == TriggerDrain) != (r.Provider == ProviderExternal):
		return errors.New("`trigger: drain` requires `provider: external`, and `trigger: hold` requires the provider that has the lifecycle hook")
	}
	return nil
}

func isBoolOrAuto(choice Choice) bool { return choice == Auto || choice == True || choice == False }

func isMaxUnavailable(choice Choice) bool {
	number, isPercentage := strings.CutSuffix(string(choice), "%")
	count, isCount := Choice(number).Count()
	return choice == Rack || isCount && (!isPercentage || count <= 100)
}

func (e *Expect) validate() error {
	if e == nil {
		return nil
	}
	if strings.TrimSpace(e.KubeletVersion+e.OSImage) == "" && len(e.Labels) == 0 {
		return errors.New("expect is empty, so every node would be skipped: give kubeletVersion, osImage or labels")
	}
	if version := e.KubeletVersion; version != "" && (!strings.HasPrefix(version, "v") || !strings.Contains(strings.TrimSuffix(version, "."), ".")) {
		return fmt.Errorf("expect.kubeletVersion: %q is not a version such as v1.35 or v1.35.2", version)
	}
	for _, key := range slices.Sorted(maps.Keys(e.Labels)) {
		if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(e.Labels[key])) > 0 {
			return fmt.Errorf("expect.labels: %s=%s is not a valid Kubernetes label", key, e.Labels[key])
		}
	}
	return nil
}
