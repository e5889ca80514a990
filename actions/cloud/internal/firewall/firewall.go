// Package firewall keeps a cloud node's iptables rules. They live in chains of
// their own, which are replaced whole, so no rule is ever there twice and
// nobody else's is touched.
package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
)

// Rules says what the firewall is to do.
type Rules struct {
	// Traffic from Pods is masqueraded, unless it goes to Pods, to Direct or to a
	// link-local address. Pods may be invalid, for none.
	Pods   netip.Prefix
	Direct []netip.Prefix
	// ConcealMetadata sends what pods address to the metadata server to the
	// node's metadata proxy.
	ConcealMetadata bool
}

// chain is the rules that belong at the end of a built-in chain.
type chain struct {
	table, builtIn string
	rules          []string
}

func (c chain) name() string { return "NODEFSM-" + c.builtIn }

// Apply also opens the INPUT and FORWARD chains if their policy is to drop.
func (r Rules) Apply(ctx context.Context, launcher actions.Launcher) error {
	iptables := func(args ...string) ([]byte, error) {
		return launcher.Run(ctx, actions.Command{Path: "iptables", Args: append([]string{"-w"}, args...)})
	}
	for _, c := range []chain{
		{"filter", "INPUT", nil}, {"filter", "FORWARD", nil},
		{"nat", "PREROUTING", r.concealment()}, {"nat", "POSTROUTING", r.masquerade()},
	} {
		listing, err := iptables("-t", c.table, "-S", c.builtIn)
		if err != nil {
			return err
		}
		if c.table == "filter" && strings.Contains(string(listing), "-P "+c.builtIn+" DROP\n") {
			c.rules = []string{"-p tcp -j ACCEPT", "-p udp -j ACCEPT", "-p icmp -j ACCEPT", "-p sctp -j ACCEPT"}
		}
		jump := fmt.Sprintf("-A %s -j %s\n", c.builtIn, c.name())
		if strings.Contains(string(listing), jump) {
			jump = ""
		} else if len(c.rules) == 0 {
			continue
		}
		input := fmt.Sprintf("*%s\n:%s - [0:0]\n", c.table, c.name())
		for _, rule := range c.rules {
			input += fmt.Sprintf("-A %s %s\n", c.name(), rule)
		}
		restore := actions.Command{Path: "iptables-restore", Args: []string{"-w", "--noflush"}, Stdin: strings.NewReader(input + jump + "COMMIT\n")}
		if _, err := launcher.Run(ctx, restore); err != nil {
			return err
		}
	}
	return nil
}

func (r Rules) concealment() []string {
	if !r.ConcealMetadata {
		return nil
	}
	return []string{
		"-p tcp -d 169.254.169.254 --dport 80 -j DNAT --to-destination 169.254.169.252:988",
		"-p tcp -d 169.254.169.254 --dport 8080 -j DNAT --to-destination 169.254.169.252:987",
	}
}

func (r Rules) masquerade() (rules []string) {
	if !r.Pods.IsValid() {
		return nil
	}
	for _, direct := range slices.Concat([]netip.Prefix{r.Pods}, r.Direct, []netip.Prefix{netip.MustParsePrefix("169.254.0.0/16")}) {
		rules = append(rules, fmt.Sprintf("-d %v -j RETURN", direct))
	}
	return append(rules, fmt.Sprintf("-s %v -m addrtype ! --dst-type LOCAL -j MASQUERADE", r.Pods))
}
