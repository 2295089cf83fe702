package cli

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/decant/decant/upgrade"
)

// requestFlags has one flag for each field of the request, and the path of the request file. The flags override the
// file.
type requestFlags struct {
	fields *pflag.FlagSet
	file   string
}

func addRequestFlags(set *pflag.FlagSet) *requestFlags {
	flags := &requestFlags{fields: pflag.NewFlagSet("request", pflag.ContinueOnError)}
	fields := flags.fields
	fields.SortFlags, set.SortFlags = false, false
	fields.StringSlice("nodes", nil, "names of the nodes to upgrade")
	fields.StringP("selector", "l", "", "label selector for the nodes to upgrade, such as pool=old")
	fields.String("provider", upgrade.ProviderExternal, "who upgrades each drained machine: a provider in the configuration, or external if you do it")
	fields.String("disk", string(upgrade.DiskMove),
		"what to do with a broker's local disk: move (empty it, then delete it), keep (restart on it) or rebuild (delete it, then re-replicate)")
	fields.StringSlice("dead", nil, "nodes whose machines you know to be permanently off; only with --disk rebuild")
	fields.Bool("disk-survives", false, "confirm that upgrading a machine leaves its disks intact; only with --disk keep")
	fields.String("strategy", string(upgrade.StrategyEager), "how to replace a machine: eager adds the new machine first, lazy removes the old machine first")
	fields.String("surge", string(upgrade.Auto), "how many temporary brokers to add, to receive the replicas: auto, never or a count")
	fields.String("retire", string(upgrade.Auto), "move the replicas to a second StatefulSet, and remove the old brokers permanently: true, false or auto")
	fields.StringSlice("expect", nil,
		"what an upgraded node looks like: kubeletVersion=v1.35, osImage=NAME or labels.KEY=VALUE; nodes that already match are skipped")
	fields.String("throttle", upgrade.ThrottleAuto.String(),
		"limit on replica copying: auto to follow the clients' latency, cluster for the cluster's own limit, or a rate for each broker such as 100MiB")
	fields.String("settle", upgrade.DefaultSettle.String(), "how long the cluster must stay healthy after each broker")
	fields.String("max-unavailable", "1", "how many nodes may be out of service at a time: a count, a percentage, or rack for one rack's nodes")
	fields.String("early-cordon", string(upgrade.Auto), "cordon all the nodes before the first is drained: true, false or auto")
	fields.Int("canary", 0, `upgrade this many nodes, and then wait for "decant approve"`)
	fields.StringArray("windows", nil, `maintenance window in which a disruptive step may start, such as "Mon-Fri 22:00-06:00"; can be repeated`)
	fields.String("time-zone", "", "time zone of --windows, such as Europe/Berlin")
	fields.StringSlice("gates", nil, "gates in the worker's configuration that must have no firing alerts before each disruptive step")
	fields.StringSlice("allow-outage", nil, "topics that may be offline while a broker restarts, or * for all topics")
	fields.Bool("allow-bare-pods", false, "evict pods that no controller would recreate")
	fields.StringSlice("allow-data-loss-of", nil,
		"workloads, as namespace/name, that may lose their data on the nodes; Decant deletes their PVCs once the machine is gone")
	fields.Bool("allow-empty-dir-loss", false, "let every workload except brokers and voters lose its data in emptyDir volumes")
	fields.Bool("allow-local-data-loss", false,
		"let every workload except brokers and voters lose its data on the nodes; Decant deletes their PVCs once the machine is gone")
	fields.Bool("replicas-owner-paused", false, "confirm that you have paused the operator or GitOps tool that owns the brokers' StatefulSet")
	fields.Bool("balancer-paused", false, "confirm that Cruise Control's self-healing is off, if Decant cannot check that itself")
	fields.String("trigger", "", "what started this upgrade: drain (an eviction) or hold (a cloud lifecycle hook); Decant normally sets this itself")
	fields.String("plan-fingerprint", "", "refuse to start unless the nodes are the same as in the plan with this fingerprint")
	fields.Bool("dry-run", false, "show the plan and change nothing")
	set.StringVarP(&flags.file, "file", "f", "", "read the request from this YAML or JSON file, or from standard input for -; other flags override the file")
	set.AddFlagSet(fields)
	set.VisitAll(func(flag *pflag.Flag) {
		if _, list := flag.Value.(pflag.SliceValue); !list {
			flag.Value = &setOnceValue{Value: flag.Value}
		}
	})
	return flags
}

