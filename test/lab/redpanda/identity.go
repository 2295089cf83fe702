package redpanda

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/decant/decant/test/lab/redpanda/model"
)

const identityFile = "identity.json"

// Identity is the broker identity that is stored in a data directory.
type Identity = model.Identity

// ReadIdentity returns the identity in a data directory, or nil if the directory is empty or does not exist.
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

// dataDirVolume implements [model.Volume] with a pod's data directory. Its methods run under the simulator's lock.
type dataDirVolume struct {
	sim  *Simulator
	pod  Pod
	disk *model.Disk
}

// diskFor returns the model's disk for a pod's data directory. The directory stores only the identity, and the rest of
// the disk's state stays in memory.
func (s *Simulator) diskFor(pod Pod, identity *Identity) *model.Disk {
	disk := &model.Disk{Identity: identity}
	if identity != nil && s.disks[*identity] != nil {
		disk = s.disks[*identity]
	}
	disk.Volume = dataDirVolume{sim: s, pod: pod, disk: disk}
	return disk
}

func (v dataDirVolume) Bytes() int64 {
	if bytes, ok := v.sim.diskBytes[v.pod.Name]; ok {
		return bytes
	}
	return v.sim.options.DiskBytes
}

// Intact is always true, because the lab kills a broker before it erases the broker's directory, so no broker sees the
// erasure. The auditor checks whether the erasure was safe.
func (dataDirVolume) Intact() bool { return true }

// WriteIdentity writes a temporary file and renames it, so that the auditor never reads a partial file.
func (v dataDirVolume) WriteIdentity(identity Identity) error {
	content, err := json.Marshal(identity)
	if err != nil {
		return err
	}
	path := filepath.Join(v.pod.DataDir, identityFile)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	v.sim.disks[identity] = v.disk
	return os.Rename(path+".new", path)
}

func checkDirectory(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", path)
	}
	return err
}
