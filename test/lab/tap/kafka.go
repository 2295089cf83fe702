package tap

import (
	"encoding/binary"
	"io"
	"regexp"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const sizePrefixLength = 4

var kafkaReads = regexp.MustCompile(`^(ApiVersions|Metadata|Fetch|Describe|List|SASL)`)

// proxyKafka forwards requests until either side disconnects. It forwards one request at a time, which is how a broker
// processes them.
func (t *Tap) proxyKafka(client, broker io.ReadWriter) {
	for {
		frame, err := readFrame(client)
		if err != nil {
			return
		}
		var reply []byte
		exchange := func() {
			if _, err := broker.Write(frame); err == nil {
				reply, _ = readFrame(broker) // a nil reply ends the connection below
			}
		}
		request := parseRequest(frame)
		deliver := func() bool {
			exchange()
			return isAccepted(request, reply)
		}
		if name := kmsg.NameForKey(request.Key()); kafkaReads.MatchString(name) {
			exchange()
		} else if !t.intercept("Kafka "+name, canonical(request), deliver) {
			return
		}
		if _, err := client.Write(reply); err != nil || reply == nil {
			return
		}
	}
}

// readFrame reads one Kafka message, and returns it with its size prefix.
func readFrame(from io.Reader) ([]byte, error) {
	frame := make([]byte, sizePrefixLength)
	if _, err := io.ReadFull(from, frame); err != nil {
		return nil, err
	}
	frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
	if _, err := io.ReadFull(from, frame[sizePrefixLength:]); err != nil {
		return nil, err
	}
	return frame, nil
}

func parseRequest(frame []byte) kmsg.Request {
	reader := kbin.Reader{Src: frame[sizePrefixLength:]}
	request := kmsg.RequestForKey(reader.Int16())
	request.SetVersion(reader.Int16())
	reader.Int32()          // the correlation id
	reader.NullableString() // the client id
	if request.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if err := request.ReadFrom(reader.Src); err != nil {
		panic(err) // cannot happen: the client encoded the request with the same library
	}
	return request
}

func isAccepted(request kmsg.Request, reply []byte) bool {
	if reply == nil {
		return false
	}
	reader, response := kbin.Reader{Src: reply[sizePrefixLength:]}, request.ResponseKind()
	reader.Int32() // the correlation id
	if response.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	return response.ReadFrom(reader.Src) == nil && !isRejected(toJSONTree(response))
}

// isRejected reports whether a response, in the form that toJSONTree returns, is a rejection. An object is a rejection
// if it has a nonzero ErrorCode, or if any of its fields is a rejection. A list is a rejection if it is not empty and
// all its elements are rejections.
func isRejected(response any) bool {
	switch response := response.(type) {
	case map[string]any:
		for key, value := range response {
			if key == "ErrorCode" && value != 0.0 || isRejected(value) {
				return true
			}
		}
	case []any:
		for _, part := range response {
			if !isRejected(part) {
				return false
			}
		}
		return len(response) > 0
	}
	return false
}
