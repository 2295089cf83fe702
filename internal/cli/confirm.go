package cli

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/decant/decant/upgrade"
)

func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprint(a.talk(), question+" [y/N] ")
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
			fmt.Fprintln(a.talk())
			return upgrade.BadInput("nobody is there to confirm, so nothing was started; pass --yes to start without asking")
		case answer != "y" && answer != "yes":
			fmt.Fprintln(a.talk(), "Nothing was started.")
			return exit(exitFailed)
		}
		return nil
	}
}
