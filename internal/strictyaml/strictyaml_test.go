package strictyaml

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

type testDocument struct {
	Name  string           `json:"name"`
	Size  int              `json:"size,omitempty"`
	Armed bool             `json:"armed"`
	Tags  []string         `json:"tags"`
	Ports map[string]*port `json:"ports"`
	Note  string           // without a tag, this is not a field of the document
}

type port struct {
	Number int `json:"number"`
}

// inUTF16 encodes text as PowerShell saves a file.
func inUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEveryEncodingOfADocumentDecodesTheSame(t *testing.T) {
	const oneLine = `{"name":"a/b","size":10,"armed":true,"tags":["x"],"ports":{"admin":{"number":1}}}`
	const block = "name: a/b\nsize: 10\narmed: true\ntags:\n- x\nports:\n  admin:\n    number: 1\n"
	for name, text := range map[string]string{
		"YAML":                               block,
		"YAML with a BOM":                    "\ufeff" + block,
		"YAML between separators":            "# note\n---\n" + block + "---\n",
		"YAML with CRLF":                     "name: a/b\r\nsize: 10\r\narmed: true\r\ntags: [x]\r\nports: {admin: {number: 1}}\r\n",
		"JSON":                               oneLine,
		"JSON with names on their own lines": strings.ReplaceAll(oneLine, ":", "\n:"),
		"JSON with a count as a decimal":     strings.Replace(oneLine, "10", "1.0e1", 1),
		"JSON with a trailing comma":         strings.Replace(oneLine, "}}}", "}},}", 1),
		"JSON in UTF-16":                     inUTF16(oneLine),
		"YAML in UTF-16":                     inUTF16(block),
		"YAML with trailing spaces":          strings.ReplaceAll(block, "\n", "  \n"),
		"YAML with no final newline":         strings.TrimSpace(block),
		"JSON with a BOM":                    "\ufeff" + oneLine,
		"JSON between tabs":                  "\t" + oneLine + "\n\t\n",
		"JSON with an escaped slash":         `{"name":"a\/b","size":10,"armed":true,"tags":["x"],"ports":{"admin":{"number":1}}}`,
		"JSON with tabs and CRLF":            "{\r\n\t\"name\":\t\"a/b\",\r\n\t\"size\": 10,\r\n\t\"armed\": true,\r\n\t\"tags\": [\r\n\t\t\"x\"\r\n\t],\r\n\t\"ports\": {\"admin\": {\"number\": 1}}\r\n}\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			var got testDocument
			require.NoError(t, Unmarshal([]byte(text), &got))
			require.Equal(t, testDocument{Name: "a/b", Size: 10, Armed: true, Tags: []string{"x"}, Ports: map[string]*port{"admin": {1}}}, got)
		})
	}
}

func TestWhatALenientDecoderWouldDropOrGuessIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"unknown field":                   {"colour: red", `unknown field "colour"; choose from armed, name, ports, size, tags`},
		"misspelt field":                  {"namee: a", `did you mean "name"?`},
		"wrongly cased field":             {"ARMED: true", `did you mean "armed"?`},
		"misspelt nested field":           {"ports: {admin: {numbr: 1}}", `unknown field "ports.admin.numbr"`},
		"repeated field":                  {"size: 1\nsize: 2", `"size" already defined`},
		"repeated field in JSON":          {`{"size":1,"size":2}`, `"size" already defined`},
		"repeated nested field in JSON":   {"{\"ports\":{\"a\":{\"number\":1},\"b\":{\"number\":1,\n\"number\":2}}}", `line 2: field "number" already defined`},
		"huge number in JSON":             {"{\n\"size\":1e999}", "line 2: a number is too large"},
		"valueless field":                 {"armed:", "armed has no value"},
		"null in a list":                  {`{"tags":["a",null]}`, "tags[1] has no value"},
		"text for a list":                 {"tags: a, b", "tags must be a list"},
		"text for a boolean":              {"armed: yes", "armed must be true or false, not text"},
		"fraction for a count":            {"size: 1.5", "size must be a whole number"},
		"number for text":                 {"name: 1.10", "name must be text, not a number"},
		"leading zero, as octal":          {"size: 010", "line 1: a number that starts with a zero"},
		"list for the document":           {"- name: a", "it must be fields of the form name: value, not a list"},
		"two documents":                   {"name: a\n---\narmed: true", "2 documents"},
		"text after JSON":                 {`{"name":"a"} armed`, "not valid YAML or JSON"},
		"a second JSON object":            {"{\"name\":\"a\"}\n{\"armed\":true}", "not valid YAML or JSON"},
		"JSON that is cut off":            {`{"name":"a",`, "not valid YAML or JSON"},
		"YAML indented with tabs":         {"tags:\n\t- a", "spaces, not tabs"},
		"a non-breaking space":            {"size: 1\nname:\u00a0a\narmed: true", "non-breaking"},
		"a non-breaking space in a value": {"name: Ubuntu\u00a024.04", "name has the character U+00A0"},
		"a zero-width space in JSON":      {`{"tags":["a\u200b"]}`, "tags[0] has the character U+200B"},
		"a zero-width space in a name":    {"ports: {\"admin\u200b\": {}}", "a name under ports has the character U+200B"},
		"half of an escaped pair":         {`{"name":"\ud83d"}`, "U+FFFD"},
		"JSON in Latin-1":                 {"{\"name\":\"Z\xfcrich\"}", "UTF-8"},
		"a comment in JSON":               {"{\n// note\n\"name\": \"a\"}", "a comment starts with #"},
		"a nameless field":                {`"": a`, `unknown field ""`},
		"null":                            {"null", "it is empty"},
		"a Markdown fence":                {"```yaml\nname: a\n```", "Markdown fence"},
		"nothing except a comment":        {"# name: a\n", "it is empty"},
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, Unmarshal([]byte(c.text), &testDocument{}), c.want)
		})
	}
}

func TestJSONMayEscapeAnyCharacter(t *testing.T) {
	var got testDocument
	require.NoError(t, Unmarshal([]byte(`{"name":"Z\u00fcrich \ud83d\ude80"}`), &got))
	require.Equal(t, "Zürich 🚀", got.Name)
}

func TestTextThatLooksLikeADateStaysAsTyped(t *testing.T) {
	var got testDocument
	require.NoError(t, Unmarshal([]byte("name: 2026-01-02"), &got))
	require.Equal(t, "2026-01-02", got.Name)
}

func TestAMisplacedValueIsNotRepeatedSinceItMayBeSecret(t *testing.T) {
	for _, text := range []string{"ports: hunter2", "size: hunter2", "password: hunter2"} {
		err := Unmarshal([]byte(text), &testDocument{})
		require.Error(t, err)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
