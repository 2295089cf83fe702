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
	// notInAnchor is what GitHub drops from a heading.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	// citation is a test's name, and the file that it links to, if any.
	citation = regexp.MustCompile("\\b((?:Test|Fuzz)[A-Z]\\w*)(?:`\\]\\(([^)]+)\\))?")
)

func anchorsOf(t *testing.T, page string) (anchors []string) {
	t.Helper()
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryRelativeLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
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

// A name must link to its file, since several packages have tests of one name.
func TestEveryPromiseCitesTestsThatExist(t *testing.T) {
	const page = "../../docs/design/promises.md"
	citations := citation.FindAllStringSubmatch(read(t, page), -1)
	require.NotEmpty(t, citations)
	for _, match := range citations {
		name, file := match[1], match[2]
		if assert.NotEmpty(t, file, "%s has no link to its file", name) {
			declared := strings.Contains(read(t, filepath.Join(filepath.Dir(page), file)), "\nfunc "+name+"(")
			assert.True(t, declared, "%s is not in %s", name, file)
		}
	}
}
