package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

// completionTimeout is how long a completion may block the shell.
const completionTimeout = 2 * time.Second

// completer returns the candidates for one flag or argument. A candidate may be followed by a tab and a description.
type completer func(ctx context.Context, command *cobra.Command, arguments []string) ([]string, error)

var flagCompleters = map[string]completer{
	"output":          fixedWords("text", "json"),
	"disk":            fixedWords(upgrade.DiskMove, upgrade.DiskKeep, upgrade.DiskRebuild),
	"strategy":        fixedWords(upgrade.StrategyEager, upgrade.StrategyLazy),
	"surge":           fixedWords(upgrade.Auto, upgrade.Never),
	"retire":          fixedWords(upgrade.Auto, upgrade.True, upgrade.False),
	"early-cordon":    fixedWords(upgrade.Auto, upgrade.True, upgrade.False),
	"max-unavailable": fixedWords("1", upgrade.Rack),
	"trigger":         fixedWords(upgrade.TriggerDrain, upgrade.TriggerHold),
	"provider":        configuredProviders,
	"gates":           configuredGates,
	"nodes":           nodeNames,
	"dead":            nodeNames,
	"selector":        nodeLabels,
}

// argumentCompleters has, for each command, one completer for each of its arguments.
var argumentCompleters = map[string][]completer{
	"status":    {allUpgradeIDs},
	"watch":     {allUpgradeIDs},
	"report":    {allUpgradeIDs},
	"cleanup":   {endedUpgradeIDs},
	"pause":     {runningUpgradeIDs},
	"resume":    {runningUpgradeIDs},
	"approve":   {runningUpgradeIDs},
	"abort":     {runningUpgradeIDs},
	"node-done": {runningUpgradeIDs, awaitedNodes},
	"rebuild":   {runningUpgradeIDs, nodesOfUpgrade},
}

// fileFlags lists the flags that complete to file names, with the file extensions that each flag suggests.
var fileFlags = map[string][]string{"file": {"yaml", "yml", "json"}, "html": {"html"}}

// addCompletion adds `decant completion`, and registers the completers for all flags and arguments.
func addCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.InitDefaultCompletionCmd()
	registerFlagCompleters(root, root.PersistentFlags())
	for _, command := range root.Commands() {
		registerFlagCompleters(command, command.Flags())
		if argumentCompleters[command.Name()] != nil {
			command.ValidArgsFunction = completeArgument
		}
		if command.HasSubCommands() {
			// This is `decant completion`. Cobra validates arguments only if a command has a run function. Without this
			// function, an unknown shell name would print the help and exit with 0.
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
}

// registerFlagCompleters registers the completers for a set of flags. It ignores cobra's errors, which only report a
// flag that does not exist or is already registered.
func registerFlagCompleters(command *cobra.Command, flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		switch flagCompleter := flagCompleters[flag.Name]; {
		case flag.Name == "state-dir":
			_ = command.MarkFlagDirname(flag.Name)
		case fileFlags[flag.Name] != nil:
			_ = command.MarkFlagFilename(flag.Name, fileFlags[flag.Name]...)
		case flagCompleter != nil && flag.Value.Type() != "bool":
			_ = command.RegisterFlagCompletionFunc(flag.Name, flagCompleter.complete)
		}
	})
}

func completeArgument(command *cobra.Command, arguments []string, typed string) ([]string, cobra.ShellCompDirective) {
	if completers := argumentCompleters[command.Name()]; len(arguments) < len(completers) {
		return completers[len(arguments)].complete(command, arguments, typed)
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// complete returns the candidates that begin with the typed text. If the text is a comma-separated list, complete works
// on its last item.
func (c completer) complete(command *cobra.Command, arguments []string, typed string) (candidates []string, _ cobra.ShellCompDirective) {
	earlierItems := typed[:strings.LastIndex(typed, ",")+1]
	for _, word := range c.candidatesWithinTimeout(command, arguments) {
		if strings.HasPrefix(earlierItems+word, typed) && !slices.Contains(strings.Split(earlierItems, ","), word) {
			candidates = append(candidates, earlierItems+word)
		}
	}
	return candidates, cobra.ShellCompDirectiveNoFileComp
}

// candidatesWithinTimeout returns the candidates, or none if the completer takes longer than completionTimeout. The
// completer runs in a goroutine that is then abandoned, because a kubeconfig's login plugin ignores cancellation.
func (c completer) candidatesWithinTimeout(command *cobra.Command, arguments []string) []string {
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	found := make(chan []string, 1)
	go func() {
		words, _ := c(ctx, command, arguments) // the user sees the same error when the command runs
		found <- words
	}()
	select {
	case words := <-found:
		return words
	case <-ctx.Done():
		return nil
	}
}

// allowRepeatedFlags turns off the check that rejects a flag that is given twice. During completion cobra parses the
// command line twice, so every flag would be rejected.
func allowRepeatedFlags(root *cobra.Command) {
	for _, command := range root.Commands() {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if setOnce, isSetOnce := flag.Value.(*setOnceValue); isSetOnce {
				flag.Value = setOnce.Value
			}
		})
	}
}

