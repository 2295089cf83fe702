// Package keypair holds a certificate whose files may be replaced while it is in use.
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

// Files is a certificate and its key. They are read at each handshake, since a mounted Secret changes without notice.
type Files struct {
	certFile, keyFile string
	logger            *slog.Logger

	mutex     sync.Mutex
	cert, key []byte
	parsed    *tls.Certificate
	failing   bool
}

// Open fails unless the files are usable now.
func Open(certFile, keyFile string, logger *slog.Logger) (*Files, error) {
	files := &Files{certFile: certFile, keyFile: keyFile, logger: logger}
	if err := files.reload(); err != nil {
		return nil, err
	}
	return files, nil
}

// Current keeps the last good pair while the files are unusable, as they are between the writing of the two.
func (f *Files) Current() *tls.Certificate {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	err := f.reload()
	if err != nil && !f.failing {
		f.logger.Warn("Keeping the last good certificate.", "error", err)
	}
	f.failing = err != nil
	return f.parsed
}

func (f *Files) reload() error {
	cert, certErr := os.ReadFile(f.certFile)
	key, keyErr := os.ReadFile(f.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil || f.parsed != nil && bytes.Equal(cert, f.cert) && bytes.Equal(key, f.key) {
		return err
	}
	parsed, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("%s and %s are not a certificate and its key: %w", f.certFile, f.keyFile, err)
	}
	f.cert, f.key, f.parsed = cert, key, &parsed
	return nil
}
