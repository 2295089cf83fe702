package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/decant/decant/internal/doctor"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check all that an upgrade depends on, and say how to mend what fails", Args: cobra.NoArgs}
	flags := addTemporalFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.stateDir != "" && !flags.local {
			return upgrade.BadInput("--state-dir goes with --local")
		}
		report := examine(command.Context(), flags)
		if err := command.Context().Err(); err != nil {
			return err
		}
		switch err := a.print(report, renderCheckup(report, flags.local)); {
		case err != nil:
			return err
		case report.BadInput:
			return exit(exitBadInput)
		case report.Failed():
			return exit(exitFailed)
		}
		return nil
	}
	return command
}

func examine(ctx context.Context, flags *temporalFlags) doctor.Report {
	setup := worker.DoctorSetup()
	if flags.local {
		local, err := flags.connect(ctx)
		if setup.LocalErr = err; err == nil {
			defer local.close()
			setup.Local = local.temporal
		}
	}
	return doctor.Run(ctx, setup)
}

func renderCheckup(report doctor.Report, local bool) string {
	var text strings.Builder
	counts := map[doctor.Status]int{}
	for _, check := range report.Checks {
		counts[check.Status]++
		status := strings.NewReplacer("-", " ", string(doctor.Failed), "FAILED").Replace(string(check.Status))
		fmt.Fprintf(&text, "%-12s %s: %s\n", status, strings.TrimSpace(check.Name+" "+check.Subject), check.Message)
		if check.Fix != "" {
			fmt.Fprintf(&text, "%-12s → %s\n", "", check.Fix)
		}
	}
	fmt.Fprintf(&text, "\n%d ok, %d failed, %d with a warning, %d not checked.\n", counts[doctor.OK], counts[doctor.Failed], counts[doctor.Warning], counts[doctor.NotChecked])
	if !local && !strings.HasPrefix(report.User, "system:serviceaccount:") {
		text.WriteString("That was with this shell's credentials and configuration. For those of a worker in a pod, run:\n  kubectl -n decant exec deployment/decant -- decant doctor\n")
	}
	return text.String()
}
