package prometheus

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/decant/decant/internal/lists"
)

// matchers is a list of label matchers. An alert matches the list if it satisfies every matcher.
type matchers []matcher

type matcher struct {
	label   model.LabelName
	pattern *regexp.Regexp
	negated bool
}

const quotedString = `"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`"

var leadingMatcherPattern = regexp.MustCompile(`^([a-zA-Z_]\w*|` + quotedString + `)\s*(=~|!~|!=|=)\s*(` + quotedString + `)\s*(?:,\s*|$)`)

// parseMatchers parses the label matchers of a PromQL selector. The braces around them are optional.
func parseMatchers(text string) (matchers, error) {
	rest := strings.TrimSpace(text)
	if strings.HasPrefix(rest, "{") && strings.HasSuffix(rest, "}") {
		rest = strings.TrimSpace(rest[1 : len(rest)-1])
	}
	var all matchers
	for rest != "" {
		parts := leadingMatcherPattern.FindStringSubmatch(rest)
		if parts == nil {
			return nil, fmt.Errorf("expected a label, one of = != =~ !~, a quoted value and then a comma or the end, at: %s", rest)
		}
		m, err := newMatcher(parts[1], parts[2], parts[3])
		if err != nil {
			return nil, err
		}
		all, rest = append(all, m), rest[len(parts[0]):]
	}
	return all, nil
}

func newMatcher(label, operator, value string) (matcher, error) {
	label, err := unquote(label)
	if err != nil {
		return matcher{}, err
	}
	if label == "alertstate" || label == "__name__" {
		return matcher{}, fmt.Errorf("leave out %s: it is not a label of an alert, and only firing alerts count", label)
	}
	if value, err = unquote(value); err != nil {
		return matcher{}, err
	}
	if !strings.HasSuffix(operator, "~") {
		value = regexp.QuoteMeta(value)
	}
	// The pattern is first compiled without anchors, to validate it. Anchoring wraps it in parentheses, which would
	// make an invalid pattern such as "x)(y" valid.
	pattern, err := regexp.Compile(value)
	if err == nil {
		pattern, err = regexp.Compile("^(?s:" + value + ")$")
	}
	if err != nil {
		return matcher{}, fmt.Errorf("label %s: %w", label, err)
	}
	return matcher{label: model.LabelName(label), pattern: pattern, negated: operator[0] == '!'}, nil
}

// unquote decodes a PromQL string. The rules are Go's, except that single quotes may enclose more than one character.
func unquote(text string) (string, error) {
	quote := text[0]
	if quote != '"' && quote != '\'' {
		return strings.Trim(text, "`"), nil
	}
	var value strings.Builder
	for rest := text[1 : len(text)-1]; rest != ""; {
		character, multibyte, tail, err := strconv.UnquoteChar(rest, quote)
		switch {
		case err != nil:
			return "", fmt.Errorf("%s has an unknown escape: double the backslash", text)
		case multibyte:
			value.WriteRune(character)
		default:
			value.WriteByte(byte(character))
		}
		rest = tail
	}
	return value.String(), nil
}

func (m matcher) accepts(value model.LabelValue) bool {
	return m.pattern.MatchString(string(value)) != m.negated
}

// matches reports whether an alert's labels satisfy every matcher. As in PromQL, a missing label counts as empty.
func (all matchers) matches(labels model.LabelSet) bool {
	return lists.All(all, func(m matcher) bool { return m.accepts(labels[m.label]) })
}

// mayMatch reports whether an alert could satisfy every matcher, when only some of its labels are known. An unknown
// label is assumed to satisfy its matchers.
func (all matchers) mayMatch(known model.LabelSet) bool {
	return lists.All(all, func(m matcher) bool {
		value, isKnown := known[m.label]
		return !isKnown || m.accepts(value)
	})
}
