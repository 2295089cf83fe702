package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

// maxCompletedIDs limits how many upgrades completion lists. Running upgrades come first.
const maxCompletedIDs = 100

var (
	anyUpgrade     = upgradeIDs(func(upgrade.Phase) bool { return true })
	endedUpgrade   = upgradeIDs(upgrade.Phase.Ended)
	runningUpgrade = upgradeIDs(func(phase upgrade.Phase) bool { return !phase.Ended() })

	awaitedNodes = fromStatus(func(status upgrade.Status) []string { return status.AwaitingNodes })
	upgradeNodes = fromStatus(func(status upgrade.Status) (names []string) {
		for _, node := range status.Nodes {
			names = append(names, node.Name)
		}
		return names
	})
)

func fixedWords[Word ~string](fixed ...Word) completer {
	return func(context.Context, *cobra.Command, []string) (found []string, _ error) {
		for _, word := range fixed {
			found = append(found, string(word))
		}
		return found, nil
	}
}

func configuredProviders(context.Context, *cobra.Command, []string) ([]string, error) {
	config, err := worker.LoadConfig()
	return append(slices.Sorted(maps.Keys(config.Providers)), upgrade.ProviderExternal), err
}

func configuredGates(context.Context, *cobra.Command, []string) ([]string, error) {
	config, err := worker.LoadConfig()
	return slices.Sorted(maps.Keys(config.Gates)), err
}

func nodeNames(ctx context.Context, _ *cobra.Command, _ []string) ([]string, error) {
	nodes, err := readNodeLabels(ctx)
	return slices.Sorted(maps.Keys(nodes)), err
}

func nodeLabels(ctx context.Context, _ *cobra.Command, _ []string) ([]string, error) {
	nodes, err := readNodeLabels(ctx)
	pairs := map[string]bool{}
	for _, labels := range nodes {
		for key, value := range labels {
			pairs[key+"="+value] = true
		}
	}
	return slices.Sorted(maps.Keys(pairs)), err
}

func readNodeLabels(ctx context.Context) (map[string]map[string]string, error) {
	kubernetes, err := worker.LoadKubernetes(kube.ReachAuto)
	if err != nil {
		return nil, err
	}
	defer kubernetes.Close()
	return kubernetes.NodeLabels(ctx)
}

func upgradeIDs(wanted func(upgrade.Phase) bool) completer {
	return func(ctx context.Context, command *cobra.Command, _ []string) (ids []string, _ error) {
		flags := temporalFlagsOf(command)
		if flags.local {
			return flags.unfinishedID()
		}
		temporal, err := flags.connect(ctx)
		if err != nil {
			return nil, err
		}
		defer temporal.close()
		summaries, err := temporal.List(ctx, maxCompletedIDs)
		for _, summary := range summaries {
			if wanted(summary.Phase) {
				ids = append(ids, cobra.CompletionWithDesc(summary.ID, fmt.Sprint(summary.Phase, " ", summary.Targets)))
			}
		}
		return ids, err
	}
}

// fromStatus returns a completer that picks its candidates from the status of the upgrade that the first argument
// names.
func fromStatus(pick func(upgrade.Status) []string) completer {
	return func(ctx context.Context, command *cobra.Command, arguments []string) ([]string, error) {
		flags := temporalFlagsOf(command)
		if flags.local {
			return nodeNames(ctx, command, arguments)
		}
		temporal, err := flags.connect(ctx)
		if err != nil {
			return nil, err
		}
		defer temporal.close()
		status, err := temporal.Status(ctx, arguments[0])
		return pick(status), err
	}
}

func temporalFlagsOf(command *cobra.Command) *temporalFlags {
	local, _ := command.Flags().GetBool("local")
	stateDir, _ := command.Flags().GetString("state-dir")
	return &temporalFlags{local: local, stateDir: stateDir}
}

// unfinishedID returns the id of the unfinished --local upgrade. No other id is known without starting the local
// server, which completion must not do.
func (f *temporalFlags) unfinishedID() ([]string, error) {
	dir, err := f.dir()
	if err != nil {
		return nil, err
	}
	earlier, err := readUnfinished(dir)
	if earlier == nil {
		return nil, err
	}
	return []string{earlier.ID}, nil
}
