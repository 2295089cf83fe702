// Package version reports which build of Decant is running.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

const (
	module = "github.com/decant/decant"
	// unknownVersion is the version of a build that has no version control information, and in which stamp is not set.
	unknownVersion = "unknown"
)

// stamp is a version set with the linker's -X flag, for builds from a source tree without a repository.
var stamp string

// Info describes a build.
type Info struct {
	// Version is the Git tag, or Go's pseudo-version for an untagged commit. It ends in +dirty if the build had
	// uncommitted changes.
	Version string `json:"version"`
	// Commit is set only in a build from a Git checkout.
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Get describes the running program.
func Get() Info {
	build, _ := debug.ReadBuildInfo()
	return describe(cmp.Or(build, &debug.BuildInfo{}), stamp)
}

func describe(build *debug.BuildInfo, stamp string) Info {
	info := Info{Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	// If Decant is a dependency of another program, only the version is reported. The commit in the build information
	// would be that other program's.
	for _, dependency := range build.Deps {
		if dependency.Path == module {
			info.Version = cmp.Or(dependency.Replace, dependency).Version
		}
	}
	if build.Main.Path == module {
		info.Version = build.Main.Version
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				info.Commit = setting.Value
			}
		}
	}
	if info.Version == "(devel)" {
		info.Version = ""
	}
	info.Version = cmp.Or(stamp, info.Version, unknownVersion)
	return info
}
