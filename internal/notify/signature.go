package notify

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/decant/decant/upgrade"
)

// These describe the format of a signing secret, as the specification Standard Webhooks 1.0.0 defines it.
const (
	secretPrefix = "whsec_"
	minKeyBytes  = 24
	maxKeyBytes  = 64
)

// readKeys returns one signing key for each line of the file. The file has two lines while a secret is being rotated.
func readKeys(path string) ([][]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the signing secret: %w", err)
	}
	var keys [][]byte
	for secret := range strings.FieldsSeq(string(content)) {
		encoded, prefixed := strings.CutPrefix(secret, secretPrefix)
		key, err := base64.StdEncoding.DecodeString(encoded)
		if !prefixed || err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes {
			return nil, fmt.Errorf("each line of %s must be %s and then %d to %d bytes in base64", path, secretPrefix, minKeyBytes, maxKeyBytes)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s contains no signing secret", path)
	}
	return keys, nil
}

// messageID returns the value of the header Webhook-Id, which is a hash of the event's id. The event's id itself is not
// used, because users choose part of it, so it may contain a full stop. Full stops separate the parts of the signed
// text, "id.timestamp.body", and another would make that text ambiguous.
func messageID(event upgrade.Event) string {
	digest := sha256.Sum256([]byte(event.ID))
	return fmt.Sprintf("msg_%x", digest[:16])
}

func signatureHeaders(keys [][]byte, id string, at time.Time, body []byte) http.Header {
	timestamp := strconv.FormatInt(at.Unix(), 10)
	var signatures []string
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	header := http.Header{}
	header.Set("Webhook-Id", id)
	header.Set("Webhook-Timestamp", timestamp)
	header.Set("Webhook-Signature", strings.Join(signatures, " "))
	return header
}
