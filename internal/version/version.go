// Package version says which build of Decant is running.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

const (
	module = "github.com/decant/decant"
	// unknown is the version of a build that had neither a repository nor a stamp.
	unknown = "unknown"
)

// stamp is set with the linker's -X, for a source tree in which Go finds no repository.
var stamp string

// Info describes a build.
type Info struct {
	// Version is the tag, or Go's pseudo-version for a commit that has none. It ends in +dirty if files were changed.
	Version string `json:"version"`
	// Commit is known only to a build from a checkout.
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
	// In somebody else's program Decant is a dependency, and the commit is theirs.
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
	info.Version = cmp.Or(stamp, info.Version, unknown)
	return info
}
