package upgrade

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// maxRequestBytes is the size of the largest request that the HTTP API reads.
const maxRequestBytes = 512 << 10

// costlyParts describe requests that are expensive to parse. Each has a start, a part that is repeated up to the size
// limit, and an end.
var costlyParts = [][3]string{
	{"", "a: 1\n", ""}, {"{", `"a":1,`, `"a":1}`}, {"", "[", ""}, {"", "{a: ", ""}, {"", "- ", "x"}, {"", "? ", ""}, {"", "#\n", ""}, {"", "---\n", ""},
	{"nodes: [", "a,", "a]"}, {`{"nodes":[`, `"a",`, `"a"]}`}, {`{"nodes":[`, `0,`, `0]}`}, {`{"nodes":`, `[`, ``}, {"nodes:\n", "- {}\n", ""},
	{"%TAG ! " + strings.Repeat("x", 50_000) + "\n---\n[", "!x a,", "]"}, {"selector: ", "a,", "a"}, {"selector: a in (", "b,", "b)"}, {"selector: \"", `\n`, `"`}, {"", "x", ": 1"}, {"nodes: [a]\nsettle: ", "1s", ""},
	{"nodes: [a]\nthrottle: ", "9", "GiB"}, {"nodes: [a]\ncanary: ", "9", ""}, {"nodes: [a]\nwindows: [\"", "Mon,", "Mon 01:00-02:00\"]"}, {"nodes: [a]\ntimeZone: ", "a/", ""},
	{"a: &a [x,x,x,x,x,x,x,x,x]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\nd: [", "*c,", "]"}, {"a: &a {b: 1}\n<<: [", "*a,", "]"}, {"a: &a [*a", ",*a", "]"},
}

func repeatUpTo(start, part, end string, size int) []byte {
	text := bytes.NewBufferString(start)
	for i := 0; part != "" && text.Len()+len(part)+len(end)+8 <= size; i++ {
		text.WriteString(strings.Replace(part, "§", fmt.Sprint(i), 1))
	}
	return append(text.Bytes(), end...)
}

// FuzzRequestCost limits the total memory that parsing a request allocates, which is an upper bound for its peak usage.
// BenchmarkCostliestRequest measures the time. At a small size, the first seed is one key that is repeated about a
// thousand times.
func FuzzRequestCost(f *testing.F) {
	for _, parts := range append(costlyParts, [3]string{"", "k§: 1\n", ""}, [3]string{"expect: {labels: {", "k§: v,", "}}"}, [3]string{"nodes:\n", "- node-§\n", ""}) {
		for _, size := range []uint32{5_000, 14_000, 30_000, 59_000, 140_000, maxRequestBytes} {
			f.Add(parts[0], parts[1], parts[2], size)
		}
	}
	f.Fuzz(func(t *testing.T, start, part, end string, size uint32) {
		text := repeatUpTo(start, part, end, min(int(size), maxRequestBytes))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ParseRequest(text)
		runtime.ReadMemStats(&after)
		require.Less(t, after.TotalAlloc-before.TotalAlloc+max(after.StackInuse, before.StackInuse)-before.StackInuse, uint64(64<<20))
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			require.Less(t, strings.Count(err.Error(), "\n"), 4)
		}
	})
}

// BenchmarkCostliestRequest reports how long the slowest of the costly requests takes.
func BenchmarkCostliestRequest(b *testing.B) {
	var slowest time.Duration
	for b.Loop() {
		for _, parts := range costlyParts {
			for size := 4 << 10; size <= maxRequestBytes; size *= 2 {
				text, began := repeatUpTo(parts[0], parts[1], parts[2], size), time.Now()
				_, _ = ParseRequest(text)
				slowest = max(slowest, time.Since(began))
			}
		}
	}
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-ms")
}
