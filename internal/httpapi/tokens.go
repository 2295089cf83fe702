package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
)

// TokenFileVariable is the environment variable that has the path of the token file. That file lists the static tokens,
// which the API accepts without asking Kubernetes.
const TokenFileVariable = "DECANT_API_TOKEN_FILE"

type role string

const (
	roleReader   role = "reader"
	roleOperator role = "operator"
)

// digest is a SHA-256 hash. Tokens are stored and compared only in this form.
type digest [sha256.Size]byte

func digestOf(token string) digest { return sha256.Sum256([]byte(token)) }

type staticToken struct {
	digest digest
	owner  caller
}

// tokenFile is the file of static tokens. It is read again for every HTTP request, so that deleting a line revokes its
// token at once.
type tokenFile struct {
	path           string
	logger         *slog.Logger
	lastReadFailed atomic.Bool
}

// find returns the owner of a static token. While the file cannot be read or parsed, find accepts no token. It does not
// fall back on the file's earlier contents, because the edit that broke the file may have been meant to revoke a token.
func (f *tokenFile) find(token string) (owner caller, found bool, err error) {
	tokens, err := f.read()
	wasFailing := f.lastReadFailed.Swap(err != nil)
	if err != nil && !wasFailing {
		f.logger.Error("The token file is unusable. No static token works until it is fixed.", "error", err)
	}
	given := digestOf(token)
	for _, known := range tokens {
		if subtle.ConstantTimeCompare(known.digest[:], given[:]) == 1 {
			owner, found = known.owner, true
		}
	}
	return owner, found, err
}

func (f *tokenFile) read() ([]staticToken, error) {
	if f.path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(f.path)
	if err != nil {
		// The error leaves out the path, because the variable may have been set to the token itself by mistake.
		return nil, fmt.Errorf("cannot read the file named in %s: %w", TokenFileVariable, errors.Unwrap(err))
	}
	tokens, err := parseTokens(string(data))
	if err != nil {
		return nil, fmt.Errorf("bad token file %s: %w", f.path, err)
	}
	return tokens, nil
}

// parseTokens parses the token file. Its errors quote no part of a line, since any part may be a token.
func parseTokens(text string) ([]staticToken, error) {
	var tokens []staticToken
	for i, line := range strings.Split(text, "\n") {
		number, fields := i+1, strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if len(fields) == 1 {
			fields = append(fields, fmt.Sprint("line ", number), string(roleOperator))
		}
		// A line with two fields is an error. If the role were optional after a name, the line "TOKEN readonly" would
		// give the operator role to a caller named "readonly".
		if len(fields) != 3 {
			return nil, fmt.Errorf("line %d is neither TOKEN nor TOKEN NAME ROLE", number)
		}
		token := staticToken{digestOf(fields[0]), caller{name: fields[1] + " (static token)", role: role(fields[2])}}
		switch {
		case token.owner.role != roleReader && token.owner.role != roleOperator:
			return nil, fmt.Errorf("line %d: the role is neither %s nor %s", number, roleReader, roleOperator)
		case strings.ContainsFunc(fields[0], func(r rune) bool { return r < '!' || r > '~' }):
			return nil, fmt.Errorf("line %d: the token has a character that is not printable ASCII", number)
		case slices.ContainsFunc(tokens, func(earlier staticToken) bool { return earlier.digest == token.digest }):
			return nil, fmt.Errorf("line %d repeats the token of an earlier line", number)
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}
