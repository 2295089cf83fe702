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
	// readTimeout is for a whole request, so that a body which trickles in holds no connection.
	readTimeout    = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	shutdownGrace  = 5 * time.Second
	maxHeaderBytes = 32 << 10
)

// Settings say how a server protects its connections.
type Settings struct {
	CertFile string `json:"certFile"`
	KeyFile  string `json:"keyFile"`
	// Plaintext allows a server without a certificate beyond loopback, as behind a proxy that ends TLS.
	Plaintext bool `json:"plaintext"`
}

// exposesPlaintext reports whether a server would speak plain HTTP to the network without having been told to.
func (s Settings) exposesPlaintext(address *net.TCPAddr) bool {
	return s.CertFile == "" && !s.Plaintext && !address.IP.IsLoopback()
}

// Server is a bound address.
type Server struct {
	listener    net.Listener
	tls         *tls.Config
	logger      *slog.Logger
	readTimeout time.Duration
}

// Listen binds the address and reads the certificate, so that a fault in either shows before anything runs.
func Listen(address string, settings Settings, logger *slog.Logger) (*Server, error) {
	s := &Server{logger: logger, readTimeout: readTimeout}
	switch {
	case (settings.CertFile == "") != (settings.KeyFile == ""):
		return nil, errors.New("certFile and keyFile go together")
	case settings.CertFile != "" && settings.Plaintext:
		return nil, errors.New("give a certificate or plaintext, not both")
	case settings.CertFile != "":
		files, err := keypair.Open(settings.CertFile, settings.KeyFile, logger)
		if err != nil {
			return nil, err
		}
		s.tls = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return files.Current(), nil }}
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	if settings.exposesPlaintext(listener.Addr().(*net.TCPAddr)) {
		return nil, errors.Join(fmt.Errorf("%s is not a loopback address, and tokens would cross the network unencrypted: give certFile and keyFile, or set plaintext", address), listener.Close())
	}
	s.listener = listener
	return s, nil
}

// URL is where the server is reached.
func (s *Server) URL() string {
	if s.tls == nil {
		return "http://" + s.listener.Addr().String()
	}
	return "https://" + s.listener.Addr().String()
}

// Close frees the address of a server that is not going to run.
func (s *Server) Close() error { return s.listener.Close() }

// Run serves until ctx ends, which also ends the requests' contexts.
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
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}
