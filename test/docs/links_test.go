package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	link    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.+)$`)
	// notInAnchor matches the characters that GitHub drops when it turns a heading into an anchor.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// citation matches a test's name and, if the name is a link, the file that it links to.
	citation = regexp.MustCompile("\\b((?:Test|Fuzz)[A-Z]\\w*)(?:`\\]\\(([^)]+)\\))?")
)

func anchorsOf(t *testing.T, page string) (anchors []string) {
	t.Helper()
	for _, match := range heading.FindAllStringSubmatch(withoutCodeBlocks(t, page), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	for _, page := range manualPages(t) {
		for _, match := range link.FindAllStringSubmatch(withoutCodeBlocks(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, anchored := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, "%s links to %s", page, match[1]) && anchored {
				assert.Contains(t, anchorsOf(t, target), anchor, "%s links to %s", page, match[1])
			}
		}
	}
}

// Every cited test must link to its file, because several packages can have a test of the same name.
func TestEveryPromiseCitesTestsThatExist(t *testing.T) {
	const page = "../../docs/design/promises.md"
	citations := citation.FindAllStringSubmatch(readFile(t, page), -1)
	require.NotEmpty(t, citations)
	for _, match := range citations {
		name, file := match[1], match[2]
		if assert.NotEmpty(t, file, "%s has no link to its file", name) {
			declared := strings.Contains(readFile(t, filepath.Join(filepath.Dir(page), file)), "\nfunc "+name+"(")
			assert.True(t, declared, "%s is not in %s", name, file)
		}
	}
}
