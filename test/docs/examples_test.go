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
	documentBreak = regexp.MustCompile(`(?m)^ *---\n`)
	// quotedObject and hereDocument are the ways in which a shell's command holds an example.
	quotedObject = regexp.MustCompile(`(?:echo|-d|--data|--input) '(\{[^']*\})'`)
	hereDocument = regexp.MustCompile(`(?ms)<<-? ?'?EOF'?[^\n]*\n(.*?)^ *EOF$`)
	// looksLikeData is for text whose language nothing names.
	looksLikeData = regexp.MustCompile(`\A(\s*#.*\n)*\s*(\{|[a-z][A-Za-z]*:\s)`)
	// base64Placeholder stands where a reader puts a certificate.
	base64Placeholder = regexp.MustCompile(`BASE64_\w+`)
)

// examplesOf returns each YAML or JSON document in the code.
func examplesOf(all []code) (examples []code) {
	for _, c := range all {
		var texts []string
		if slices.Contains([]string{"yaml", "yml", "json"}, c.language) || c.language == "" && looksLikeData.MatchString(c.text) {
			texts = append(texts, c.text)
		}
		for _, match := range append(quotedObject.FindAllStringSubmatch(c.text, -1), hereDocument.FindAllStringSubmatch(c.text, -1)...) {
			if looksLikeData.MatchString(match[1]) {
				texts = append(texts, match[1])
			}
		}
		for _, text := range texts {
			for _, document := range documentBreak.Split(text, -1) {
				examples = append(examples, code{c.place, "yaml", document})
			}
		}
	}
	return examples
}

// kind is something that an example can be. It is told by its topmost fields.
type kind struct {
	name string
	fits func(fields []string) bool
	load func(text []byte) error
}

const chartValues = "the chart's values"

// kinds are tried in turn, since a few fields belong to several.
func kinds(t *testing.T) []kind {
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(read(t, chart+"/values.yaml")), &values))
	return []kind{
		{"a request", among(fieldNames[upgrade.Request]()), loadRequest},
		{"a configuration", among(fieldNames[worker.Config]()), loadConfig},
		{chartValues, among(slices.Collect(maps.Keys(values))), loadConfigInValues},
		{"a Kubernetes object", with("kind"), loadObject},
		{"a notification", with("event"), loadField("event", loadAs[upgrade.Event])},
		shaped[upgrade.GhostRemoval]("a removal of ghosts"),
		shaped[upgrade.Status]("a status"),
		shaped[model.Machine]("a machine"),
		shaped[version.Info]("a version"),
		// Only their clouds can judge these, beyond their syntax.
		{"an AWS policy", with("Statement"), loadAs[any]},
		{"an Azure role", with("AssignableScopes"), loadAs[any]},
		{"a Google Cloud role", with("includedPermissions"), loadAs[any]},
	}
}

func among(known []string) func([]string) bool {
	return func(fields []string) bool {
		return !slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(known, field) })
	}
}

func with(field string) func([]string) bool {
	return func(fields []string) bool { return slices.Contains(fields, field) }
}

func shaped[T any](name string) kind { return kind{name, among(fieldNames[T]()), loadAs[T]} }

func loadAs[T any](text []byte) error { return yaml.UnmarshalStrict(text, new(T)) }

// loadField loads one field of a document, if it is there.
func loadField(name string, load func([]byte) error) func([]byte) error {
	return func(text []byte) error {
		var fields map[string]runtime.RawExtension
		if err := yaml.Unmarshal(text, &fields); err != nil || fields[name].Raw == nil {
			return err
		}
		return load(fields[name].Raw)
	}
}

// loadRequest lets an example show some fields and leave the nodes out.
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

// loadConfigInValues leaves the other values to Helm, in chart_test.go.
var loadConfigInValues = loadField("config", loadConfig)

// loadObject decodes Kubernetes' own kinds strictly. The schemas of the others are not at hand.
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
func classify(kinds []kind, text string) (string, error) {
	var document map[string]any
	if err := yaml.UnmarshalStrict([]byte(text), &document); err != nil {
		return "", err
	}
	fields := slices.Sorted(maps.Keys(document))
	var refusals []error
	for _, kind := range kinds {
		if len(fields) > 0 && kind.fits(fields) {
			err := kind.load([]byte(text))
			if err == nil {
				return kind.name, nil
			}
			refusals = append(refusals, fmt.Errorf("as %s: %w", kind.name, err))
		}
	}
	if refusals == nil {
		return "", fmt.Errorf("nothing has the fields %s: mend them, or add its kind to `kinds` in test/docs/examples_test.go", strings.Join(fields, ", "))
	}
	return "", errors.Join(refusals...)
}

func TestEveryExampleLoads(t *testing.T) {
	kinds, seen := kinds(t), map[string]bool{}
	for _, example := range examplesOf(codeOf(t, pages(t)...)) {
		name, err := classify(kinds, example.text)
		if seen[name] = true; err != nil {
			t.Errorf("%s: %v", example.place, err)
		}
	}
	require.True(t, seen["a request"] && seen["a configuration"], "the examples are no longer found")
}

func TestAWrongExampleIsCaught(t *testing.T) {
	for want, block := range map[string]code{
		`disk: "mvoe"`:             {language: "yaml", text: "disk: mvoe"},
		"nothing has the fields":   {language: "json", text: `{"selector": "pool=old", "dryrun": true}`},
		"stallAfter: 300 has no":   {text: "stallAfter: 300\n"},
		"30 has no unit":           {language: "sh", text: `curl -d '{"settle": 30}' "$URL"`},
		"reach:":                   {language: "sh", text: "cat >values.yaml <<'EOF'\nconfig: {reach: far}\nEOF\n"},
		`unknown field "rulez"`:    {language: "yaml", text: "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rulez: []}"},
		`key "disk" already set`:   {language: "yaml", text: "disk: keep\ndisk: move"},
		"did not find expected ',": {language: "json", text: `{"Statement": [1 "2": 3 }`},
	} {
		examples := examplesOf([]code{block})
		require.NotEmpty(t, examples, block.text)
		_, err := classify(kinds(t), examples[len(examples)-1].text)
		assert.ErrorContains(t, err, want)
	}
}
