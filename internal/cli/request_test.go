package cli

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func TestEveryRequestFieldHasAFlagWithTheSameName(t *testing.T) {
	var fields, flags []string
	for field := range reflect.TypeFor[upgrade.Request]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		fields = append(fields, name)
	}
	addRequestFlags(pflag.NewFlagSet("", pflag.ContinueOnError)).fields.VisitAll(func(flag *pflag.Flag) {
		flags = append(flags, camelCase(flag.Name))
	})
	require.ElementsMatch(t, fields, flags)
}

func TestFlagsOverrideAFile(t *testing.T) {
	for name, c := range map[string]struct{ file, flags, want string }{
		"flags left out change nothing": {"{nodes: [a], surge: never, settle: 5m}", "", "{nodes: [a], surge: never, settle: 5m}"},
		"a flag gives its default":      {"{nodes: [a], surge: never}", "--surge auto", "{nodes: [a]}"},
		"nodes are replaced, not added": {"{nodes: [a, b, c]}", "--nodes d --nodes e", "{nodes: [d, e]}"},
		"flags complete the file":       {"{throttle: 1GB}", "-l pool=old --settle 0s", "{selector: pool=old, throttle: 1GB, settle: 0s}"},
		"an allowance is withdrawn":     {"{nodes: [a], allowBarePods: true}", "--allow-bare-pods=false", "{nodes: [a]}"},
		"expect is replaced, not merged": {
			"{nodes: [a], expect: {osImage: Flatcar, labels: {old: x}}}", "--expect kubeletVersion=v1.35,labels.example.com/pool=new",
			"{nodes: [a], expect: {kubeletVersion: v1.35, labels: {example.com/pool: new}}}",
		},
		"a real run is made dry":       {"{nodes: [a], dryRun: false}", "--dry-run", "{nodes: [a], dryRun: true}"},
		"a dry run is never made real": {"{nodes: [a], dryRun: true}", "--dry-run=false", "{nodes: [a], dryRun: true}"},
	} {
		t.Run(name, func(t *testing.T) {
			set := pflag.NewFlagSet("", pflag.ContinueOnError)
			flags := addRequestFlags(set)
			require.NoError(t, set.Parse(strings.Fields("-f - "+c.flags)))
			got, err := flags.read(strings.NewReader(c.file))
			require.NoError(t, err)
			want, err := upgrade.ParseRequest([]byte(c.want))
			require.NoError(t, err)
			require.Equal(t, want, got)
		})
	}
}

func TestAWindowIsNotSplitAtItsCommas(t *testing.T) {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := addRequestFlags(set)
	require.NoError(t, set.Parse([]string{"--nodes=a", "--windows=Sat,Sun 01:00-05:00", "--windows=Mon-Fri 22:00-06:00", "--time-zone=UTC"}))
	request, err := flags.read(nil)
	require.NoError(t, err)
	require.Equal(t, []string{"Sat,Sun 01:00-05:00", "Mon-Fri 22:00-06:00"}, request.Windows)
}
