package gke

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os"
	"slices"
	"strings"
)

const serviceAccount = "decant@" + projectID + ".iam.gserviceaccount.com"

// writeKey writes a service account key file that names this server as its token endpoint.
func (s *Server) writeKey() error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	s.locked(func() { s.key = &key.PublicKey })
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	file, err := json.Marshal(map[string]string{
		"type": "service_account", "project_id": projectID, "client_email": serviceAccount, "token_uri": s.URL + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	})
	if err != nil {
		return err
	}
	return os.WriteFile(s.keyFile(), file, 0o600)
}

// RevokeKey makes the server reject the key. Tokens that were already issued stay valid.
func (s *Server) RevokeKey() { s.locked(func() { s.key = nil }) }

func (s *Server) issueToken(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.PostFormValue("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer" || !s.isValidAssertion(r.PostFormValue("assertion")) {
		response{http.StatusBadRequest, object{"error": "invalid_grant", "error_description": "Invalid JWT Signature."}}.write(w)
		return
	}
	ok(object{"access_token": s.token, "token_type": "Bearer", "expires_in": 3599}).write(w)
}

func (s *Server) isValidAssertion(assertion string) bool {
	parts := strings.Split(assertion, ".")
	if len(parts) != 3 || s.key == nil {
		return false
	}
	// A part that cannot be decoded fails one of the checks below.
	payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	var claims struct{ Iss, Scope string }
	digest := sha256.Sum256([]byte(parts[0] + "." + parts[1]))
	return rsa.VerifyPKCS1v15(s.key, crypto.SHA256, digest[:], signature) == nil && json.Unmarshal(payload, &claims) == nil &&
		claims.Iss == serviceAccount && slices.Contains(strings.Fields(claims.Scope), "https://www.googleapis.com/auth/cloud-platform")
}
