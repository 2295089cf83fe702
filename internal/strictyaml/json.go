package strictyaml

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// readJSON reads valid JSON by JSON's own rules, since the YAML parser refuses some of it:
// tabs between tokens, escaped slashes, and the escapes for characters beyond U+FFFF.
func readJSON(data []byte) (document any, isJSON bool, err error) {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(text) || !json.Valid(text) {
		return nil, false, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if document, err = nextValue(decoder, text); err == nil && document == nil {
		err = ErrEmpty
	}
	return document, true, err
}

// nextValue goes token by token, because json.Unmarshal lets a repeated field replace the first.
func nextValue(decoder *json.Decoder, text []byte) (any, error) {
	token, err := decoder.Token()
	switch token {
	case json.Delim('['):
		return nextList(decoder, text)
	case json.Delim('{'):
		return nextFields(decoder, text)
	}
	number, isNumber := token.(json.Number)
	if !isNumber {
		return token, err
	}
	if whole, err := number.Int64(); err == nil {
		return whole, nil
	}
	// As in YAML, 2.0 will do for 2.
	if fraction, err := number.Float64(); err == nil {
		return fraction, nil
	}
	return number, nil
}

func nextList(decoder *json.Decoder, text []byte) (any, error) {
	list := []any{}
	for decoder.More() {
		item, err := nextValue(decoder, text)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	_, err := decoder.Token()
	return list, err
}

func nextFields(decoder *json.Decoder, text []byte) (any, error) {
	fields := map[string]any{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		name, _ := token.(string)
		if _, repeated := fields[name]; repeated {
			return nil, fmt.Errorf("line %d: field %q already defined", 1+bytes.Count(text[:decoder.InputOffset()], []byte("\n")), name)
		}
		if fields[name], err = nextValue(decoder, text); err != nil {
			return nil, err
		}
	}
	_, err := decoder.Token()
	return fields, err
}
