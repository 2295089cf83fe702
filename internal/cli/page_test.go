package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var rangeOfNames = regexp.MustCompile(`([\w./-]*?)(0|[1-9]\d*) to ([\w./-]*?)(0|[1-9]\d*)(,|$)`)

// expandRanges turns a list such as "a-0 to a-2, b" back into its names, as a reader would.
func expandRanges(list string) (names []string) {
	for entry := range strings.SplitSeq(list, ", ") {
		match := rangeOfNames.FindStringSubmatch(entry)
		if match == nil || match[1] != match[3] {
			names = append(names, entry)
			continue
		}
		first, _ := strconv.Atoi(match[2])
		last, _ := strconv.Atoi(match[4])
		for number := first; number <= last; number++ {
			names = append(names, fmt.Sprint(match[1], number))
		}
	}
	return names
}

func TestListAll(t *testing.T) {
	for names, want := range map[string]string{
		"a-10 a-8 a-9 a-11":   "a-8 to a-11",
		"a-0 a-1":             "a-0, a-1",
		"a-0 a-1 a-2 a-4":     "a-0 to a-2, a-4",
		"a-0 b-1 a-2":         "a-0, a-2, b-1",
		"a a0 a1":             "a, a0, a1",
		"a-1 a-02 a-3":        "a-1, a-3, a-02",
		"a-007 a-008 a-009 b": "a-007 to a-009, b",
	} {
		assert.Equal(t, want, listAll(strings.Fields(names)))
	}
}

func TestRangesNeitherLoseNorInventAName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`a-?0?1?[0-4]?`), 1, 30, rapid.ID).Draw(t, "names")
		require.ElementsMatch(t, names, expandRanges(listAll(names)))
	})
}

func TestListSomeCountsTheNamesThatItLeavesOut(t *testing.T) {
	assert.Equal(t, "a-0 to a-3", listSome([]string{"a-0", "a-1", "a-2", "a-3"}, 2))
	assert.Equal(t, "a-0, a-2 and 2 more", listSome([]string{"a-0", "a-2", "a-4", "a-6"}, 2))
}

func TestWrappingNeverSplitsACommand(t *testing.T) {
	p := &page{width: 34}
	p.writeLine("  - ", "To repair the node, first run `kubectl uncordon old-0 --context  production`, and then wait.")
	assert.Equal(t, "  - To repair the node, first run\n    `kubectl uncordon old-0 --context  production`,\n    and then wait.\n", p.String())
}
