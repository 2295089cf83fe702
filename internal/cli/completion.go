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

// completionTimeout is how long a Tab may hold the shell.
const completionTimeout = 2 * time.Second

// source finds the words that can stand in one place of a command line. A tab may part a word from its description.
type source func(ctx context.Context, command *cobra.Command, arguments []string) ([]string, error)

var flagSources = map[string]source{
	"output":          words("text", "json"),
	"disk":            words(upgrade.DiskMove, upgrade.DiskKeep, upgrade.DiskRebuild),
	"strategy":        words(upgrade.StrategyEager, upgrade.StrategyLazy),
	"surge":           words(upgrade.Auto, upgrade.Never),
	"retire":          words(upgrade.Auto, upgrade.True, upgrade.False),
	"early-cordon":    words(upgrade.Auto, upgrade.True, upgrade.False),
	"max-unavailable": words("1", upgrade.Rack),
	"trigger":         words(upgrade.TriggerDrain, upgrade.TriggerHold),
	"provider":        configuredProviders,
	"gates":           configuredGates,
	"nodes":           nodeNames,
	"dead":            nodeNames,
	"selector":        nodeLabels,
}

var argumentSources = map[string][]source{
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

// fileFlags are the only places where files are offered, each with its extensions.
var fileFlags = map[string][]string{"file": {"yaml", "yml", "json"}, "html": {"html"}}

// addCompletion adds `decant completion`, and what the commands' flags and arguments complete to.
func addCompletion(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.InitDefaultCompletionCmd()
	completeFlags(root, root.PersistentFlags())
	for _, command := range root.Commands() {
		completeFlags(command, command.Flags())
		if sources := argumentSources[command.Name()]; sources != nil {
			command.ValidArgsFunction = completeArguments(sources)
		}
		if command.HasSubCommands() {
			// Cobra checks the arguments only of a command that runs, and would answer an unknown shell with help and success.
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
}

// completeFlags drops cobra's errors, which are for a flag that is not there or has been completed before.
func completeFlags(command *cobra.Command, flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		switch find := flagSources[flag.Name]; {
		case flag.Name == "state-dir":
			_ = command.MarkFlagDirname(flag.Name)
		case fileFlags[flag.Name] != nil:
			_ = command.MarkFlagFilename(flag.Name, fileFlags[flag.Name]...)
		case find != nil && flag.Value.Type() != "bool":
			_ = command.RegisterFlagCompletionFunc(flag.Name, find.complete)
		}
	})
}

func completeArguments(sources []source) cobra.CompletionFunc {
	return func(command *cobra.Command, arguments []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(arguments) >= len(sources) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return sources[len(arguments)].complete(command, arguments, typed)
	}
}

// complete offers the words that begin as typed. After a comma it goes on with the list.
func (find source) complete(command *cobra.Command, arguments []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
	listed := typed[:strings.LastIndex(typed, ",")+1]
	for _, word := range find.promptly(command, arguments) {
		if strings.HasPrefix(listed+word, typed) && !slices.Contains(strings.Split(listed, ","), word) {
			offers = append(offers, listed+word)
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// promptly finds nothing if the source fails or is slow. It does not wait for the source to stop, as a login plugin heeds no context.
func (find source) promptly(command *cobra.Command, arguments []string) []string {
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	found := make(chan []string, 1)
	go func() {
		words, _ := find(ctx, command, arguments) // the command will say what is wrong, once it is run
		found <- words
	}()
	select {
	case words := <-found:
		return words
	case <-ctx.Done():
		return nil
	}
}

// allowRepeats is for completion, in which cobra parses the flags twice.
func allowRepeats(root *cobra.Command) {
	for _, command := range root.Commands() {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if single, is := flag.Value.(*once); is {
				flag.Value = single.Value
			}
		})
	}
}
