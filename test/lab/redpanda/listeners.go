package redpanda

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// Listener is an entry of kafka_api or advertised_kafka_api.
type Listener = model.Listener

// outsideListener is the name of the listener on which outside clients arrive.
const outsideListener = "default"

// openKafkaListeners opens the Kafka ports. They do not speak the Kafka protocol. Each port answers a connection with
// the names of its pod and listener, and then closes the connection.
func (b *Broker) openKafkaListeners() error {
	for _, bound := range b.pod.KafkaAPI {
		listener, err := net.Listen("tcp", net.JoinHostPort(b.pod.IP, strconv.Itoa(bound.Port)))
		if err != nil {
			b.closeKafkaListeners()
			return err
		}
		b.kafkaListeners = append(b.kafkaListeners, listener)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, greeting(b.pod.Name, bound.Name)) // the client detects a missing greeting
				_ = conn.Close()
			}
		}()
	}
	return nil
}

func (b *Broker) closeKafkaListeners() {
	for _, listener := range b.kafkaListeners {
		_ = listener.Close() // a second close has nothing to report
	}
}

func greeting(pod, listener string) string { return "listener " + listener + " of " + pod }

// CheckOutsideAddress returns an error unless the address that a broker advertises to outside clients leads to that
// same broker.
func (s *Simulator) CheckOutsideAddress(ctx context.Context, id int, dial func(ctx context.Context, network, address string) (net.Conn, error)) error {
	members := s.Members()
	index := slices.IndexFunc(members, func(member Member) bool { return member.ID == id && member.Alive })
	var b *Broker
	if index >= 0 {
		b = locked(s, func() *Broker { return s.brokers[members[index].Pod] })
	}
	if b == nil || len(b.pod.AdvertisedKafkaAPI) == 0 {
		return fmt.Errorf("broker %d is down, or advertises no address", id)
	}
	advertised := advertisedListenerFor(b.pod.AdvertisedKafkaAPI, outsideListener, int(s.options.advertisedPort(kafkaAPI)))
	address := net.JoinHostPort(advertised.Address, strconv.Itoa(advertised.Port))
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("broker %d advertises %s: %w", id, address, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if answer, _ := io.ReadAll(conn); string(answer) != greeting(b.pod.Name, outsideListener) {
		return fmt.Errorf("broker %d advertises %s, which leads to %s", id, address, cmp.Or(string(answer), "no broker"))
	}
	return nil
}

// advertisedListenerFor returns the advertised listener that Redpanda's metadata reports to a client that connected
// through the named listener. If no advertised listener has that name, Redpanda reports the listener with the given
// port. If no listener has that port either, Redpanda reports the first listener.
func advertisedListenerFor(advertised []Listener, name string, port int) Listener {
	index := slices.IndexFunc(advertised, func(l Listener) bool { return l.Name == name })
	if index < 0 {
		index = slices.IndexFunc(advertised, func(l Listener) bool { return l.Port == port })
	}
	return advertised[max(index, 0)]
}
