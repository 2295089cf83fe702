package e2e

// This file has what the tests share: the built program, the servers, and the limits on concurrent labs.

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

// stripped is the flag for a stripped program, which links faster. It also starts faster, because a Temporal worker
// computes a checksum of its own file.
const stripped = "-ldflags=-s"

var (
	program string
	shared  *lab.Shared
	// Each channel is a semaphore, with one token for every running lab of its kind.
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
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	if shared, err = lab.StartShared(ctx); err != nil {
		return err
	}
	defer shared.Close()
	if err := limitConcurrentLabs(); err != nil {
		return err
	}
	m.Run()
	return nil
}

// limitConcurrentLabs replaces the single limit of -parallel with one limit for each kind of lab. A Kafka lab keeps a
// processor busy and the other labs mostly wait, so a steady mix uses the processors without starving the brokers.
func limitConcurrentLabs() error {
	parallel := flag.Lookup("test.parallel").Value
	processors, err := strconv.Atoi(parallel.String())
	if err != nil {
		return err
	}
	kafkaLabs, lightLabs = make(chan struct{}, processors), make(chan struct{}, processors*3/2)
	return parallel.Set("10000")
}

// acquireLabSlot marks the test as parallel, and waits until another lab of its kind may run.
func acquireLabSlot(t *testing.T, running chan struct{}) {
	t.Helper()
	t.Parallel()
	running <- struct{}{}
	began := time.Now()
	t.Cleanup(func() {
		<-running
		t.Logf("took %s, without the wait for its turn", time.Since(began).Round(100*time.Millisecond))
	})
}

// startLab marks the test as parallel, and starts a lab that stops when the test ends.
func startLab(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	if options.System == lab.Redpanda || options.System == lab.None {
		acquireLabSlot(t, lightLabs)
	} else {
		acquireLabSlot(t, kafkaLabs)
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

// dirInMemory returns a folder in memory, or "" if the machine has no suitable one. Kafka syncs its metadata at every
// change, and its brokers' sessions expire if a linker keeps the disk busy.
func dirInMemory(t *testing.T) string {
	t.Helper()
	const place, room = "/dev/shm", 4 << 30
	var fs syscall.Statfs_t
	// The folder must allow execution, because the JVM unpacks native libraries there.
	if syscall.Statfs(place, &fs) != nil || int64(fs.Bavail)*fs.Bsize < room || fs.Flags&syscall.MS_NOEXEC != 0 {
		return ""
	}
	dir, err := os.MkdirTemp(place, "decant-lab-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
