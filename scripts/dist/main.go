// Dist builds the archives of a release for the platforms in its arguments, such as linux/amd64. It is a Go program
// because GNU tar and macOS tar have no common flags that make an archive reproducible.
package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	if err := release("dist", os.Args[1:], os.Getenv("VERSION"), build); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

// builder compiles decant for one platform into a file.
type builder func(goos, goarch, file string) error

func build(goos, goarch, file string) error {
	fmt.Printf("Building for %s/%s.\n", goos, goarch)
	command := exec.Command("scripts/build-release", file)
	command.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}

// release writes an archive for each platform, and their checksums, into dir. It empties dir first, so that the
// checksums cover everything in it. If version is empty, it is read from the compiled program.
func release(dir string, platforms []string, version string, build builder) error {
	if len(platforms) == 0 {
		return errors.New("PLATFORMS is empty; set it to a list of platforms, such as linux/amd64")
	}
	license, err := os.ReadFile("LICENSE")
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	var checksums []byte
	for _, platform := range platforms {
		name, archive, err := archiveFor(platform, version, license, build)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), archive, 0o644); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), checksums, 0o644)
}

func archiveFor(platform, version string, license []byte, build builder) (name string, archive []byte, err error) {
	goos, goarch, _ := strings.Cut(platform, "/")
	if goos == "" || goarch == "" {
		return "", nil, errors.New("a platform is a system and an architecture, such as linux/amd64")
	}
	tempDir, err := os.MkdirTemp("", "decant-dist")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(tempDir)
	file := filepath.Join(tempDir, "decant")
	if err := build(goos, goarch, file); err != nil {
		return "", nil, err
	}
	if version == "" {
		if version, err = versionOf(file); err != nil {
			return "", nil, err
		}
	}
	program, err := os.ReadFile(file)
	if err != nil {
		return "", nil, err
	}
	name = strings.Join([]string{"decant", version, goos, goarch}, "_")
	archive, err = pack(name, []entry{{"LICENSE", 0o644, license}, {"decant", 0o755, program}})
	return name + ".tar.gz", archive, err
}

func versionOf(program string) (string, error) {
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return "", err
	}
	if !strings.HasPrefix(info.Main.Version, "v") {
		return "", errors.New("the version is unknown, because Go finds no .git directory here; set VERSION")
	}
	return info.Main.Version, nil
}
