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

// Identity is who a data folder makes a broker.
type Identity = model.Identity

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

// dataDirVolume is the volume under a broker's disk. Its methods run under the simulator's lock.
type dataDirVolume struct {
	sim  *Simulator
	pod  Pod
	disk *model.Disk
}

// diskFor finds the disk that a pod's folder holds. Only its identity is in the folder, and the rest stays in memory.
func (s *Simulator) diskFor(pod Pod, identity *Identity) *model.Disk {
	disk := &model.Disk{Identity: identity}
	if identity != nil && s.disks[*identity] != nil {
		disk = s.disks[*identity]
	}
	disk.Volume = dataDirVolume{sim: s, pod: pod, disk: disk}
	return disk
}

func (f dataDirVolume) Bytes() int64 {
	if bytes, ok := f.sim.diskBytes[f.pod.Name]; ok {
		return bytes
	}
	return f.sim.options.DiskBytes
}

// Intact is always true, since the lab kills a broker before it erases the folder, and the auditor judges that.
func (dataDirVolume) Intact() bool { return true }

// WriteIdentity goes through a rename, so that an auditor never reads half a file.
func (f dataDirVolume) WriteIdentity(identity Identity) error {
	content, err := json.Marshal(identity)
	if err != nil {
		return err
	}
	path := filepath.Join(f.pod.DataDir, identityFile)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	f.sim.disks[identity] = f.disk
	return os.Rename(path+".new", path)
}

func checkDirectory(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a folder", path)
	}
	return err
}