// setOnceValue wraps a flag's value, and rejects the flag if it is given twice. pflag would silently use the last
// value. setOnceValue also rejects an empty value, which usually comes from an unset shell variable.
type setOnceValue struct {
	pflag.Value
	isGiven bool
}

func (v *setOnceValue) Set(text string) error {
	switch {
	case v.isGiven:
		return errors.New("the flag is given twice")
	case text == "":
		return errors.New("the value is empty")
	}
	v.isGiven = true
	return v.Value.Set(text)
}

// read builds the request from the file and the flags. It converts the flags to JSON and decodes that like a file, so
// that flags and files are validated in the same way.
func (f *requestFlags) read(stdin io.Reader) (upgrade.Request, error) {
	request, err := f.readFile(stdin)
	if err != nil {
		return request, err
	}
	given := map[string]any{}
	f.fields.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			given[camelCase(flag.Name)] = jsonValueOf(flag)
		}
	})
	for name, value := range given {
		if list, isList := value.([]string); isList && len(list) == 0 {
			return request, upgrade.BadInput("the flag for %s is empty; give it a value, or leave it out", name)
		}
	}
	if pairs, isGiven := given["expect"].([]string); isGiven {
		request.Expect = nil // the flag replaces the file's value, and is not merged with it
		given["expect"], err = parseExpect(pairs)
		if err != nil {
			return request, err
		}
	}
	if _, isGiven := given["dryRun"]; request.DryRun && isGiven {
		given["dryRun"] = true // no flag may turn a file's dry run into a real run
	}
	encoded, err := json.Marshal(given)
	if err != nil {
		return request, err
	}
	if _, err := upgrade.DecodeRequest(encoded); err != nil {
		return request, err
	}
	if err := json.Unmarshal(encoded, &request); err != nil {
		return request, err
	}
	return request.WithDefaults(), request.Validate()
}

// parseExpect turns the key=value pairs of --expect into the object that a request file would contain.
func parseExpect(pairs []string) (map[string]any, error) {
	fields, labels := map[string]any{}, map[string]any{}
	for _, pair := range pairs {
		key, value, isPair := strings.Cut(pair, "=")
		into := fields
		if label, isLabel := strings.CutPrefix(key, "labels."); isLabel {
			key, into = label, labels
			fields["labels"] = labels
		}
		if _, repeated := into[key]; !isPair || repeated {
			return nil, upgrade.BadInput("--expect: %q is repeated, or is not a KEY=VALUE pair such as kubeletVersion=v1.35 or labels.pool=new", pair)
		}
		into[key] = value
	}
	return fields, nil
}

func (f *requestFlags) readFile(stdin io.Reader) (upgrade.Request, error) {
	var data []byte
	var err error
	switch f.file {
	case "":
		return upgrade.Request{}, nil
	case "-":
		data, err = io.ReadAll(stdin)
	default:
		data, err = os.ReadFile(f.file)
	}
	if err != nil {
		return upgrade.Request{}, upgrade.BadInput("cannot read the request: %v", err)
	}
	return upgrade.DecodeRequest(data)
}

func jsonValueOf(flag *pflag.Flag) any {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return append([]string{}, list.GetSlice()...)
	}
	if flag.Value.Type() == "string" {
		return flag.Value.String()
	}
	return json.RawMessage(flag.Value.String())
}

func camelCase(kebab string) string {
	words := strings.Split(kebab, "-")
	for i := 1; i < len(words); i++ {
		words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
	}
	return strings.Join(words, "")
}
