// Bench measures the decant program against the usual manual runbook, each in a fresh lab, and prints a Markdown table.
// docs/design/benchmarks.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// bench has the settings and the results of one execution of this program.
type bench struct {
	decantPath   string
	pollInterval time.Duration // for both Decant and the baselines; zero leaves each at its default
	sizes        sizes
	table        table

	// runbookResult returns the measurement of the manual runbook with one node at a time. The runbook is measured only
	// once, and the Kafka benchmarks share the result.
	runbookResult func() (measurement, error)
}

// row is one benchmark, which the flag -rows selects by name. It adds several lines to the printed table.
type row struct {
	name    string
	measure func(*bench, context.Context) error
}

var rows = []row{
	{"one-spare", (*bench).measureOneSpare},
	{"three-spares", (*bench).measureThreeSpares},
	{"second-set", (*bench).measureSecondSet},
	{"plain-budget", (*bench).measureBrokerlessWithPDB},
	{"plain-free", (*bench).measureBrokerlessWithoutPDB},
	{"idle", (*bench).measureIdleTime},
	{"scale", (*bench).measureScale},
	{"pods", (*bench).measureOtherPods},
	{"planning", (*bench).measurePlanning},
}

func main() {
	runtime.LockOSThread() // a `decant worker` process is killed when the thread that started it exits
	log.SetFlags(log.Ltime)

	b := &bench{sizes: fullSizes}
	flag.StringVar(&b.decantPath, "decant", "bin/decant", "the decant program")
	flag.StringVar(&b.table.file, "json", "", "a file that receives each figure as soon as it is measured")
	flag.DurationVar(&b.pollInterval, "poll", 0,
		"how often Decant and the baselines poll (default: the worker's own default, and "+baselinePollInterval.String()+" for the baselines)")
	names := flag.String("rows", "", "the rows to measure, from "+rowNames()+" (default: all)")
	smoke := flag.Bool("smoke", false, "run at a tiny scale, to test the harness rather than to measure")
	flag.Parse()
	selected, err := selectRows(*names)
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if *smoke {
		b.sizes = smokeSizes
		fmt.Print("A smoke run: these figures say nothing about the targets.\n\n")
	}
	if err := b.run(selected); err != nil {
		log.Print(err)
		os.Exit(1)
	}
}

// run measures the selected rows. It continues after a row fails, because the rows are independent.
func (b *bench) run(selected []row) (failures error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b.runbookResult = b.sharedRunbook(ctx)
	for _, r := range selected {
		if ctx.Err() != nil {
			failures = errors.Join(failures, context.Cause(ctx))
			break
		}
		b.table.row = r.name
		if err := r.measure(b, ctx); err != nil {
			b.table.add(figure{Measure: "The whole row", Measured: "failed", Verdict: missed})
			failures = errors.Join(failures, fmt.Errorf("row %s: %w", r.name, err))
		}
	}
	b.table.print(os.Stdout)
	return errors.Join(failures, b.table.saveErr)
}

func selectRows(list string) (selected []row, err error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(names) == 0 {
		return rows, nil
	}
	for _, name := range names {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; the rows are %s", name, rowNames())
		}
		selected = append(selected, rows[i])
	}
	return selected, nil
}

func rowNames() string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ",")
}
