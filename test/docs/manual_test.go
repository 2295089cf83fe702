// Package docs holds the manual to the program: its links, its examples, its command lines and its tables.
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

// inline is the language of code that stands in a sentence.
const inline = "inline"

// code is a fenced block, or a span between backticks.
type code struct{ place, language, text string }

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func pages(t *testing.T) []string {
	t.Helper()
	pages, err := filepath.Glob(root + "docs/*/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return append(pages, root+"docs/README.md", root+"README.md")
}

// prose is a page with empty lines in place of its blocks.
func prose(t *testing.T, page string) string {
	t.Helper()
	return fencedCode.ReplaceAllStringFunc(read(t, page), func(block string) string { return strings.Repeat("\n", strings.Count(block, "\n")) })
}

func codeOf(t *testing.T, pages ...string) (found []code) {
	t.Helper()
	for _, page := range pages {
		place := func(before string) string {
			return fmt.Sprintf("%s:%d", strings.TrimPrefix(page, root), 1+strings.Count(before, "\n"))
		}
		text := read(t, page)
		for _, at := range fencedCode.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, code{place(text[:at[0]]), text[at[2]:at[3]], text[at[4]:at[5]]})
		}
		text = prose(t, page)
		for _, at := range inlineCode.FindAllStringSubmatchIndex(text, -1) {
			found = append(found, code{place(text[:at[0]]), inline, text[at[2]:at[3]]})
		}
	}
	return found
}

// rowsOf returns the names in the first column of the page's table that has this heading. A cell may hold several, each in backticks.
func rowsOf(t *testing.T, page, heading string) (names []string) {
	t.Helper()
	_, table, found := strings.Cut(read(t, root+page), "\n| "+heading+" |")
	require.True(t, found, "%s has no table of %s", page, heading)
	table, _, _ = strings.Cut(table, "\n\n")
	for _, cell := range firstCell.FindAllStringSubmatch(table, -1) {
		for _, name := range inlineCode.FindAllStringSubmatch(cell[1], -1) {
			names = append(names, name[1])
		}
	}
	return names
}

// constantsOf reads from a package's source the values of the constants whose names begin with prefix, since Go cannot list them.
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
