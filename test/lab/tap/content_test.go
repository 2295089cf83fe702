package tap

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyRetriesHaveSameCanonicalContent(t *testing.T) {
	content := func(text string) string { return canonical(json.RawMessage(text)) }
	first := content(`{"metadata":{"resourceVersion":"1"},"topics":["a","b"]}`)
	assert.Equal(t, first, content(`{"topics":["b","a"],"metadata":{"resourceVersion":"2"}}`))
	assert.NotEqual(t, first, content(`{"metadata":{"resourceVersion":"1"},"topics":["a","c"]}`))
}

func TestKafkaWriteIsAcceptedIfAnyPartSucceeds(t *testing.T) {
	election := func(whole int16, parts ...int16) any {
		topic := kmsg.ElectLeadersResponseTopic{}
		for _, code := range parts {
			topic.Partitions = append(topic.Partitions, kmsg.ElectLeadersResponseTopicPartition{ErrorCode: code})
		}
		return toJSONTree(kmsg.ElectLeadersResponse{ErrorCode: whole, Topics: []kmsg.ElectLeadersResponseTopic{topic}})
	}
	needless := kerr.ElectionNotNeeded.Code
	assert.False(t, isRejected(election(0, 0)))
	assert.False(t, isRejected(election(0, needless, 0)))
	assert.True(t, isRejected(election(0, needless, needless)))
	assert.True(t, isRejected(election(kerr.NotController.Code)))
}
