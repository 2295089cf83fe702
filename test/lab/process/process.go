// Package process runs programs that cannot outlive the lab.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Command describes a program to run.
type Command struct {
	Path    string
	Args    []string
	Env     []string // the whole environment; nothing is inherited from the caller
	LogFile string   // the file to which output is appended
	Dir     string   // the working directory; by default the log's folder

	Stdout, Stderr io.Writer // if set, that stream is written here instead of to the log
}

// Process is a started Command.
type Process struct {
	command Command
	handle  *os.Process
	done    chan struct{}
	waitErr error
}

// Start starts the command, and does not wait for it. The kernel kills the process when the calling program ends for
// any reason.
func Start(command Command) (*Process, error) {
	log, err := os.OpenFile(command.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(command.Path, command.Args...)
	cmd.Env = append([]string{}, command.Env...)
	cmd.Dir = cmp.Or(command.Dir, filepath.Dir(command.LogFile))
	cmd.Stdout, cmd.Stderr = cmp.Or(command.Stdout, io.Writer(log)), cmp.Or(command.Stderr, io.Writer(log))
	cmd.SysProcAttr = KillWithParent()
	// A separate process group keeps a terminal's Ctrl-C from reaching the child, so the lab controls the order in
	// which processes stop.
	cmd.SysProcAttr.Setpgid = true

	p := &Process{command: command, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the starting thread ends, so that thread must last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.waitErr = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.handle = cmd.Process
	return p, nil
}

// Run runs the command and waits for it to exit.
func Run(ctx context.Context, command Command) error {
	p, err := Start(command)
	if err != nil {
		return err
	}
	defer p.Kill()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.done:
	}
	if p.waitErr != nil {
		return p.exitError()
	}
	return nil
}

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// ExitCode returns the exit code of a process that is Done. Like a shell, it returns 128 plus the signal for a process
// that was killed.
func (p *Process) ExitCode() int {
	exit, failed := errors.AsType[*exec.ExitError](p.waitErr)
	if !failed {
		return 0
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return exit.ExitCode()
}

// Stop sends SIGTERM and waits for the process to exit. It kills the process if ctx ends first.
func (p *Process) Stop(ctx context.Context) {
	_ = p.handle.Signal(syscall.SIGTERM) // fails only if it has ended already
	select {
	case <-p.done:
	case <-ctx.Done():
		p.Kill()
	}
}

// Kill ends the process at once and waits until it is gone.
func (p *Process) Kill() {
	_ = p.handle.Kill() // fails only if it has ended already
	<-p.done
}

// Restart kills the process and runs its command again.
func (p *Process) Restart() (*Process, error) {
	p.Kill()
	return Start(p.command)
}

// Await polls until ready succeeds. It fails early if the process ends.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := ready(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-p.done:
			return p.exitError()
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready (%w): %w; see %s", p.name(), err, context.Cause(ctx), p.command.LogFile)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// exitError describes how a process that is Done exited, with the last lines of its log.
func (p *Process) exitError() error {
	const shownLines = 8
	output, _ := os.ReadFile(p.command.LogFile) // the message is useful without it too
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	last := strings.Join(lines[max(0, len(lines)-shownLines):], "\n")
	status := "exit status 0"
	if p.waitErr != nil {
		status = p.waitErr.Error()
	}
	return fmt.Errorf("%s ended with %s; the last lines of %s are:\n%s", p.name(), status, p.command.LogFile, last)
}

func (p *Process) name() string { return filepath.Base(p.command.Path) }
