// Package keypair loads a TLS certificate and key whose files may be replaced while they are in use.
package keypair

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// Files is a certificate file and its key file. They are read again at each TLS handshake, because the kubelet replaces
// the files of a mounted Secret without notice.
type Files struct {
	certFile, keyFile string
	logger            *slog.Logger

	mutex            sync.Mutex
	certPEM, keyPEM  []byte
	parsed           *tls.Certificate
	lastReloadFailed bool
}

// Open loads the certificate and key, and fails if they are unusable.
func Open(certFile, keyFile string, logger *slog.Logger) (*Files, error) {
	files := &Files{certFile: certFile, keyFile: keyFile, logger: logger}
	if err := files.reload(); err != nil {
		return nil, err
	}
	return files, nil
}

// Current reloads the files and returns the certificate. If the files are unusable, it returns the last good
// certificate. That happens, for example, when only one of the two files has been replaced so far.
func (f *Files) Current() *tls.Certificate {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	err := f.reload()
	if err != nil && !f.lastReloadFailed {
		f.logger.Warn("Cannot reload the certificate. The last good one stays in use.", "error", err)
	}
	f.lastReloadFailed = err != nil
	return f.parsed
}

func (f *Files) reload() error {
	cert, certErr := os.ReadFile(f.certFile)
	key, keyErr := os.ReadFile(f.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	if f.parsed != nil && bytes.Equal(cert, f.certPEM) && bytes.Equal(key, f.keyPEM) {
		return nil
	}
	parsed, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key: %w", f.certFile, f.keyFile, err)
	}
	f.certPEM, f.keyPEM, f.parsed = cert, key, &parsed
	return nil
}
