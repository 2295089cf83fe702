package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/decant/decant/upgrade"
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

var argumentCompleters = map[string][]completer{
	"status":    {anyUpgrade},
	"watch":     {anyUpgrade},
	"report":    {anyUpgrade},
	"cleanup":   {endedUpgrade},
	"pause":     {runningUpgrade},
	"resume":    {runningUpgrade},
	"approve":   {runningUpgrade},
	"abort":     {runningUpgrade},
	"node-done": {runningUpgrade, awaitedNodes},
	"rebuild":   {runningUpgrade, upgradeNodes},
}

// fileFlags are the only flags that complete to file names, each with the extensions to offer.
var fileFlags = map[string][]string{"file": {"yaml", "yml", "json"}, "html": {"html"}}

// addCompletion adds `decant completion`, and registers the completers for all flags and arguments.
func addCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.InitDefaultCompletionCmd()
	completeFlags(root, root.PersistentFlags())
	for _, command := range root.Commands() {
		completeFlags(command, command.Flags())
		if completers := argumentCompleters[command.Name()]; completers != nil {
			command.ValidArgsFunction = completeArguments(completers)
		}
		if command.HasSubCommands() {
			// Cobra validates arguments only for a runnable command. Otherwise an unknown shell would print the help
			// and exit with 0.
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
}

// completeFlags registers the completers for a set of flags. It ignores cobra's errors, which only report a flag that
// does not exist or is already registered.
func completeFlags(command *cobra.Command, flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		switch find := flagCompleters[flag.Name]; {
		case flag.Name == "state-dir":
			_ = command.MarkFlagDirname(flag.Name)
		case fileFlags[flag.Name] != nil:
			_ = command.MarkFlagFilename(flag.Name, fileFlags[flag.Name]...)
		case find != nil && flag.Value.Type() != "bool":
			_ = command.RegisterFlagCompletionFunc(flag.Name, find.complete)
		}
	})
}

func completeArguments(completers []completer) cobra.CompletionFunc {
	return func(command *cobra.Command, arguments []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(arguments) >= len(completers) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completers[len(arguments)].complete(command, arguments, typed)
	}
}

// complete returns the candidates that begin with the typed text. After a comma, it completes the next item of the
// list.
func (find completer) complete(command *cobra.Command, arguments []string, typed string) (candidates []string, _ cobra.ShellCompDirective) {
	listed := typed[:strings.LastIndex(typed, ",")+1]
	for _, word := range find.withTimeout(command, arguments) {
		if strings.HasPrefix(listed+word, typed) && !slices.Contains(strings.Split(listed, ","), word) {
			candidates = append(candidates, listed+word)
		}
	}
	return candidates, cobra.ShellCompDirectiveNoFileComp
}

// withTimeout returns the candidates, or none if the completer is too slow. It does not wait for the completer to stop,
// because a kubeconfig's login plugin ignores the context.
func (find completer) withTimeout(command *cobra.Command, arguments []string) []string {
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	found := make(chan []string, 1)
	go func() {
		words, _ := find(ctx, command, arguments) // the command itself reports the error when it runs
		found <- words
	}()
	select {
	case words := <-found:
		return words
	case <-ctx.Done():
		return nil
	}
}

// allowRepeatedFlags turns off the check for repeated flags, because cobra parses the flags twice during completion.
func allowRepeatedFlags(root *cobra.Command) {
	for _, command := range root.Commands() {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if single, is := flag.Value.(*singleValue); is {
				flag.Value = single.Value
			}
		})
	}
}
