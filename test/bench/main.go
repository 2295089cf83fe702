// Bench measures the decant program against the usual manual runbook, each in a fresh lab, and prints a Markdown table.
// docs/design/benchmarks.md describes the method.
package main

import (
	"cmp"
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

	"github.com/decant/decant/test/lab"
)

// bench has the settings and the results of one execution of this program.
type bench struct {
	decantPath   string
	pollInterval time.Duration // for both Decant and the baselines; zero leaves each at its default
	sizes        sizes
	table        table

	// These four apply to the rows from "link" on.
	repeats       int
	baselines     bool
	trace         bool
	fixedThrottle lab.Rate // replaces the search for the best fixed throttle, unless it is zero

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
	{"link", (*bench).measureLink},
	{"steady", (*bench).measureSteadyLoad},
	{"changing", (*bench).measureChangingLoad},
	{"whole-upgrade", (*bench).measureWholeUpgrade},
	{"zones", (*bench).measureZones},
	{"redpanda", (*bench).measureRedpanda},
	{"small-partitions", (*bench).measureSmallPartitions},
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
	flag.IntVar(&b.repeats, "repeats", 0, "the number of runs behind each median, in the rows from link on (default: 3, or 1 with -smoke)")
	flag.BoolVar(&b.baselines, "baselines", true, "also measure Kafka's own reassignment, in the rows steady, changing and small-partitions")
	flag.BoolVar(&b.trace, "trace", false, "print a line for each second of a move, in those rows and in the rows link and whole-upgrade")
	flag.Var(&b.fixedThrottle, "fixed-throttle", "a `rate` such as 7MiB, which replaces the search for the best fixed throttle")
	flag.Parse()
	selected, err := selectRows(*names)
	if b.repeats < 0 {
		err = errors.New("-repeats cannot be negative")
	}
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if *smoke {
		b.sizes = smokeSizes
		fmt.Print("A smoke run: these figures say nothing about the targets.\n\n")
	}
	b.repeats = cmp.Or(b.repeats, b.sizes.repeats)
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
