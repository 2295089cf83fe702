package docs

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/cli"
)

const (
	commandsPage = "docs/reference/commands.md"
	// generatedMarker separates the page's written part from its generated flag tables.
	generatedMarker = "<!-- The rest is written by: go test ./test/docs -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the flags in "+commandsPage)

// commandsOf returns the visible commands below parent that have no subcommands.
func commandsOf(parent *cobra.Command) (commands []*cobra.Command) {
	for _, command := range parent.Commands() {
		if command.HasSubCommands() {
			commands = append(commands, commandsOf(command)...)
		} else if command.IsAvailableCommand() {
			commands = append(commands, command)
		}
	}
	return commands
}

func nameOf(command *cobra.Command) string {
	return strings.TrimPrefix(command.CommandPath(), "decant ")
}

func TestEveryCommandAndExitCodeIsDocumented(t *testing.T) {
	var uses []string
	for _, command := range commandsOf(cli.Command()) {
		uses = append(uses, nameOf(command)+strings.TrimPrefix(command.Use, command.Name()))
	}
	checkRows(t, commandsPage, "Command", uses)
	checkRows(t, commandsPage, "Exit code", constantsOf(t, "internal/cli", "exit"))
}

func TestTheGeneratedFlagTablesAreUpToDate(t *testing.T) {
	handWritten, flags, found := strings.Cut(readFile(t, root+commandsPage), generatedMarker)
	require.True(t, found, "%s lacks the line %s", commandsPage, generatedMarker)
	want := flagTables(cli.Command())
	if *update {
		require.NoError(t, os.WriteFile(root+commandsPage, []byte(handWritten+generatedMarker+want), 0o644))
		return
	}
	require.Equal(t, want, flags, "%s is out of date: run `go test ./test/docs -update`", commandsPage)
}

// flagTables returns one Markdown table for each set of commands that share flags, so that no flag is listed twice.
func flagTables(tree *cobra.Command) string {
	var rows []string
	commandsByRow := map[string][]string{}
	addFlags := func(flags *pflag.FlagSet, commandName string) {
		flags.VisitAll(func(flag *pflag.Flag) {
			row := flagRow(flag)
			if commandsByRow[row] == nil {
				rows = append(rows, row)
			}
			commandsByRow[row] = append(commandsByRow[row], commandName)
		})
	}
	addFlags(tree.PersistentFlags(), "Every command")
	for _, command := range commandsOf(tree) {
		addFlags(command.LocalFlags(), "`"+nameOf(command)+"`")
	}

	var headings []string
	tables := map[string]string{}
	for _, row := range rows {
		heading := strings.Join(commandsByRow[row], ", ")
		if tables[heading] == "" {
			headings = append(headings, heading)
		}
		tables[heading] += row
	}
	var text strings.Builder
	for _, heading := range headings {
		fmt.Fprintf(&text, "\n### %s\n\n| Flag | Default | Meaning |\n|---|---|---|\n%s", heading, tables[heading])
	}
	return text.String()
}

func flagRow(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	name := strings.TrimSpace("--" + flag.Name + " " + value)
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	defaultCell := " "
	if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
		defaultCell = " `" + flag.DefValue + "` "
	}
	return fmt.Sprintf("| `%s` |%s| %s |\n", name, defaultCell, strings.NewReplacer("|", `\|`, "*", `\*`, "~", `\~`).Replace(usage))
}
