package notify

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	firstSecret  = "whsec_dGhlIGZpcnN0IGtleSwgb2YgMzIgYnl0ZXMuLi4uLi4="
	secondSecret = "whsec_YSBzZWNvbmQga2V5IG9mIDI0IGJ5dGVz"
)

func writeTempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// The signatures are those of: printf 'msg_1.1700000000.{"text":"hi"}' | openssl dgst -sha256 -hmac KEY -binary | base64
func TestEachSecretSignsAsOpenSSLDoes(t *testing.T) {
	keys, err := readKeys(writeTempFile(t, firstSecret+"\r\n"+secondSecret+"\n"))
	require.NoError(t, err)
	require.Equal(t, http.Header{
		"Webhook-Id":        {"msg_1"},
		"Webhook-Timestamp": {"1700000000"},
		"Webhook-Signature": {"v1,fTqei+JEkCKKvdX+Yrw1rjGCKae8PJGgFUbKBMcEJDQ= v1,FjnsLlbJnjuD/dS1vofxCnkU6DOCjfOVbaBSi2q2yOU="},
	}, signatureHeaders(keys, "msg_1", time.Unix(1700000000, 0), []byte(`{"text":"hi"}`)))
}

func TestABadSecretIsRefusedWithoutBeingShown(t *testing.T) {
	for name, secret := range map[string]string{
		"no prefix":  strings.TrimPrefix(firstSecret, "whsec_"),
		"not base64": "whsec_" + strings.Repeat("!", 32),
		"too short":  "whsec_c2hvcnQ=",
		"too long":   "whsec_" + strings.Repeat("A", 88),
	} {
		_, err := readKeys(writeTempFile(t, secondSecret+"\n"+secret))
		require.ErrorContains(t, err, "24 to 64 bytes in base64", name)
		require.NotContains(t, err.Error(), secret[6:], name)
	}
	_, err := readKeys(writeTempFile(t, "\n"))
	require.ErrorContains(t, err, "contains no signing secret")
}
