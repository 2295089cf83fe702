package strictyaml

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	k8sjson "sigs.k8s.io/json"
)

// readJSON parses the input if it is valid JSON. The YAML parser cannot be used for that, because it rejects tabs
// between tokens, escaped slashes, and the escapes for characters beyond U+FFFF.
func readJSON(data []byte) (document any, isJSON bool, err error) {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(text) || !json.Valid(text) {
		return nil, false, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := checkRepeatedFields(decoder, text); err != nil {
		return nil, true, err
	}
	err = k8sjson.UnmarshalCaseSensitivePreserveInts(text, &document)
	if overflow, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, true, fmt.Errorf("line %d: a number is too large", lineAt(text, overflow.Offset))
	}
	if err == nil && document == nil {
		err = ErrEmpty
	}
	return document, true, err
}

// checkRepeatedFields reads the decoder's next value, and fails at the first field that an object has twice.
// The library's own check builds the full path of every repeat, which can take gigabytes for one request.
func checkRepeatedFields(decoder *json.Decoder, text []byte) error {
	opening, err := decoder.Token()
	if opening != json.Delim('{') && opening != json.Delim('[') {
		return err
	}
	seen := map[json.Token]bool{}
	for decoder.More() {
		if opening == json.Delim('{') {
			name, _ := decoder.Token() // the text is known to be valid
			if seen[name] {
				return fmt.Errorf("line %d: field %q already defined", lineAt(text, decoder.InputOffset()), name)
			}
			seen[name] = true
		}
		if err := checkRepeatedFields(decoder, text); err != nil {
			return err
		}
	}
	_, err = decoder.Token() // the closing bracket
	return err
}

func lineAt(text []byte, offset int64) int {
	return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n"))
}
