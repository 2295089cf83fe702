package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/daemon"
)

func upCommand() *cobra.Command {
	options := lab.Options{Traces: true}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a lab, and return once its cluster is healthy",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Reject zero, because Options would silently replace it with the default.
			if min(options.Brokers, options.Racks, options.ReplicationFactor) < 1 || options.MoveTime <= 0 {
				return errors.New("--brokers, --racks, --rf and --move-time must be above zero")
			}
			if options.System == lab.None && !cmd.Flags().Changed("brokers") {
				options.Brokers, options.ReplicationFactor = 0, 0
			}
			if err := options.Validate(); err != nil {
				return err
			}
			var err error
			if options.Decant, err = findDecant(options.Decant); err != nil {
				return err
			}
			ui, err := daemon.Spawn(cmd.Context(), options, serveCommand().Name())
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "The lab is up.\nTemporal UI: %s\nTo use it:   . %s\n", ui, filepath.Join(options.Dir, "env"))
			return nil
		},
	}
	requireDir(cmd, &options.Dir)
	flags := cmd.Flags()
	flags.StringVar((*string)(&options.System), "system", "", "kafka, redpanda or none (default kafka, or that of the shape)")
	flags.StringVar((*string)(&options.Shape), "shape", "", "a real installation to imitate: "+lab.ShapeNames())
	flags.StringVar(&options.KafkaVersion, "kafka-version", "",
		"Kafka version; make soak-tools installs others, such as 3.3 and 4.4 (default 4.1, or 3.9 on ZooKeeper)")
	flags.StringVar(&options.KubernetesVersion, "kubernetes-version", "", "control plane version; make soak-tools installs 1.29 (default 1.34)")
	flags.IntVar(&options.Brokers, "brokers", 3, "number of brokers, which start on the nodes old-i")
	flags.IntVar(&options.Racks, "racks", 1, "number of racks; each rack is a zone")
	flags.IntVar(&options.ReplicationFactor, "rf", 3, "replication factor of the topics")
	flags.IntVar(&options.SpareNodes, "spare-nodes", 1, "number of empty nodes new-i that can run a broker")
	flags.IntVar(&options.PlainNodes, "plain-nodes", 0, "number of nodes plain-i, which run Deployments and never a broker")
	flags.IntVar(&options.PlainWorkloads, "plain-workloads", 1, "number of Deployments that share the nodes plain-i")
	flags.StringVar((*string)(&options.PlainMaxUnavailable), "plain-budget", "1",
		"maxUnavailable in the PodDisruptionBudget of each Deployment: a count, a percentage or none")
	flags.DurationVar(&options.PodStartTime, "pod-start-time", 0, "how long a Deployment's pod takes to become ready")
	flags.DurationVar(&options.PodStopTime, "pod-stop-time", 0, "how long a Deployment's pod takes to terminate")
	flags.BoolVar(&options.Colocate, "colocate", false, "run a KRaft controller pod beside each of the first three brokers")
	flags.BoolVar(&options.DynamicQuorum, "dynamic-quorum", false, "with --colocate, let the controllers form a dynamic quorum")
	flags.BoolVar(&options.Combined, "combined", false, "make the first three brokers the KRaft controllers too")
	flags.BoolVar(&options.Strimzi, "strimzi", false, "run Kafka under a fake Strimzi operator, with Drain Cleaner")
	flags.BoolVar(&options.ZooKeeper, "zookeeper", false, "run a ZooKeeper ensemble, and Kafka in ZooKeeper mode")
	flags.BoolVar(&options.SharedPDB, "shared-budget", false, "put brokers and voters under one PodDisruptionBudget")
	flags.IntVar(&options.SecondSet, "second-set", 0, "number of empty Kafka brokers in a second StatefulSet, on new nodes")
	flags.IntVar(&options.BrokersPerNode, "brokers-per-node", 1, "number of brokers that start on each node old-i")
	flags.BoolVar(&options.SecondCluster, "second-cluster", false, "run a second Redpanda cluster on the same nodes")
	flags.Int64Var(&options.BytesPerBroker, "bytes-per-broker", 0,
		"size of the replicas that each Kafka broker starts with (default 12 MiB; with --link, what it carries in a minute, up to 1 GiB)")
	flags.BoolVar(&options.NoThrottle, "no-throttle", false, "leave Kafka's replication unthrottled")
	flags.Var(&options.Link, "link", "bytes per second that each Kafka broker's network card carries in each direction, such as 8MiB")
	flags.Var(&options.Traffic, "traffic", "bytes per second that Kafka clients write, and read, such as 3.2MiB")
	flags.StringVar(&options.Decant, "decant", "",
		"the program to run in pods whose image is named decant (default: decant in the folder of this program)")
	flags.StringVar(&options.Guard, "guard", "", "register the eviction webhook of a worker that will run with --guard at this address")
	flags.DurationVar(&options.MoveTime, "move-time", 5*time.Second, "about how long it takes to empty one broker")
	return cmd
}

