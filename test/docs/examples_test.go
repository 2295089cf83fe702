package docs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/version"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/worker"
)

const chart = root + "deploy/helm/decant"

var (
	documentSeparator = regexp.MustCompile(`(?m)^ *---\n`)
	// quotedObject and hereDocument match an example that is embedded in a shell command.
	quotedObject = regexp.MustCompile(`(?:echo|-d|--data|--input) '(\{[^']*\})'`)
	hereDocument = regexp.MustCompile(`(?ms)<<-? ?'?EOF'?[^\n]*\n(.*?)^ *EOF$`)
	// dataStart recognizes YAML or JSON in text that has no language tag.
	dataStart = regexp.MustCompile(`\A(\s*#.*\n)*\s*(\{|[a-z][A-Za-z]*:\s)`)
	// base64Placeholder matches the placeholder where a reader would paste a certificate.
	base64Placeholder = regexp.MustCompile(`BASE64_\w+`)
)

// examplesOf returns each YAML or JSON document in the snippets.
func examplesOf(all []snippet) (examples []snippet) {
	for _, c := range all {
		var texts []string
		if slices.Contains([]string{"yaml", "yml", "json"}, c.language) || c.language == "" && dataStart.MatchString(c.text) {
			texts = append(texts, c.text)
		}
		for _, match := range append(quotedObject.FindAllStringSubmatch(c.text, -1), hereDocument.FindAllStringSubmatch(c.text, -1)...) {
			if dataStart.MatchString(match[1]) {
				texts = append(texts, match[1])
			}
		}
		for _, text := range texts {
			for _, document := range documentSeparator.Split(text, -1) {
				examples = append(examples, snippet{c.location, "yaml", document})
			}
		}
	}
	return examples
}

// exampleKind is one thing that an example can be, such as a request. It is recognized by its top-level fields.
type exampleKind struct {
	name    string
	matches func(fields []string) bool
	load    func(text []byte) error
}

const chartValues = "the chart's values"

// exampleKinds returns the kinds in the order in which they are tried. Some fields belong to several kinds.
func exampleKinds(t *testing.T) []exampleKind {
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, chart+"/values.yaml")), &values))
	return []exampleKind{
		{"a request", allFieldsAmong(fieldNames[upgrade.Request]()), loadRequest},
		{"a configuration", allFieldsAmong(fieldNames[worker.Config]()), loadConfig},
		{chartValues, allFieldsAmong(slices.Collect(maps.Keys(values))), loadConfigInValues},
		{"a Kubernetes object", hasField("kind"), loadObject},
		{"a notification", hasField("event"), loadField("event", loadAs[upgrade.Event])},
		kindOfType[upgrade.GhostRemoval]("a removal of ghosts"),
		kindOfType[upgrade.Status]("a status"),
		kindOfType[model.Machine]("a machine"),
		kindOfType[version.Info]("a version"),
		// Only the clouds can validate these, so only their syntax is checked.
		{"an AWS policy", hasField("Statement"), loadAs[any]},
		{"an Azure role", hasField("AssignableScopes"), loadAs[any]},
		{"a Google Cloud role", hasField("includedPermissions"), loadAs[any]},
	}
}

func allFieldsAmong(known []string) func([]string) bool {
	return func(fields []string) bool {
		return !slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(known, field) })
	}
}

func hasField(field string) func([]string) bool {
	return func(fields []string) bool { return slices.Contains(fields, field) }
}

func kindOfType[T any](name string) exampleKind {
	return exampleKind{name, allFieldsAmong(fieldNames[T]()), loadAs[T]}
}

func loadAs[T any](text []byte) error { return yaml.UnmarshalStrict(text, new(T)) }

// loadField returns a function that loads one field of a document, if the document has that field.
func loadField(name string, load func([]byte) error) func([]byte) error {
	return func(text []byte) error {
		var fields map[string]runtime.RawExtension
		if err := yaml.Unmarshal(text, &fields); err != nil || fields[name].Raw == nil {
			return err
		}
		return load(fields[name].Raw)
	}
}

// loadRequest validates a request. An example may leave out the nodes.
func loadRequest(text []byte) error {
	request, err := upgrade.DecodeRequest(text)
	if err != nil {
		return err
	}
	if request.Targets() == "" {
		request.Nodes = []string{"old-0"}
	}
	return request.Validate()
}

func loadConfig(text []byte) error {
	_, err := worker.ParseConfig(text)
	return err
}

// loadConfigInValues checks only the worker's configuration. In chart_test.go, Helm checks the other values.
var loadConfigInValues = loadField("config", loadConfig)

// loadObject strictly decodes an object of a built-in Kubernetes kind. It skips custom resources, whose schemas are not
// available here.
func loadObject(text []byte) error {
	var object struct{ Kind string }
	if err := yaml.Unmarshal(text, &object); err != nil || slices.Contains([]string{"KafkaUser", "MachineDeployment"}, object.Kind) {
		return err
	}
	text, err := yaml.YAMLToJSON(base64Placeholder.ReplaceAll(text, []byte("AAAA")))
	if err != nil {
		return err
	}
	_, _, err = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer().Decode(text, nil, nil)
	return err
}

// classify returns the name of the first kind as which the text loads.
func classify(kinds []exampleKind, text string) (string, error) {
	var document map[string]any
	if err := yaml.UnmarshalStrict([]byte(text), &document); err != nil {
		return "", err
	}
	fields := slices.Sorted(maps.Keys(document))
	var loadErrors []error
	for _, kind := range kinds {
		if len(fields) > 0 && kind.matches(fields) {
			err := kind.load([]byte(text))
			if err == nil {
				return kind.name, nil
			}
			loadErrors = append(loadErrors, fmt.Errorf("as %s: %w", kind.name, err))
		}
	}
	if loadErrors == nil {
		return "", fmt.Errorf("no kind of example has the fields %s: fix them, or add the kind to `exampleKinds` in test/docs/examples_test.go", strings.Join(fields, ", "))
	}
	return "", errors.Join(loadErrors...)
}

func TestEveryExampleLoads(t *testing.T) {
	kinds, seen := exampleKinds(t), map[string]bool{}
	for _, example := range examplesOf(snippetsOf(t, manualPages(t)...)) {
		name, err := classify(kinds, example.text)
		if seen[name] = true; err != nil {
			t.Errorf("%s: %v", example.location, err)
		}
	}
	require.True(t, seen["a request"] && seen["a configuration"], "no example of a request or of a configuration was found")
}

func TestAWrongExampleIsCaught(t *testing.T) {
	for want, block := range map[string]snippet{
		`disk: "mvoe"`:                      {language: "yaml", text: "disk: mvoe"},
		"no kind of example has the fields": {language: "json", text: `{"selector": "pool=old", "dryrun": true}`},
		"stallAfter: 300 has no":            {text: "stallAfter: 300\n"},
		"30 has no unit":                    {language: "sh", text: `curl -d '{"settle": 30}' "$URL"`},
		"reach:":                            {language: "sh", text: "cat >values.yaml <<'EOF'\nconfig: {reach: far}\nEOF\n"},
		`unknown field "rulez"`:             {language: "yaml", text: "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rulez: []}"},
		`key "disk" already set`:            {language: "yaml", text: "disk: keep\ndisk: move"},
		"did not find expected ',":          {language: "json", text: `{"Statement": [1 "2": 3 }`},
	} {
		examples := examplesOf([]snippet{block})
		require.NotEmpty(t, examples, block.text)
		_, err := classify(exampleKinds(t), examples[len(examples)-1].text)
		assert.ErrorContains(t, err, want)
	}
}
