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

// TokenFileVariable names the environment variable that holds the path of the static tokens.
const TokenFileVariable = "DECANT_API_TOKEN_FILE"

type role string

const (
	roleReader   role = "reader"
	roleOperator role = "operator"
)

// digest stands for a token wherever one is kept or compared.
type digest [sha256.Size]byte

func digestOf(token string) digest { return sha256.Sum256([]byte(token)) }

type staticToken struct {
	digest digest
	owner  caller
}

// tokenFile is read at every call, so that a token is revoked the moment that its line goes.
type tokenFile struct {
	path    string
	logger  *slog.Logger
	failing atomic.Bool
}

// find knows no token while the file is unusable: the edit that broke it may have been a revocation.
func (f *tokenFile) find(token string) (owner caller, found bool, err error) {
	tokens, err := f.read()
	if was := f.failing.Swap(err != nil); err != nil && !was {
		f.logger.Error("No static token works until this is mended.", "error", err)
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
		// Only the cause, without the path: a variable that names no file may hold the token itself.
		return nil, fmt.Errorf("cannot read the file named in %s: %w", TokenFileVariable, errors.Unwrap(err))
	}
	tokens, err := parseTokens(string(data))
	if err != nil {
		return nil, fmt.Errorf("bad token file %s: %w", f.path, err)
	}
	return tokens, nil
}

// parseTokens quotes no part of a line in its errors, since any part may be a token.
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
		// A name needs its role, or a line such as "TOKEN readonly" would make an operator.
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
