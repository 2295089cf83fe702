package link

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
)

// readAhead is the number of segments that the relay holds for one direction of a connection. It exceeds the window,
// so that a flow has bytes to send even while the relay waits for a processor.
const readAhead = 32

var buffers = sync.Pool{New: func() any { return new([segmentBytes]byte) }}

// Route says where a server is, and through which cards its callers reach it.
type Route struct {
	Listen, Target string // the address that callers dial, and the address on which the server listens
	// From names the callers' card, and is empty for clients. To names the server's card.
	From, To string
}

// Forward relays connections along a route until the result is closed. Connections that are open by then last until
// one of their ends closes them.
func (n *Network) Forward(route Route) (io.Closer, error) {
	listener, err := (&net.ListenConfig{Control: useJumboFrames}).Listen(context.Background(), "tcp", route.Listen)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relay(caller.(*net.TCPConn), route)
		}
	}()
	return listener, nil
}

// useJumboFrames gives a socket the segment size of Ethernet with jumbo frames. Loopback's own segments are as large as
// Kafka's whole receive buffer, and the kernel's TCP then stalls on its timers.
func useJumboFrames(_, _ string, socket syscall.RawConn) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 8960) })
	return errors.Join(controlErr, err)
}

func (n *Network) relay(caller *net.TCPConn, route Route) {
	defer caller.Close()
	conn, err := (&net.Dialer{Control: useJumboFrames}).Dial("tcp", route.Target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)
	defer server.Close()
	var directions sync.WaitGroup
	directions.Go(func() { n.carry(caller, server, n.newFlow(route.From, route.To)) })
	n.carry(server, caller, n.newFlow(route.To, route.From))
	directions.Wait()
}

// packet is the content of a segment.
type packet struct {
	buffer  *[segmentBytes]byte
	bytes   int
	arrived chan struct{}
}

// carry copies one direction of a connection until the sender has finished or the receiver is gone.
func (n *Network) carry(sender, receiver *net.TCPConn, f *flow) {
	packets := make(chan packet, readAhead)
	go func() {
		defer close(packets)
		for {
			p := packet{buffer: buffers.Get().(*[segmentBytes]byte), arrived: make(chan struct{})}
			var err error
			if p.bytes, err = sender.Read(p.buffer[:]); err != nil {
				return
			}
			n.update(func() { n.queues.send(f, p.bytes, func() { close(p.arrived) }) })
			packets <- p
		}
	}()
	for p := range packets {
		<-p.arrived
		if _, err := receiver.Write(p.buffer[:p.bytes]); err != nil {
			_ = sender.Close() // ends the reading above, and tells the sender
		}
		buffers.Put(p.buffer)
	}
	_ = receiver.CloseWrite() // fails only if the receiver is gone
}
