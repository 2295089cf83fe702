package version

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachWayOfBuildingGivesItsVersion(t *testing.T) {
	const pseudo = "v0.0.0-20260101120000-0123456789ab+dirty"
	decant := func(version string) debug.Module { return debug.Module{Path: module, Version: version} }
	other := debug.Module{Path: "example.com/platform", Version: "v9.0.0"}
	checkout := []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: "0123456789abcdef"}}
	replaced := decant("v1.2.0")
	replaced.Replace = &debug.Module{Path: "../decant", Version: "(devel)"}

	for name, c := range map[string]struct {
		build                  debug.BuildInfo
		stamp, version, commit string
	}{
		"go install":             {build: debug.BuildInfo{Main: decant("v1.2.0")}, version: "v1.2.0"},
		"a checkout":             {build: debug.BuildInfo{Main: decant(pseudo), Settings: checkout}, version: pseudo, commit: "0123456789abcdef"},
		"no repository":          {build: debug.BuildInfo{Main: decant("(devel)")}, version: "unknown"},
		"no build information":   {version: "unknown"},
		"a stamp":                {build: debug.BuildInfo{Main: decant(pseudo)}, stamp: "v1.3.0", version: "v1.3.0"},
		"inside another program": {build: debug.BuildInfo{Main: other, Settings: checkout, Deps: []*debug.Module{new(decant("v1.2.0"))}}, version: "v1.2.0"},
		"replaced by a folder":   {build: debug.BuildInfo{Main: other, Deps: []*debug.Module{&replaced}}, version: "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			info := describe(&c.build, c.stamp)
			require.Equal(t, c.version, info.Version)
			require.Equal(t, c.commit, info.Commit)
		})
	}
}

func TestTheModuleIsNamedAsInGoMod(t *testing.T) {
	build, _ := debug.ReadBuildInfo()
	require.Equal(t, module, build.Main.Path)
}
