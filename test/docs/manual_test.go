// Package docs checks the manual against the program: its links, examples, command lines and tables.
package docs

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../../"

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```([^\n]*)\n(.*?)^ *```")
	inlineCode = regexp.MustCompile("`([^`\n]+)`")
	firstCell  = regexp.MustCompile(`(?m)^\| (.*?) \|`)
)

// inline is the language of a snippet that is part of a sentence.
const inline = "inline"

// snippet is a fenced code block, or a span between backticks.
type snippet struct{ location, language, text string }

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func manualPages(t *testing.T) []string {
	t.Helper()
	pages, err := filepath.Glob(root + "docs/*/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return append(pages, root+"docs/README.md", root+"README.md")
}

// withoutCodeBlocks returns a page with its code blocks replaced by empty lines, which keeps the line numbers.
func withoutCodeBlocks(t *testing.T, page string) string {
	t.Helper()
	return fencedCode.ReplaceAllStringFunc(readFile(t, page), func(block string) string { return strings.Repeat("\n", strings.Count(block, "\n")) })
}

func snippetsOf(t *testing.T, pages ...string) (found []snippet) {
	t.Helper()
	for _, page := range pages {
		location := func(before string) string {
			return fmt.Sprintf("%s:%d", strings.TrimPrefix(page, root), 1+strings.Count(before, "\n"))
		}
		text := readFile(t, page)
		for _, at := range fencedCode.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, snippet{location(text[:at[0]]), text[at[2]:at[3]], text[at[4]:at[5]]})
		}
		text = withoutCodeBlocks(t, page)
		for _, at := range inlineCode.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, snippet{location(text[:at[0]]), inline, text[at[2]:at[3]]})
		}
	}
	return found
}

// rowNamesOf returns the names in the first column of a page's table, which is identified by that column's heading. A
// cell may have several names, each in backticks.
func rowNamesOf(t *testing.T, page, heading string) (names []string) {
	t.Helper()
	_, table, found := strings.Cut(readFile(t, root+page), "\n| "+heading+" |")
	require.True(t, found, "%s has no table of %s", page, heading)
	table, _, _ = strings.Cut(table, "\n\n")
	for _, cell := range firstCell.FindAllStringSubmatch(table, -1) {
		for _, name := range inlineCode.FindAllStringSubmatch(cell[1], -1) {
			names = append(names, name[1])
		}
	}
	return names
}

// constantsOf returns the values of a package's constants whose names begin with prefix. It parses the source, because
// Go cannot list constants at run time.
func constantsOf(t *testing.T, dir, prefix string) (values []string) {
	t.Helper()
	files, err := filepath.Glob(root + dir + "/*.go")
	require.NoError(t, err)
	for _, file := range files {
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(source) {
			if spec, is := node.(*ast.ValueSpec); is && strings.HasPrefix(spec.Names[0].Name, prefix) && len(spec.Values) == 1 {
				if literal, is := spec.Values[0].(*ast.BasicLit); is {
					values = append(values, strings.Trim(literal.Value, `"`))
				}
			}
		}
	}
	require.NotEmpty(t, values)
	return values
}
