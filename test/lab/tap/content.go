package tap

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// volatileFields are the fields in which a retry can differ from the first attempt.
var volatileFields = []string{"resourceVersion", "managedFields", "TimeoutMillis"}

// canonical formats a request so that the request and its retries all give the same text. It omits volatileFields. It
// also sorts lists, because a client may have built a list by ranging over a map, in random order.
func canonical(request any) string { return fmt.Sprint(normalize(toJSONTree(request))) }

// toJSONTree converts a message to maps, lists and scalars.
func toJSONTree(message any) (tree any) {
	encoded, err := json.Marshal(message)
	if err == nil {
		err = json.Unmarshal(encoded, &tree)
	}
	if err != nil {
		panic(err) // cannot happen: every message here was decoded into plain data
	}
	return tree
}

func normalize(tree any) any {
	switch tree := tree.(type) {
	case map[string]any:
		for key, value := range tree {
			tree[key] = normalize(value)
			if slices.Contains(volatileFields, key) {
				delete(tree, key)
			}
		}
	case []any:
		for i, value := range tree {
			tree[i] = normalize(value)
		}
		slices.SortFunc(tree, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	}
	return tree
}
