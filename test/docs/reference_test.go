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
	reference = "docs/reference/commands.md"
	// generatedBelow parts what people write from what the program does.
	generatedBelow = "<!-- The rest is written by: go test ./test/docs -update -->\n"
)

var update = flag.Bool("update", false, "rewrite the flags in "+reference)

// commandsOf returns the commands that do something, by the words that follow `decant`.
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

func TestEveryCommandAndExitCodeHasItsRow(t *testing.T) {
	var uses []string
	for _, command := range commandsOf(cli.Command()) {
		uses = append(uses, nameOf(command)+strings.TrimPrefix(command.Use, command.Name()))
	}
	checkRows(t, reference, "Command", uses)
	checkRows(t, reference, "Exit code", constantsOf(t, "internal/cli", "exit"))
}

func TestTheReferenceHasTheProgramsFlags(t *testing.T) {
	written, flags, found := strings.Cut(read(t, root+reference), generatedBelow)
	require.True(t, found, "%s lacks the line %s", reference, generatedBelow)
	want := flagTables(cli.Command())
	if *update {
		require.NoError(t, os.WriteFile(root+reference, []byte(written+generatedBelow+want), 0o644))
		return
	}
	require.Equal(t, want, flags, "%s is out of date: run `go test ./test/docs -update`", reference)
}

// flagTables has a table for each set of commands that share flags, so that no flag stands twice.
func flagTables(tree *cobra.Command) string {
	var rows []string
	takers := map[string][]string{}
	note := func(flags *pflag.FlagSet, taker string) {
		flags.VisitAll(func(flag *pflag.Flag) {
			row := flagRow(flag)
			if takers[row] == nil {
				rows = append(rows, row)
			}
			takers[row] = append(takers[row], taker)
		})
	}
	note(tree.PersistentFlags(), "Every command")
	for _, command := range commandsOf(tree) {
		note(command.LocalFlags(), "`"+nameOf(command)+"`")
	}

	var headings []string
	tables := map[string]string{}
	for _, row := range rows {
		heading := strings.Join(takers[row], ", ")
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
	initial := " "
	if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
		initial = " `" + flag.DefValue + "` "
	}
	return fmt.Sprintf("| `%s` |%s| %s |\n", name, initial, strings.NewReplacer("|", `\|`, "*", `\*`, "~", `\~`).Replace(usage))
}
