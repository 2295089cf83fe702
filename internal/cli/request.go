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

// requestFlags are the request's fields as flags, and the file that they override.
type requestFlags struct {
	set  *pflag.FlagSet
	file string
}

func addRequestFlags(set *pflag.FlagSet) *requestFlags {
	flags := &requestFlags{set: pflag.NewFlagSet("request", pflag.ContinueOnError)}
	fields := flags.set
	fields.SortFlags, set.SortFlags = false, false
	fields.StringSlice("nodes", nil, "the nodes to upgrade, by name")
	fields.StringP("selector", "l", "", "the nodes to upgrade, by label")
	fields.String("provider", upgrade.ProviderExternal, "who upgrades the drained machine")
	fields.String("disk", string(upgrade.DiskMove), "what happens to the data on a local disk: move, keep or rebuild")
	fields.StringSlice("dead", nil, "nodes whose machines you know to be off for good, for a rebuild")
	fields.Bool("disk-survives", false, "whoever upgrades the machine leaves its disks intact")
	fields.String("strategy", string(upgrade.StrategyEager), "eager adds the new machine first, lazy removes the old one first")
	fields.String("surge", string(upgrade.Auto), "temporary brokers: auto, never or a count")
	fields.String("retire", string(upgrade.Auto), "move to a second StatefulSet for good: true, false or auto")
	fields.StringSlice("expect", nil, "what an upgraded node has: kubeletVersion=v1.35, osImage=NAME or labels.KEY=VALUE")
	fields.String("throttle", "", "limit on replica copying per broker per second, such as 100MiB")
	fields.String("settle", upgrade.DefaultSettle.String(), "how long the cluster must stay healthy after each broker")
	fields.String("max-unavailable", "1", "most nodes out of service at a time: a count, a percentage or rack")
	fields.String("early-cordon", string(upgrade.Auto), "cordon all the nodes first: true, false or auto")
	fields.Int("canary", 0, "wait for approval after this many nodes")
	fields.StringArray("windows", nil, `when a disruptive step may start, such as "Mon-Fri 22:00-06:00"; repeat for several`)
	fields.String("time-zone", "", "the windows' time zone, such as Europe/Berlin")
	fields.StringSlice("gates", nil, "gates in the worker's configuration that must be clear before each disruptive step")
	fields.StringSlice("allow-outage", nil, "topics that may be offline while a broker restarts, or *")
	fields.Bool("allow-bare-pods", false, "evict pods that no controller would recreate")
	fields.StringSlice("allow-data-loss-of", nil, "workloads, as namespace/name, whose data on the nodes may be lost; their PVCs are deleted with the machine")
	fields.Bool("allow-empty-dir-loss", false, "accept the loss of the data in any emptyDir but a broker's or a voter's")
	fields.Bool("allow-local-data-loss", false, "accept the loss of any data on the nodes but a broker's or a voter's; such PVCs are deleted with the machine")
	fields.Bool("replicas-owner-paused", false, "the operator or GitOps tool that owns the StatefulSet is paused")
	fields.Bool("balancer-paused", false, "Cruise Control's self-healing is off, where Decant cannot see that")
	fields.String("trigger", "", "somebody else has begun with the node: drain, or hold for a removal that the provider holds")
	fields.String("plan-fingerprint", "", "refuse unless the nodes are those of the plan with this fingerprint")
	fields.Bool("dry-run", false, "show the plan and change nothing")
	set.StringVarP(&flags.file, "file", "f", "", "a request in YAML or JSON, or - for standard input; flags override it")
	set.AddFlagSet(fields)
	set.VisitAll(func(flag *pflag.Flag) {
		if _, list := flag.Value.(pflag.SliceValue); !list {
			flag.Value = &once{Value: flag.Value}
		}
	})
	return flags
}

// once refuses a flag that is repeated, of which all but the last would be dropped,
// or empty, as an unset shell variable leaves it.
type once struct {
	pflag.Value
	given bool
}

func (o *once) Set(text string) error {
	switch {
	case o.given:
		return errors.New("it is given twice")
	case text == "":
		return errors.New("it is empty")
	}
	o.given = true
	return o.Value.Set(text)
}

// read passes flags through the parser that reads files, so that both are judged alike.
func (f *requestFlags) read(stdin io.Reader) (upgrade.Request, error) {
	request, err := f.readFile(stdin)
	if err != nil {
		return request, err
	}
	given := map[string]any{}
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			given[camelCase(flag.Name)] = valueOf(flag)
		}
	})
	for name, value := range given {
		if list, isList := value.([]string); isList && len(list) == 0 {
			return request, upgrade.BadInput("the flag for %s is empty", name)
		}
	}
	if pairs, set := given["expect"].([]string); set {
		request.Expect = nil // the flag replaces the file's, and is not merged with it
		if given["expect"], err = expectation(pairs); err != nil {
			return request, err
		}
	}
	if _, set := given["dryRun"]; request.DryRun && set {
		given["dryRun"] = true // nothing turns a file's dry run into a real one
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

// expectation turns key=value pairs into the object that a file would hold.
func expectation(pairs []string) (map[string]any, error) {
	fields, labels := map[string]any{}, map[string]any{}
	for _, pair := range pairs {
		key, value, paired := strings.Cut(pair, "=")
		into := fields
		if label, isLabel := strings.CutPrefix(key, "labels."); isLabel {
			key, into, fields["labels"] = label, labels, labels
		}
		if _, repeated := into[key]; !paired || repeated {
			return nil, upgrade.BadInput("--expect: %q is repeated, or is not a pair such as kubeletVersion=v1.35 or labels.pool=new", pair)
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

func valueOf(flag *pflag.Flag) any {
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