// maxCompletedIDs limits how many upgrade ids a completion suggests. Running upgrades come first.
const maxCompletedIDs = 100

var (
	allUpgradeIDs     = upgradeIDsInPhase(func(upgrade.Phase) bool { return true })
	endedUpgradeIDs   = upgradeIDsInPhase(upgrade.Phase.Ended)
	runningUpgradeIDs = upgradeIDsInPhase(func(phase upgrade.Phase) bool { return !phase.Ended() })

	awaitedNodes   = nodesFromStatus(func(status upgrade.Status) []string { return status.AwaitingNodes })
	nodesOfUpgrade = nodesFromStatus(nodeNamesInStatus)
)

func fixedWords[Word ~string](fixed ...Word) completer {
	return func(context.Context, *cobra.Command, []string) ([]string, error) {
		return lists.Map(fixed, func(word Word) string { return string(word) }), nil
	}
}

func configuredProviders(context.Context, *cobra.Command, []string) ([]string, error) {
	config, err := worker.LoadConfig()
	return append(slices.Sorted(maps.Keys(config.Providers)), upgrade.ProviderExternal), err
}

func configuredGates(context.Context, *cobra.Command, []string) ([]string, error) {
	config, err := worker.LoadConfig()
	return slices.Sorted(maps.Keys(config.Gates)), err
}

func nodeNames(ctx context.Context, _ *cobra.Command, _ []string) ([]string, error) {
	nodes, err := readNodeLabels(ctx)
	return slices.Sorted(maps.Keys(nodes)), err
}

func nodeLabels(ctx context.Context, _ *cobra.Command, _ []string) ([]string, error) {
	nodes, err := readNodeLabels(ctx)
	pairs := map[string]bool{}
	for _, labels := range nodes {
		for key, value := range labels {
			pairs[key+"="+value] = true
		}
	}
	return slices.Sorted(maps.Keys(pairs)), err
}

func readNodeLabels(ctx context.Context) (map[string]map[string]string, error) {
	kubernetes, err := worker.LoadKubernetes(kube.ReachAuto)
	if err != nil {
		return nil, err
	}
	defer kubernetes.Close()
	return kubernetes.NodeLabels(ctx)
}

// upgradeIDsInPhase returns a completer for the ids of the upgrades whose phase satisfies wanted.
func upgradeIDsInPhase(wanted func(upgrade.Phase) bool) completer {
	return func(ctx context.Context, command *cobra.Command, _ []string) (ids []string, _ error) {
		flags := temporalFlagsOf(command)
		if flags.local {
			return flags.unfinishedID()
		}
		temporal, err := flags.connect(ctx)
		if err != nil {
			return nil, err
		}
		defer temporal.close()
		summaries, err := temporal.List(ctx, maxCompletedIDs)
		for _, summary := range summaries {
			if wanted(summary.Phase) {
				ids = append(ids, cobra.CompletionWithDesc(summary.ID, fmt.Sprint(summary.Phase, " ", summary.Targets)))
			}
		}
		return ids, err
	}
}

// nodesFromStatus returns a completer for node names. The completer reads the status of the upgrade whose id is the
// command's first argument, and passes that status to pick. With --local, it suggests all nodes instead.
func nodesFromStatus(pick func(upgrade.Status) []string) completer {
	return func(ctx context.Context, command *cobra.Command, arguments []string) ([]string, error) {
		flags := temporalFlagsOf(command)
		if flags.local {
			return nodeNames(ctx, command, arguments)
		}
		temporal, err := flags.connect(ctx)
		if err != nil {
			return nil, err
		}
		defer temporal.close()
		status, err := temporal.Status(ctx, arguments[0])
		return pick(status), err
	}
}

func temporalFlagsOf(command *cobra.Command) *temporalFlags {
	local, _ := command.Flags().GetBool("local")
	stateDir, _ := command.Flags().GetString("state-dir")
	return &temporalFlags{local: local, stateDir: stateDir}
}

// unfinishedID returns the id of the unfinished --local upgrade, which is recorded in a file. The ids of other --local
// upgrades are known only to the local Temporal server, and completion must not start that server.
func (f *temporalFlags) unfinishedID() ([]string, error) {
	dir, err := f.resolveStateDir()
	if err != nil {
		return nil, err
	}
	recorded, err := readUnfinished(dir)
	if recorded == nil {
		return nil, err
	}
	return []string{recorded.ID}, nil
}
