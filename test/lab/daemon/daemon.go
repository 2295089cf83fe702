// Package daemon keeps a lab running in a detached process, and controls it
// from other processes.
package daemon

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/decant/decant/test/lab"
)

// NodeActions are the actions of the command `lab node`, by name.
var NodeActions = map[string]func(*lab.Lab, context.Context, string) error{
	"stop":    (*lab.Lab).StopNode,
	"start":   (*lab.Lab).StartNode,
	"reboot":  (*lab.Lab).RebootNode,
	"reimage": (*lab.Lab).ReimageNode,
}

// startResult is the only message that the daemon sends to the process that spawned it.
type startResult struct {
	Error      string
	TemporalUI string
}

// Serve is the daemon's main function. It reads options from the parent process, starts a lab, reports the result to
// the parent, and serves the control API until ctx ends.
func Serve(ctx context.Context, fromParent io.Reader, toParent io.Writer) error {
	err := serve(ctx, fromParent, func(l *lab.Lab) error {
		return json.NewEncoder(toParent).Encode(startResult{TemporalUI: l.TemporalUI})
	})
	if err != nil {
		return errors.Join(err, json.NewEncoder(toParent).Encode(startResult{Error: err.Error()}))
	}
	return nil
}

func serve(ctx context.Context, fromParent io.Reader, announce func(*lab.Lab) error) error {
	var options lab.Options
	if err := json.NewDecoder(fromParent).Decode(&options); err != nil {
		return fmt.Errorf("read the options: %w", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	self := daemonInfo{URL: "http://" + listener.Addr().String(), Token: rand.Text(), PID: os.Getpid()}
	release, err := lockDir(options.Dir, self)
	if err != nil {
		return err
	}
	defer release()

	l, err := lab.Up(ctx, options)
	if err != nil {
		return err
	}
	defer l.Down()
	server := &http.Server{Handler: controlAPI(l, self.Token), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	go server.Serve(listener) //nolint:errcheck // ends only through Close
	if err := announce(l); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func controlAPI(l *lab.Lab, token string) http.Handler {
	routes := http.NewServeMux()
	handle := func(path string, act func(*http.Request) (any, error)) {
		routes.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+token {
				http.Error(w, "missing or wrong bearer token", http.StatusUnauthorized)
				return
			}
			result, err := act(r)
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			_ = json.NewEncoder(w).Encode(result) // fails only if the client has disconnected
		})
	}
	handle("/audit", func(r *http.Request) (any, error) { return l.Audit(r.Context()) })
	handle("/traces", func(r *http.Request) (any, error) { return l.FormatTraces(r.FormValue("text")) })
	for name, act := range NodeActions {
		handle("/nodes/{node}/"+name, func(r *http.Request) (any, error) { return nil, act(l, r.Context(), r.PathValue("node")) })
	}
	return routes
}