// findDecant returns the absolute path of the decant program. If flagValue is empty, the path is in this program's own
// folder. That default path may not exist, which is allowed because most labs run no Decant pod.
func findDecant(flagValue string) (string, error) {
	if flagValue == "" {
		self, err := os.Executable()
		return filepath.Join(filepath.Dir(self), "decant"), err
	}
	path, err := exec.LookPath(flagValue)
	if err != nil {
		return "", fmt.Errorf("--decant: %w", err)
	}
	return filepath.Abs(path)
}

func nodeCommand() *cobra.Command {
	var dir string
	actions := strings.Join(slices.Sorted(maps.Keys(daemon.NodeActions)), "|")
	return requireDir(&cobra.Command{
		Use:   "node " + actions + " NAME",
		Short: "Stop, start, reboot or reimage a node's machine",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			action, node := args[0], args[1]
			if daemon.NodeActions[action] == nil {
				return fmt.Errorf("unknown action %q: choose %s", action, actions)
			}
			return daemon.ActOnNode(cmd.Context(), dir, action, node)
		},
	}, &dir)
}

func auditCommand() *cobra.Command {
	var dir string
	return requireDir(&cobra.Command{
		Use:   "audit",
		Short: "Print the audit report as JSON, and fail if it has a violation",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report, err := daemon.Audit(cmd.Context(), dir)
			if err != nil {
				return err
			}
			output := json.NewEncoder(cmd.OutOrStdout())
			output.SetIndent("", "  ")
			if err := output.Encode(report); err != nil {
				return err
			}
			if !report.IsClean() {
				return errors.New("the audit found violations")
			}
			return nil
		},
	}, &dir)
}

func traceCommand() *cobra.Command {
	var dir string
	return requireDir(&cobra.Command{
		Use:   "trace [ID]",
		Short: "Print the received traces as trees, or only the traces of one upgrade id or trace id",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			trees, err := daemon.FormatTraces(cmd.Context(), dir, strings.Join(args, ""))
			fmt.Fprint(cmd.OutOrStdout(), trees)
			return err
		},
	}, &dir)
}

func downCommand() *cobra.Command {
	var dir string
	return requireDir(&cobra.Command{
		Use:   "down",
		Short: "Stop a lab, if it is running",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return daemon.Down(cmd.Context(), dir) },
	}, &dir)
}

// serveCommand is the hidden command that `up` runs as a detached process.
func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "serve",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return daemon.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

// requireDir adds the flag --dir, and makes its value absolute.
func requireDir(cmd *cobra.Command, dir *string) *cobra.Command {
	cmd.Flags().StringVar(dir, "dir", "", "the lab's folder (required)")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if *dir == "" {
			return errors.New("--dir is required")
		}
		*dir, err = filepath.Abs(*dir)
		return err
	}
	return cmd
}
