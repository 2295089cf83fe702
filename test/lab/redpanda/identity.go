package redpanda

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const identityFile = "identity.json"

// Identity is who a data folder makes a broker. An id means something only
// within its cluster.
type Identity struct {
	ID          int    `json:"id"`
	UUID        string `json:"uuid"`
	ClusterUUID string `json:"clusterUUID"`
}

// ReadIdentity returns the identity in a data folder, or nil if the folder is
// blank or gone.
func ReadIdentity(dataDir string) (*Identity, error) {
	path := filepath.Join(dataDir, identityFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var identity Identity
	if err := json.Unmarshal(content, &identity); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return &identity, nil
}

// write goes through a rename, so that an auditor never reads half a file.
func (i Identity) write(dataDir string) error {
	content, err := json.Marshal(i)
	if err != nil {
		return err
	}
	path := filepath.Join(dataDir, identityFile)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func checkFolder(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a folder", path)
	}
	return err
}
