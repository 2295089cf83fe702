package e2e

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// output is a buffer that a process writes while a test reads.
type output struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.Write(data)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.buffer.String()
}

// process is a program that a test started.
type process struct {
	t              *testing.T
	ctx            context.Context
	command        *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// spawn starts a program. Decant runs as the chart's ServiceAccount, and not as the lab's administrator.
func (r *runner) spawn(name string, arguments ...string) *process {
	r.t.Helper()
	if name == program {
		if account := r.ensureRelease(arguments...); r.getenv("KUBECONFIG") == r.Kubeconfig {
			r = r.withEnv("KUBECONFIG=" + account.kubeconfig)
		}
	}
	p := &process{t: r.t, ctx: cmp.Or(r.ctx, context.Background()), command: exec.Command(name, arguments...), exited: make(chan struct{})}
	p.command.Env, p.command.Stdout, p.command.Stderr = r.env, &p.stdout, &p.stderr
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig kills the child when the thread that started it ends.
		err := p.command.Start()
		if started <- err; err == nil {
			_ = p.command.Wait()
			close(p.exited)
		}
	}()
	require.NoError(r.t, <-started)
	r.t.Cleanup(func() {
		_ = p.command.Process.Kill() // it may have ended
		<-p.exited
		if r.t.Failed() {
			r.t.Logf("%s:\n%s%s", arguments, &p.stdout, &p.stderr)
		}
	})
	return p
}

// wait waits for the process to end, and returns its exit code.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-p.ctx.Done():
		require.FailNow(p.t, "the program did not end", "%v: %v", p.command.Args, context.Cause(p.ctx))
	case <-time.After(waitTimeout):
		require.FailNow(p.t, "the program did not end", "%v", p.command.Args)
	}
	return p.command.ProcessState.ExitCode()
}

func (p *process) stop(signal syscall.Signal) int {
	_ = p.command.Process.Signal(signal) // it may have ended
	return p.wait()
}

// awaitOutput waits until the process has printed the text. It fails at once if the process ends first.
func (p *process) awaitOutput(text string) {
	p.t.Helper()
	printed := func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) }
	waitFor(p.ctx, p.t, fmt.Sprintf("%q in the output", text), func(context.Context) bool {
		select {
		case <-p.exited:
			require.True(p.t, printed(), "the program ended without printing %q", text)
		default:
		}
		return printed()
	})
}

// decant runs a command to its end, and requires the exit code.
func (r *runner) decant(code int, arguments ...string) *process {
	r.t.Helper()
	p := r.spawn(program, arguments...)
	require.Equal(r.t, code, p.wait(), "decant %v:\n%s%s", arguments, &p.stdout, &p.stderr)
	return p
}

// shell runs a script with the lab's PATH, and returns its output.
func (r *runner) shell(script string) string {
	r.t.Helper()
	p := r.spawn("/bin/sh", "-ec", script)
	require.Zero(r.t, p.wait(), "%s:\n%s", script, &p.stderr)
	return strings.TrimSpace(p.stdout.String())
}

func (r *runner) startWorker(flags ...string) *process {
	r.t.Helper()
	p := r.spawn(program, append([]string{"worker"}, flags...)...)
	p.awaitOutput("Started Worker")
	r.eventually("a polling worker", func(ctx context.Context) bool { return r.upgrades.CheckWorker(ctx) == nil })
	return p
}

// startWorkerWithAPI starts a worker that serves the API over plain HTTP and accepts the static token. It also returns
// the API's URL.
func (r *runner) startWorkerWithAPI(flags ...string) (*process, string) {
	address := net.JoinHostPort(r.loopbackHost(), "18443")
	return r.withEnv("DECANT_API_TOKEN_FILE=" + r.tempFile(staticToken+"\n")).startWorker(append(flags, "--api", address)...), "http://" + address
}
