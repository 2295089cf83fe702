package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var errNotRunning = errors.New("no lab is running")

// daemonInfo says how to reach a daemon, and is stored in daemon.json. A daemon locks that file for as long as it runs,
// so an unlocked file was left by a daemon that has ended.
type daemonInfo struct {
	URL   string
	Token string
	PID   int
}

func infoFile(dir string) string { return filepath.Join(dir, "daemon.json") }

// lockDir locks the file daemon.json in dir, and writes the calling daemon's details to it. It fails if another daemon
// has locked the file.
func lockDir(dir string, self daemonInfo) (release func(), err error) {
	file, err := os.OpenFile(infoFile(dir), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("a lab is already running in %s: stop it with `lab down`, or choose another folder", dir)
	}
	if err == nil {
		err = errors.Join(file.Truncate(0), json.NewEncoder(file).Encode(self))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return func() { file.Close() }, nil
}

// findDaemon returns how to reach the daemon of the lab in dir. It returns errNotRunning if there is no such daemon.
func findDaemon(dir string) (daemonInfo, error) {
	notRunning := fmt.Errorf("%w in %s: start one with `lab up`", errNotRunning, dir)
	file, err := os.Open(infoFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return daemonInfo{}, notRunning
	}
	if err != nil {
		return daemonInfo{}, err
	}
	defer file.Close()
	switch err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); {
	case err == nil:
		return daemonInfo{}, notRunning
	case !errors.Is(err, unix.EWOULDBLOCK):
		return daemonInfo{}, err
	}
	var daemon daemonInfo
	if err := json.NewDecoder(file).Decode(&daemon); err != nil {
		return daemonInfo{}, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	return daemon, nil
}
