package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root = "../.."
	// pinnedImage matches an image whose tag names one exact release. PostgreSQL's versions have two numbers, and the
	// others have three.
	pinnedImage = `^(postgres:\d+\.\d+|[a-z/-]+:\d+\.\d+\.\d+)(-[a-z]+)?$`
)

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(content)
}

// findAll returns the first capture group of each match of the pattern in a file.
func findAll(t *testing.T, path, pattern string) (groups []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(read(t, path), -1) {
		groups = append(groups, match[1])
	}
	require.NotEmpty(t, groups, "%s has no %s", path, pattern)
	return groups
}

func entryPoint(t *testing.T) string {
	return findAll(t, "deploy/Dockerfile", `^ENTRYPOINT \["([^"]+)"\]$`)[0]
}

func TestTheImageIsPinnedAndRunsAsANumericUser(t *testing.T) {
	bases := findAll(t, "deploy/Dockerfile", `^FROM (?:--\S+ )?(\S+)`)
	require.Equal(t, []string{"scratch"}, bases[1:])
	assert.Regexp(t, pinnedImage, bases[0])
	assert.Contains(t, bases[0], "golang:"+findAll(t, "go.mod", `^go (\d+\.\d+\.)`)[0])
	assert.Regexp(t, `^[1-9]\d*:[1-9]\d*$`, findAll(t, "deploy/Dockerfile", `^USER (.*)`)[0])
}

// If Docker ignored a tracked file, Go would stamp every image's version as dirty. If Docker did not ignore what git
// ignores, the build context would include the lab's tools.
func TestDockerIgnoresWhatGitDoes(t *testing.T) {
	require.Equal(t, findAll(t, ".gitignore", `^([^#\n].*)`), findAll(t, ".dockerignore", `^([^#\n].*)`))
}

// The linker silently ignores a -X flag that names no variable.
func TestTheReleaseStampsAVariableThatExists(t *testing.T) {
	symbol := findAll(t, "scripts/build-release", `-X 'github.com/decant/decant/([^=]+)=`)[0]
	dir, name, _ := strings.Cut(symbol, ".")
	require.Contains(t, read(t, filepath.Join(dir, "version.go")), "\nvar "+name+" string\n")
}
