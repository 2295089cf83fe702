// Decant upgrades Kubernetes nodes that host Redpanda or Kafka brokers on local disks.
package main

import (
	"os"

	"github.com/decant/decant/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
