package e2e

// What the tests share: the program, the servers, and the processors.

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
)

// stripped programs link sooner, and start sooner too: a Temporal worker takes a checksum of its own file.
const stripped = "-ldflags=-s"

var (
	program string
	shared  *lab.Shared
	// Each holds a token for every lab of its kind that is running.
	kafkaLabs, lightLabs chan struct{}
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "decant-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "decant")
	if output, err := exec.Command("go", "build", stripped, "-o", program, "../../cmd/decant").CombinedOutput(); err != nil {
		return fmt.Errorf("build decant: %w\n%s", err, output)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if shared, err = lab.StartShared(ctx); err != nil {
		return err
	}
	defer shared.Close()
	if err := shareProcessors(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// shareProcessors replaces the one limit of -parallel with a limit for each kind of lab. A Kafka lab keeps a
// processor busy, and the others mostly wait, so only a steady mix neither starves brokers nor leaves time unused.
func shareProcessors() error {
	parallel := flag.Lookup("test.parallel").Value
	processors, err := strconv.Atoi(parallel.String())
	if err != nil {
		return err
	}
	kafkaLabs, lightLabs = make(chan struct{}, processors), make(chan struct{}, processors*3/2)
	return parallel.Set("10000")
}

// takeTurn marks the test as parallel, and waits for room among the labs of its kind.
func takeTurn(t *testing.T, running chan struct{}) {
	t.Helper()
	t.Parallel()
	running <- struct{}{}
	began := time.Now()
	t.Cleanup(func() {
		<-running
		t.Logf("took %s, without the wait for its turn", time.Since(began).Round(100*time.Millisecond))
	})
}

// startLab also marks the test as parallel.
func startLab(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	if options.System == lab.Redpanda || options.System == lab.None {
		takeTurn(t, lightLabs)
	} else {
		takeTurn(t, kafkaLabs)
		if options.Dir == "" {
			options.Dir = dirInMemory(t)
		}
	}
	options.Shared = shared
	l, err := lab.Up(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(l.Down)
	return l
}

// dirInMemory returns a folder in memory, or "" if there is no fit place. Kafka syncs its metadata
// at every change, and behind a disk that a linker keeps busy its brokers' sessions run out.
func dirInMemory(t *testing.T) string {
	t.Helper()
	const place, room = "/dev/shm", 4 << 30
	var fs syscall.Statfs_t
	// The JVM unpacks native libraries there.
	if syscall.Statfs(place, &fs) != nil || int64(fs.Bavail)*fs.Bsize < room || fs.Flags&syscall.MS_NOEXEC != 0 {
		return ""
	}
	dir, err := os.MkdirTemp(place, "decant-lab-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
