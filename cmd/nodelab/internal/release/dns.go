package release

import (
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// ServeDNS answers on conn until that is closed. A host with a directory in Dir
// has the given IPv4 address, and no other name exists.
func (s *Server) ServeDNS(conn net.PacketConn, address netip.Addr) error {
	packet := make([]byte, 4096)
	for {
		n, client, err := conn.ReadFrom(packet)
		if err != nil {
			return err
		}
		var query dnsmessage.Message
		if query.Unpack(packet[:n]) != nil || len(query.Questions) != 1 {
			continue
		}
		if reply, err := s.answer(query, address).Pack(); err == nil {
			_, _ = conn.WriteTo(reply, client) // a lost reply is asked for again
		}
	}
}

func (s *Server) answer(query dnsmessage.Message, address netip.Addr) *dnsmessage.Message {
	question := query.Questions[0]
	reply := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	host := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	if _, err := fs.Stat(os.DirFS(s.Dir), host); err != nil {
		reply.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply
}
