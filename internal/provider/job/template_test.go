package job_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/provider/job"
	"github.com/decant/decant/internal/strictyaml"
)

func settings(t *testing.T, text string) job.Settings {
	var s job.Settings
	require.NoError(t, strictyaml.Unmarshal([]byte(text), &s))
	return s
}

func TestBadSettings(t *testing.T) {
	validate := func(s job.Settings) error {
		_, err := job.New(s, nil)
		return err
	}
	require.ErrorContains(t, validate(job.Settings{}), "namespace")
	require.ErrorContains(t, validate(job.Settings{Namespace: "ops"}), "template is missing")
	for template, cause := range map[string]string{
		`{}`:                                   "must have at least one container",
		`text`:                                 "must be a pod spec",
		`{spec: {containers: []}}`:             `unknown field "spec"`,
		`{hostpid: true}`:                      `unknown field "hostpid"`,
		`{hostPID: "yes"}`:                     "hostPID",
		`{containers: [{name: a, imagee: b}]}`: `unknown field "containers[0].imagee"`,
		`{containers: [{name: a}]}`:            "a name and an image",
		`{containers: [{name: a, image: b}], nodeName: old-0}`:                               "nodeName",
		`{containers: [{name: a, image: b}], restartPolicy: OnFailure}`:                      "restartPolicy",
		`{containers: [{name: a, image: b, restartPolicy: Always}]}`:                         "could run again",
		`{containers: [{name: a, image: b, env: [{name: DECANT_NODE}]}]}`:                    "DECANT_NODE",
		`{containers: [{name: a, image: b, resources: {limits: {memory: "one gigabyte"}}}]}`: "quantities",
	} {
		s := settings(t, "{namespace: ops, template: "+template+"}")
		require.ErrorContains(t, validate(s), cause, template)
	}
}
