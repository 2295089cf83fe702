package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/decant/decant/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Show Decant's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			info := version.Get()
			return a.print(info, renderVersion(info))
		},
	}
}

func renderVersion(info version.Info) string {
	commit := ""
	if info.Commit != "" {
		commit = fmt.Sprintf("commit %.12s, ", info.Commit)
	}
	return fmt.Sprintf("decant %s (%s%s, %s)\n", info.Version, commit, info.Go, info.Platform)
}
