package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/decant/decant/starter"
	"github.com/decant/decant/upgrade"
)

// unfinishedUpgrade records an upgrade that was started with --local, until a command has shown the upgrade's outcome.
// The record is a file in the state directory, so that running the same command again resumes the upgrade.
type unfinishedUpgrade struct {
	ID      string          `json:"id"`
	Request upgrade.Request `json:"request"`
}

func unfinishedPath(dir string) string { return filepath.Join(dir, "unfinished.json") }

// readUnfinished returns nil if no unfinished upgrade is recorded.
func readUnfinished(dir string) (*unfinishedUpgrade, error) {
	data, err := os.ReadFile(unfinishedPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var recorded unfinishedUpgrade
	if err == nil {
		err = json.Unmarshal(data, &recorded)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", unfinishedPath(dir), err)
	}
	return &recorded, nil
}

// findUnfinished returns the upgrade that is recorded as unfinished, or nil if there is nothing to resume.
func (c *connection) findUnfinished(ctx context.Context) (*unfinishedUpgrade, error) {
	if !c.isLocal() {
		return nil, nil
	}
	recorded, err := readUnfinished(c.stateDir)
	if recorded == nil {
		return nil, err
	}
	if running, err := c.Running(ctx, recorded.ID); err != nil || running {
		return recorded, err
	}
	// An upgrade that ended while no command was watching is returned too, so that the caller shows its outcome instead
	// of starting the same request again. An upgrade that was recorded but never started is ignored.
	if _, err = c.Status(ctx, recorded.ID); errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return recorded, err
}

func (c *connection) recordUnfinished(started unfinishedUpgrade) error {
	if !c.isLocal() {
		return nil
	}
	data, err := json.Marshal(started)
	if err == nil {
		err = os.WriteFile(unfinishedPath(c.stateDir)+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(unfinishedPath(c.stateDir)+".new", unfinishedPath(c.stateDir))
}

// clearUnfinished deletes the record of the unfinished upgrade, if that upgrade has the given id.
func (c *connection) clearUnfinished(ctx context.Context, id string) error {
	if recorded, err := c.findUnfinished(ctx); err != nil || recorded == nil || recorded.ID != id {
		return err
	}
	if err := os.Remove(unfinishedPath(c.stateDir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
