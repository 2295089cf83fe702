package docs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/cli"
	"github.com/decant/decant/upgrade"
)

var (
	// shellToken matches a comment, a redirection, a command separator (group 1) or a word (group 2).
	shellToken = regexp.MustCompile(`#.*|\d?[<>]+&? *[^\s;|&()]*|([\n;|&()])|((?:'[^']*'|"[^"]*"|[^\s;|&()<>'"])+)`)
	quoted     = regexp.MustCompile(`'([^']*)'|"([^"]*)"`)
	// commandInOutput matches a command in a block that mixes commands and output. Text after two spaces is a remark.
	commandInOutput = regexp.MustCompile(`(?m)^ *(?:\$ (.*)|(decant [a-z-]+(?: \S+)*)(?:  .*)?)$`)
	assignment      = regexp.MustCompile(`^\w+=`)
	placeholder     = regexp.MustCompile(`^[A-Z_]+$|[$…]`)
)

// shellCommands splits a snippet into commands, and each command into words. It knows only as much shell syntax as the
// manual uses.
func shellCommands(c snippet) (commands [][]string) {
	script := strings.ReplaceAll(c.text, "\\\n", " ")
	switch c.language {
	case "sh", "bash", "zsh", "fish", "shell", inline:
	case "", "text", "console":
		typed := commandInOutput.FindAllStringSubmatch(script, -1)
		script = ""
		for _, match := range typed {
			script += match[1] + match[2] + "\n"
		}
	default:
		return nil
	}
	var words []string
	for _, token := range shellToken.FindAllStringSubmatch(script+"\n", -1) {
		switch end, word := token[1], token[2]; {
		case end != "" && words != nil:
			commands, words = append(commands, words), nil
		case word != "" && (words != nil || !assignment.MatchString(word)):
			words = append(words, quoted.ReplaceAllString(word, "$1$2"))
		}
	}
	return commands
}

// decantArguments returns the arguments of decant in a command, or nil. It also finds decant where another program,
// such as kubectl exec, runs it.
func decantArguments(words []string) []string {
	for i, word := range words {
		if path.Base(word) != "decant" {
			continue
		}
		if i == 0 || words[i-1] == "--" {
			return words[i+1:]
		}
		// In any other position, "decant" is usually the name of a namespace, a release or a task queue.
		if command, _, err := cli.Command().Find(words[i+1:]); err == nil && command.HasParent() && command.Name() == words[i+1] && !strings.HasPrefix(words[i-1], "-") {
			return words[i+1:]
		}
	}
	return nil
}

// checkArguments parses a decant command line without running it. In a sentence, a command may lack its arguments, and
// a flag may lack its value.
func checkArguments(arguments []string, inSentence bool) error {
	tree := cli.Command()
	tree.InitDefaultHelpCmd()
	command, rest, err := tree.Find(arguments)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	var given []string
	err = command.Flags().ParseAll(rest, func(flag *pflag.Flag, value string) error {
		if slices.Contains(fieldNames[upgrade.Request](), camelCase(flag.Name)) && !placeholder.MatchString(value) || flag.Name == "time-zone" {
			given = append(given, "--"+flag.Name+"="+value)
		}
		return nil
	})
	if _, lacksValue := errors.AsType[*pflag.ValueRequiredError](err); err != nil && (!lacksValue || !inSentence) {
		return err
	}
	if positional := command.Flags().Args(); len(positional) > 0 || !inSentence && !slices.Contains(rest, "--help") {
		if err := command.ValidateArgs(positional); err != nil {
			return err
		}
	}
	if takesRequest(command) && !inSentence {
		return checkRequestFlags(given)
	}
	return nil
}

func takesRequest(command *cobra.Command) bool { return command.Flags().Lookup("selector") != nil }

func camelCase(kebab string) string {
	return regexp.MustCompile(`-.`).ReplaceAllStringFunc(kebab, func(dashAndLetter string) string { return strings.ToUpper(dashAndLetter[1:]) })
}

// checkRequestFlags makes `decant plan` validate the flags. With valid flags it fails next, for lack of a kubeconfig.
func checkRequestFlags(flags []string) error {
	if !slices.ContainsFunc(flags, regexp.MustCompile(`^--(nodes|selector)=`).MatchString) {
		flags = append(flags, "--selector=pool=old")
	}
	var output strings.Builder
	cli.Main(append([]string{"plan"}, flags...), strings.NewReader(""), &output, &output)
	if !strings.Contains(output.String(), "found no kubeconfig") {
		return errors.New(output.String())
	}
	return nil
}

func clearEnvironment(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("DECANT_CONFIG", "")
}

// checkCommandLines returns the number of decant command lines in a snippet, and what is wrong with them.
func checkCommandLines(c snippet) (count int, err error) {
	for _, words := range shellCommands(c) {
		if arguments := decantArguments(words); len(arguments) > 0 {
			count++
			if problem := checkArguments(arguments, c.language == inline); problem != nil {
				err = errors.Join(err, fmt.Errorf("`decant %s`: %w", strings.Join(arguments, " "), problem))
			}
		}
	}
	return count, err
}

func TestEveryCommandLineParses(t *testing.T) {
	clearEnvironment(t)
	all := snippetsOf(t, manualPages(t)...)
	for _, command := range cli.Command().Commands() {
		all = append(all, snippet{"the help of decant " + command.Name(), "sh", command.Example})
	}
	total := 0
	for _, c := range all {
		count, err := checkCommandLines(c)
		if total += count; err != nil {
			t.Errorf("%s: %v", c.location, err)
		}
	}
	require.Greater(t, total, 50, "too few command lines were found in the manual")
}

func TestAWrongCommandLineIsCaught(t *testing.T) {
	clearEnvironment(t)
	for want, c := range map[string]snippet{
		`unknown command "upgrde"`: {language: inline, text: "decant upgrde"},
		"unknown flag: --yse":      {language: "sh", text: "A=b bin/decant upgrade -l 'pool in (a)' \\\n  --yse # asks nothing"},
		`disk: "kept"`:             {language: "sh", text: "id=$(decant upgrade -f request.yaml --disk kept | jq .id)"},
		"usage: decant status":     {language: "sh", text: "kubectl -n decant exec deploy/decant -- decant status >out 2>&1"},
		"unknown flag: --all":      {language: "sh", text: "docker compose exec worker decant list --all"},
		"needs an argument":        {text: "$ decant worker --api\nServing"},
		"unknown flag: --erase":    {text: "decant ghosts --erase   removes them"},
	} {
		_, err := checkCommandLines(c)
		assert.ErrorContains(t, err, want, c.text)
	}
}
