// Package tools finds the programs that `make tools` installs.
package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Dir is the absolute path of a .tools folder.
type Dir string

// Find returns the folder named by DECANT_LAB_TOOLS, or else the nearest
// .tools above the executable or the working directory.
func Find() (Dir, error) {
	if named := os.Getenv("DECANT_LAB_TOOLS"); named != "" {
		path, err := filepath.Abs(named)
		if err != nil {
			return "", err
		}
		if !Dir(path).isInstalled() {
			return "", fmt.Errorf("DECANT_LAB_TOOLS names %s, which lacks the lab's programs: run `make tools`", path)
		}
		return Dir(path), nil
	}
	for _, origin := range []func() (string, error){os.Executable, os.Getwd} {
		path, err := origin()
		if err != nil {
			continue
		}
		for ; path != filepath.Dir(path); path = filepath.Dir(path) {
			if dir := Dir(filepath.Join(path, ".tools")); dir.isInstalled() {
				return dir, nil
			}
		}
	}
	return "", errors.New("found no .tools folder with the lab's programs: run `make tools` in the repository, or set DECANT_LAB_TOOLS")
}

func (d Dir) isInstalled() bool {
	_, err := os.Stat(d.Program("kube-apiserver"))
	return err == nil
}

// Bin returns the folder of the programs.
func (d Dir) Bin() string { return filepath.Join(string(d), "conda", "bin") }

// Program returns the path of one program.
func (d Dir) Program(name string) string { return filepath.Join(d.Bin(), name) }

// Cache returns the folder for files that one lab derives from the tools and later labs reuse.
func (d Dir) Cache() string { return filepath.Join(string(d), "cache") }

// Java returns the installed java, or else the one on PATH.
func (d Dir) Java() (string, error) {
	for _, candidate := range []string{d.Program("java"), "java"} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", errors.New("found no java: run `make tools`")
}
