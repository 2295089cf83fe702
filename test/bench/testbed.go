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
	"time"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/process"
)

// baselinePoll is more often than the worker's default, so any error favours the baselines.
const baselinePoll = 250 * time.Millisecond

// testbed is a running lab, as one contestant sees it.
type testbed struct {
	*lab.Lab
	workload
	program string
	poll    time.Duration

	began, ended time.Time
}

func (a *testbed) timed(work func() error) error {
	a.began = time.Now()
	err := work()
	a.ended = time.Now()
	return err
}

// start begins a program that appends its output to the named log, and dies with the calling thread.
func (a *testbed) start(ctx context.Context, logName string, variables []string, program string, arguments ...string) (*exec.Cmd, error) {
	output, err := os.OpenFile(filepath.Join(a.LogDir(), logName+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.CommandContext(ctx, program, arguments...)
	// Nothing of the caller's environment, which may point at a real cluster.
	cmd.Env = append(append(a.Env(), "HOME="+a.Dir), variables...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = process.KillWithParent()
	return cmd, cmd.Start()
}

// run is start for a program that is waited for.
func (a *testbed) run(ctx context.Context, program string, arguments ...string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	name := filepath.Base(program)
	cmd, err := a.start(ctx, name, nil, program, arguments...)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", name, strings.Join(arguments, " "), err)
	}
	return nil
}

func (a *testbed) kubectl(ctx context.Context, arguments ...string) error {
	return a.run(ctx, a.Tool("kubectl"), arguments...)
}

func (a *testbed) await(ctx context.Context, check func() error) error {
	return lab.Await(ctx, cmp.Or(a.poll, baselinePoll), check)
}
