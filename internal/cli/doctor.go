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
	command := &cobra.Command{
		Use: "doctor", Args: cobra.NoArgs,
		Short: "Check everything that an upgrade depends on, and show how to fix what fails",
		Long: `Check the configuration, Temporal, Kubernetes, permissions, broker clusters, providers and gates,
and show how to fix what fails. The checks only read. They use this shell's credentials, so run
the command in the worker's pod to check the worker.`,
	}
	flags := addTemporalFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.stateDir != "" && !flags.local {
			return upgrade.BadInput("--state-dir requires --local")
		}
		report := runDoctor(command.Context(), flags)
		if err := command.Context().Err(); err != nil {
			return err
		}
		switch err := a.print(report, renderDoctorReport(report, flags.local)); {
		case err != nil:
			return err
		case report.BadInput:
			return exitError(exitBadInput)
		case report.Failed():
			return exitError(exitFailed)
		}
		return nil
	}
	return command
}

func runDoctor(ctx context.Context, flags *temporalFlags) doctor.Report {
	setup := worker.DoctorSetup()
	if flags.local {
		local, err := flags.connect(ctx)
		setup.LocalErr = err
		if err == nil {
			defer local.close()
			setup.Local = local.sdkClient
		}
	}
	return doctor.Run(ctx, setup)
}

func renderDoctorReport(report doctor.Report, local bool) string {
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
	fmt.Fprintf(&text, "\n%d ok, %d failed, %d with a warning, %d not checked.\n",
		counts[doctor.OK], counts[doctor.Failed], counts[doctor.Warning], counts[doctor.NotChecked])
	if !local && !strings.HasPrefix(report.User, "system:serviceaccount:") {
		text.WriteString("These checks used this shell's credentials and configuration. To check a worker that runs in a pod, run:\n" +
			"  kubectl -n decant exec deployment/decant -- decant doctor\n")
	}
	return text.String()
}
