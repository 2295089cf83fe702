package histories

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	historypb "go.temporal.io/api/history/v1"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const scrubbed = "scrubbed"

// hostFields are the fields that identify the process that caused an event. A replay does not read them.
var hostFields = []protoreflect.Name{"identity", "stack_trace", "binary_checksum", "build_id"}

// hostPatterns match user names, host names and temporary paths in the fields that are not in hostFields.
var hostPatterns = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`[^\s"]+ \(command line\)`), scrubbed + " (command line)"},
	{regexp.MustCompile(`(from CLI by )[^\s"]+`), "${1}" + scrubbed},    // the default reason that Temporal's CLI generates
	{regexp.MustCompile(`^[^\s:"]+(:[0-9a-f-]{36})$`), scrubbed + "$1"}, // a sticky task queue, which is named after its host
	{regexp.MustCompile(regexp.QuoteMeta(os.TempDir()) + `/[^\s"\\:]*`), scrubbed},
}

// forbiddenText matches paths, identities and credentials that a saved history must not contain. Unlike hostPatterns,
// it does not depend on the machine that runs the test.
var forbiddenText = regexp.MustCompile(`/(tmp|home|root|Users)/|\d+@[\w.-]+@|-----BEGIN|Bearer |whsec_`)

// scrub replaces the details of the recording host in a history.
func scrub(history *historypb.History) { rewriteStrings(history.ProtoReflect(), scrubText) }

func scrubText(field protoreflect.Name, text string) string {
	if slices.Contains(hostFields, field) {
		return scrubbed
	}
	for _, host := range hostPatterns {
		text = host.pattern.ReplaceAllString(text, host.replacement)
	}
	return text
}

// checkScrubbed returns an error if a history contains text that scrub would replace, text that matches forbiddenText,
// or one of the secrets. scrub leaves secrets in place, because a secret in a history is a bug that must be fixed.
func checkScrubbed(history *historypb.History, secrets []string) (err error) {
	rewriteStrings(history.ProtoReflect(), func(field protoreflect.Name, text string) string {
		switch {
		case slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }):
			err = errors.Join(err, fmt.Errorf("field %s contains a secret", field))
		case forbiddenText.MatchString(text) || scrubText(field, text) != text:
			err = errors.Join(err, fmt.Errorf("field %s contains details of the recording host, or a credential", field))
		}
		return text
	})
	return err
}

// rewriteStrings replaces every string and every payload in a message with the result of change.
func rewriteStrings(message protoreflect.Message, change func(protoreflect.Name, string) string) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		rewritten := func(value protoreflect.Value) protoreflect.Value {
			switch content := value.Interface().(type) {
			case string:
				return protoreflect.ValueOfString(change(field.Name(), content))
			case []byte:
				return protoreflect.ValueOfBytes([]byte(change(field.Name(), string(content))))
			case protoreflect.Message:
				rewriteStrings(content, change)
			}
			return value
		}
		switch {
		case field.IsList():
			for i := range value.List().Len() {
				value.List().Set(i, rewritten(value.List().Get(i)))
			}
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				value.Map().Set(key, rewritten(entry))
				return true
			})
		default:
			message.Set(field, rewritten(value))
		}
		return true
	})
}
