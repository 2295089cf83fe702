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

// unfinished records an upgrade that a --local command started and has not seen end, so that the same command can
// resume the upgrade.
type unfinished struct {
	ID      string          `json:"id"`
	Request upgrade.Request `json:"request"`
}

func unfinishedPath(dir string) string { return filepath.Join(dir, "unfinished.json") }

// readUnfinished returns nil if no unfinished upgrade is recorded.
func readUnfinished(dir string) (*unfinished, error) {
	data, err := os.ReadFile(unfinishedPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var earlier unfinished
	if err == nil {
		err = json.Unmarshal(data, &earlier)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", unfinishedPath(dir), err)
	}
	return &earlier, nil
}

// findUnfinished returns the recorded upgrade, or nil if there is nothing to resume.
func (c *connection) findUnfinished(ctx context.Context) (*unfinished, error) {
	if !c.isLocal() {
		return nil, nil
	}
	earlier, err := readUnfinished(c.dir)
	if earlier == nil {
		return nil, err
	}
	if running, err := c.Running(ctx, earlier.ID); err != nil || running {
		return earlier, err
	}
	// An upgrade that ended while nobody was watching is returned, so that its outcome is shown and it does not run
	// again. An upgrade that never started is ignored.
	if _, err = c.Status(ctx, earlier.ID); errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return earlier, err
}

func (c *connection) recordUnfinished(started unfinished) error {
	if !c.isLocal() {
		return nil
	}
	data, err := json.Marshal(started)
	if err == nil {
		err = os.WriteFile(unfinishedPath(c.dir)+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(unfinishedPath(c.dir)+".new", unfinishedPath(c.dir))
}

func (c *connection) clearUnfinished(ctx context.Context, id string) error {
	if earlier, err := c.findUnfinished(ctx); err != nil || earlier == nil || earlier.ID != id {
		return err
	}
	if err := os.Remove(unfinishedPath(c.dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
