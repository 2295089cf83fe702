package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeBuild replaces the compiler, which takes minutes for each platform.
func fakeBuild(goos, goarch, file string) error {
	return os.WriteFile(file, fmt.Appendf(nil, "#!/bin/sh\necho %s %s\n", goos, goarch), 0o600)
}

func read(t *testing.T, path ...string) []byte {
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

func TestAReleaseUnpacksWithTarAndMatchesItsChecksums(t *testing.T) {
	t.Chdir("../..")
	dir := t.TempDir()
	require.NoError(t, release(dir, []string{"linux/386"}, "v1.1.0", fakeBuild))
	require.NoError(t, release(dir, []string{"linux/amd64", "darwin/arm64"}, "v1.2.0", fakeBuild))
	require.NoFileExists(t, filepath.Join(dir, "decant_v1.1.0_linux_386.tar.gz"))

	const linux, mac = "decant_v1.2.0_linux_amd64.tar.gz", "decant_v1.2.0_darwin_arm64.tar.gz"
	require.Equal(t, fmt.Sprintf("%x  %s\n%x  %s\n", sha256.Sum256(read(t, dir, linux)), linux, sha256.Sum256(read(t, dir, mac)), mac),
		string(read(t, dir, "SHA256SUMS")))

	output, err := exec.Command("tar", "-xzf", filepath.Join(dir, mac), "-C", dir).CombinedOutput()
	require.NoError(t, err)
	require.Empty(t, string(output))
	unpacked := filepath.Join(dir, "decant_v1.2.0_darwin_arm64")
	require.Equal(t, read(t, "LICENSE"), read(t, unpacked, "LICENSE"))
	output, err = exec.Command(filepath.Join(unpacked, "decant")).Output()
	require.NoError(t, err)
	require.Equal(t, "darwin arm64\n", string(output))

	program, err := os.Stat(filepath.Join(unpacked, "decant"))
	require.NoError(t, err)
	require.Equal(t, modTime, program.ModTime().UTC(), "the time of the build would change the checksum")
}

func TestAReleaseThatFailsSaysWhyAndHasNoChecksums(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	t.Chdir("../..")
	for want, c := range map[string]struct {
		platforms []string
		version   string
		build     builder
	}{
		"PLATFORMS is empty":    {nil, "v1.2.0", fakeBuild},
		"darwin: a platform is": {[]string{"linux/amd64", "darwin"}, "v1.2.0", fakeBuild},
		"plan9/arm: refused":    {[]string{"plan9/arm"}, "v1.2.0", func(_, _, _ string) error { return errors.New("refused") }},
		// A test binary has no version.
		"set VERSION": {[]string{"linux/amd64"}, "", func(_, _, file string) error { return os.Symlink(self, file) }},
	} {
		dir := t.TempDir()
		require.ErrorContains(t, release(dir, c.platforms, c.version, c.build), want)
		require.NoFileExists(t, filepath.Join(dir, "SHA256SUMS"))
	}
}
