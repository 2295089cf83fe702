package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/internal/report"
	"github.com/decant/decant/upgrade"
)

func (a *app) reportCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "report ID", Args: takesArguments(1, 1),
		Short: "Explain what happened in an upgrade, with the proof for each deleted disk",
		Long: `Explain what happened in an upgrade, a cleanup or a ghost removal: the steps, the data copied, the
blockers, who did what, and the proof for each disk and machine. The report comes from Temporal's
history, so it needs no worker.`,
	}
	path := command.Flags().String("html", "", "also write the report to this `FILE`, as a self-contained HTML page")
	return withConnection(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		if command.Flags().Changed("html") && *path == "" {
			return upgrade.BadInput("--html needs a file name")
		}
		histories, err := report.Collect(ctx, report.TemporalSource(temporal.sdkClient), arguments[0])
		if err != nil {
			return err
		}
		built, err := report.Build(histories, time.Now())
		if err != nil {
			return err
		}
		if *path == "" {
			return a.print(built, built.Text())
		}
		var page bytes.Buffer
		if err := built.HTML(&page); err != nil {
			return err
		}
		if err := os.WriteFile(*path, page.Bytes(), 0o644); err != nil {
			return upgrade.BadInput("--html: %v", err)
		}
		return a.print(built, fmt.Sprintf("%s\nWrote %s.\n", built.Text(), *path))
	})
}
