// Package serve runs the worker's HTTP servers, with certificates that can be replaced while they run.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/decant/decant/internal/keypair"
)

const (
	// readTimeout covers a whole request, so that a very slow body cannot keep a connection open.
	readTimeout    = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	shutdownGrace  = 5 * time.Second
	maxHeaderBytes = 32 << 10
)

// Settings are a server's TLS settings.
type Settings struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
	// Plaintext allows plain HTTP on an address other than loopback, for example behind a proxy that terminates TLS.
	Plaintext bool `json:"plaintext"`
}

// servesForbiddenPlaintext reports whether a server would serve plain HTTP on an address other than loopback, without
// the setting Plaintext that allows it.
func (s Settings) servesForbiddenPlaintext(address *net.TCPAddr) bool {
	return s.CertFile == "" && !s.Plaintext && !address.IP.IsLoopback()
}

// Server is an HTTP server whose address is already bound.
type Server struct {
	listener    net.Listener
	tls         *tls.Config
	logger      *slog.Logger
	readTimeout time.Duration
}

// Listen binds the address and loads the certificate, so that a problem with either is found before anything runs.
func Listen(address string, settings Settings, logger *slog.Logger) (*Server, error) {
	s := &Server{logger: logger, readTimeout: readTimeout}
	switch {
	case (settings.CertFile == "") != (settings.KeyFile == ""):
		return nil, errors.New("set both certFile and keyFile, or neither")
	case settings.CertFile != "" && settings.Plaintext:
		return nil, errors.New("give a certificate or plaintext, not both")
	case settings.CertFile != "":
		files, err := keypair.Open(settings.CertFile, settings.KeyFile, logger)
		if err != nil {
			return nil, err
		}
		current := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return files.Current(), nil }
		s.tls = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: current}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	if settings.servesForbiddenPlaintext(listener.Addr().(*net.TCPAddr)) {
		err := fmt.Errorf("%s is not a loopback address, and tokens would cross the network unencrypted: "+
			"give certFile and keyFile, or set plaintext", address)
		return nil, errors.Join(err, listener.Close())
	}
	s.listener = listener
	return s, nil
}

// URL returns the server's scheme and address.
func (s *Server) URL() string {
	if s.tls == nil {
		return "http://" + s.listener.Addr().String()
	}
	return "https://" + s.listener.Addr().String()
}

// Close frees the address of a server that is not going to run.
func (s *Server) Close() error { return s.listener.Close() }

// Run serves until ctx ends. The end of ctx also cancels the requests in progress.
func (s *Server) Run(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, TLSConfig: s.tls, BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: s.readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
	}
	ended := make(chan error, 1)
	go func() {
		if s.tls == nil {
			ended <- server.Serve(s.listener)
		} else {
			ended <- server.ServeTLS(s.listener, "", "")
		}
	}()
	select {
	case err := <-ended:
		return fmt.Errorf("serving %s: %w", s.URL(), err)
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(shutdownCtx) != nil {
		return server.Close()
	}
	return nil
}
