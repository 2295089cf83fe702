package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

// Spawn starts this program again as a detached daemon, and returns once the daemon's lab is up. The arguments must
// make the program call Serve with its standard input and output.
func Spawn(ctx context.Context, options lab.Options, args ...string) (temporalUI string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	request, err := json.Marshal(options)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return "", err
	}
	log, err := os.OpenFile(filepath.Join(options.Dir, "daemon.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return "", err
	}
	defer log.Close()

	cmd := exec.Command(self, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	fromDaemon, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()

	var result startResult
	if err := json.NewDecoder(fromDaemon).Decode(&result); err != nil {
		return "", fmt.Errorf("the lab ended unexpectedly (%w); see %s", errors.Join(cmd.Wait(), err), log.Name())
	}
	if result.Error != "" {
		_ = cmd.Wait() // the daemon's message is more useful than its exit status
		return "", errors.New(result.Error)
	}
	return result.TemporalUI, nil
}

// Down stops the lab that is running in dir, if there is one, and waits until its daemon has exited.
func Down(ctx context.Context, dir string) error {
	daemon, err := findDaemon(dir)
	if errors.Is(err, errNotRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	// A signal, unlike the control API, also reaches a lab that is still starting.
	if err := syscall.Kill(daemon.PID, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("stop process %d: %w", daemon.PID, err)
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, false, func(context.Context) (bool, error) {
		_, err := findDaemon(dir)
		return errors.Is(err, errNotRunning), nil
	})
	if err != nil {
		return fmt.Errorf("process %d is still running, and the lab ends with it: %w", daemon.PID, err)
	}
	return nil
}

// Audit asks the lab that is running in dir for its auditor's report.
func Audit(ctx context.Context, dir string) (report audit.Report, err error) {
	err = call(ctx, dir, "/audit", &report)
	return report, err
}

// FormatTraces asks the lab that is running in dir for the traces that it has received, formatted as trees. If text is
// not empty, only the traces that have text as their id or as an attribute's value are included.
func FormatTraces(ctx context.Context, dir, text string) (trees string, err error) {
	err = call(ctx, dir, "/traces?text="+url.QueryEscape(text), &trees)
	return trees, err
}

// ActOnNode applies one of NodeActions to a machine of the lab that is running in dir.
func ActOnNode(ctx context.Context, dir, action, node string) error {
	return call(ctx, dir, "/nodes/"+url.PathEscape(node)+"/"+action, new(any))
}

func call(ctx context.Context, dir, path string, result any) error {
	daemon, err := findDaemon(dir)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, daemon.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+daemon.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return errors.New(string(bytes.TrimSpace(body)))
	}
	return json.Unmarshal(body, result)
}
