package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/upgrade"
)

func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprint(a.messages(), question+" [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- line
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-answers:
		switch answer := strings.ToLower(strings.TrimSpace(line)); {
		case line == "":
			fmt.Fprintln(a.messages())
			return upgrade.BadInput("no confirmation could be read from standard input, so nothing was started; pass --yes to start without asking")
		case answer != "y" && answer != "yes":
			fmt.Fprintln(a.messages(), "Nothing was started.")
			return exitError(exitFailed)
		}
		return nil
	}
}
