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

// unfinished is the upgrade that a --local command started and has not seen end.
type unfinished struct {
	ID      string          `json:"id"`
	Request upgrade.Request `json:"request"`
}

func unfinishedPath(dir string) string { return filepath.Join(dir, "unfinished.json") }

// readUnfinished returns nil if none is recorded.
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
		return nil, fmt.Errorf("reading %s: %w", unfinishedPath(dir), err)
	}
	return &earlier, nil
}

// recall returns nil if there is nothing to resume.
func (c *connection) recall(ctx context.Context) (*unfinished, error) {
	if c.server == nil {
		return nil, nil
	}
	earlier, err := readUnfinished(c.dir)
	if earlier == nil {
		return nil, err
	}
	if running, err := c.Running(ctx, earlier.ID); err != nil || running {
		return earlier, err
	}
	// One that ended unseen is reported rather than run again. One that never started is forgotten.
	if _, err = c.Status(ctx, earlier.ID); errors.Is(err, starter.ErrNotFound) {
		return nil, nil
	}
	return earlier, err
}

func (c *connection) remember(started unfinished) error {
	if c.server == nil {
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

func (c *connection) forget(ctx context.Context, id string) error {
	if earlier, err := c.recall(ctx); err != nil || earlier == nil || earlier.ID != id {
		return err
	}
	if err := os.Remove(unfinishedPath(c.dir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
