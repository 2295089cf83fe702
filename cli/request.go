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
	fields.String("disk", string(upgrade.DiskMove), "what happens to the data on a local disk")
	fields.String("strategy", string(upgrade.StrategyEager), "eager adds the new machine first, lazy removes the old one first")
	fields.String("surge", string(upgrade.Auto), "temporary brokers: auto, never or a count")
	fields.String("throttle", "", "limit on replica copying per broker per second, such as 100MiB")
	fields.String("settle", upgrade.DefaultSettle.String(), "how long the cluster must stay healthy after each broker")
	fields.String("max-unavailable", "1", "most nodes in work at a time: a count, a percentage or rack")
	fields.String("early-cordon", string(upgrade.Auto), "auto or false")
	fields.Int("canary", 0, "must be 0")
	fields.Bool("allow-bare-pods", false, "evict pods that no controller would recreate")
	fields.Bool("allow-empty-dir-loss", false, "evict pods, other than brokers, that have an emptyDir")
	fields.Bool("allow-local-data-loss", false, "evict pods, other than brokers, that keep any data on the node")
	fields.Bool("replicas-owner-paused", false, "the operator or GitOps tool that owns the StatefulSet is paused")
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
