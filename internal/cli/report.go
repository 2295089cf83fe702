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
		Use: "report ID", Short: "Explain an upgrade from its history, with the proof for each deleted disk", Args: takesID(0),
		Long: `Explain an upgrade, a cleanup or a removal of ghosts: its steps, the bytes copied, what blocked,
who did what, and the proof for each disk and machine. It reads only Temporal's history, and needs no worker.`,
	}
	path := command.Flags().String("html", "", "also write the report to this `FILE`, as one self-contained page")
	return connected(command, func(ctx context.Context, temporal *connection, arguments []string) error {
		if command.Flags().Changed("html") && *path == "" {
			return upgrade.BadInput("--html needs the name of a file")
		}
		histories, err := report.Collect(ctx, report.TemporalSource(temporal.temporal), arguments[0])
		if err != nil {
			return err
		}
		story, err := report.Build(histories, time.Now())
		if err != nil {
			return err
		}
		if *path == "" {
			return a.print(story, story.Text())
		}
		var page bytes.Buffer
		if err := story.HTML(&page); err != nil {
			return err
		}
		if err := os.WriteFile(*path, page.Bytes(), 0o644); err != nil {
			return upgrade.BadInput("--html: %v", err)
		}
		return a.print(story, fmt.Sprintf("%s\nWrote %s.\n", story.Text(), *path))
	})
}
