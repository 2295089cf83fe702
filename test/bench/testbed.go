package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/process"
)

// baselinePollInterval is how often the procedures that Decant is compared with check their progress. It is shorter
// than the worker's default poll interval, so the time lost to polling counts against Decant.
const baselinePollInterval = 250 * time.Millisecond

// testbed is a running lab in which one upgrade is measured.
type testbed struct {
	*lab.Lab
	workload
	decantPath   string
	pollInterval time.Duration

	began, ended time.Time
	worker       atomic.Pointer[worker] // nil until a worker has started
}

// timed calls run, and records when it began and ended.
func (tb *testbed) timed(run func() error) error {
	tb.began = time.Now()
	err := run()
	tb.ended = time.Now()
	return err
}

// start starts a program that appends its output to the named log. The program is killed when the calling thread exits.
func (tb *testbed) start(ctx context.Context, logName string, extraEnv []string, program string, arguments ...string) (*exec.Cmd, error) {
	output, err := os.OpenFile(filepath.Join(tb.LogDir(), logName+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.CommandContext(ctx, program, arguments...)
	// The program does not inherit the caller's environment, which may point at a real cluster.
	cmd.Env = append(append(tb.Env(), "HOME="+tb.Dir), extraEnv...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = process.KillWithParent()
	return cmd, cmd.Start()
}

// run starts a program and waits for it to exit.
func (tb *testbed) run(ctx context.Context, program string, arguments ...string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	name := filepath.Base(program)
	cmd, err := tb.start(ctx, name, nil, program, arguments...)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", name, strings.Join(arguments, " "), err)
	}
	return nil
}

func (tb *testbed) kubectl(ctx context.Context, arguments ...string) error {
	return tb.run(ctx, tb.Tool("kubectl"), arguments...)
}

// sleep lets a measured time pass. It fails if ctx ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (tb *testbed) await(ctx context.Context, check func() error) error {
	return lab.Await(ctx, cmp.Or(tb.pollInterval, baselinePollInterval), check)
}
