package linux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/input"
	"github.com/nodefsm/nodefsm/actions/k3s"
)

// clusterID stands for whichever cluster the node is in. Its CA tells it from any other.
const clusterID actions.ClusterID = "local"

const askFirst actions.Remedy = `Not asked in so many words: add the line that the message names, if you mean it. ` +
	`The node stays as it is until then.`

// way is how a node gets into its cluster.
type way struct {
	// Server is a host and port, or empty for a node that knows only itself.
	Server string    `json:"server,omitempty"`
	Token  k3s.Token `json:"token"`
}

func roles() map[actions.LinuxRole]actions.Role {
	return map[actions.LinuxRole]actions.Role{actions.AsFounder: actions.Founding, actions.AsServer: actions.Joining, actions.AsAgent: actions.Agent}
}

// wish returns what the configuration asks of a standalone node, and whether that is yet to be
// known. Its error says why some of the configuration is not followed.
func (n *Node) wish() (wanted k3s.Join, unclear bool, err error) {
	c, m := n.settings.Cluster, n.Memory()
	if !m.Committed && !files.Present(n.FS, RecordFile) {
		m = n.Found()
	}
	role := roles()[c.Role]
	w, err := n.wantedWay()
	refuse := func(format string, args ...any) (k3s.Join, bool, error) {
		return wanted, false, input.Remediable(askFirst, actions.SettingsFile, format, args...)
	}
	switch {
	case m.Committed && !c.Leave && c.Role != "" && (role == "" || (role == actions.Agent) != (m.Stage == actions.StageAgent)):
		return refuse(`cluster.role is %s, and this node is in a cluster: it leaves that with "role: standalone" and "leave: true"`, c.Role)
	case m.Committed && n.Foreign(w.Token) && m.Cluster.Role != actions.Founding:
		return refuse(`the token in %s is another cluster's: this node leaves its own with "role: standalone" and "leave: true"`, c.TokenFile)
	case m.Committed:
		return wanted, false, err
	case c.Role.Joins() && !c.DropObjects && n.hasObjects():
		return refuse(`a join would drop all objects of this node's own cluster: allow that with "dropObjects: true"`)
	case err != nil, n.settings.Unknown:
		return wanted, true, err
	case role == "":
		return wanted, false, n.checkIgnored()
	}
	return k3s.Join{Cluster: actions.Cluster{ID: clusterID, Role: role}}, false, nil
}

func (n *Node) hasObjects() bool {
	holds, err := n.Past.HoldsData()
	return holds || err != nil || n.installed()
}

// checkIgnored tells of a standalone node whose k3s is configured as if for a cluster.
func (n *Node) checkIgnored() error {
	given, _ := n.OperatorsSettings(nil) // the override's own problem tells of that
	for _, key := range []string{"server", "cluster-init"} {
		if value := given[key]; value != "" && value != "false" && n.settings.Cluster.Role == "" {
			return input.Unusable(k3s.ConfigFile, "%s is ignored: cluster.role in %s says what this node is", key, actions.SettingsFile)
		}
	}
	return nil
}

// wantedWay returns as much as the configuration gives.
func (n *Node) wantedWay() (w way, err error) {
	c := n.settings.Cluster
	if w.Server = endpoint(c.Address); c.TokenFile == "" {
		return w, nil
	}
	if w.Token, err = readToken(n.FS, c.TokenFile); err == nil && c.Role != actions.AsAgent && !w.Token.Usable() {
		return way{Server: w.Server}, input.Unusable(c.TokenFile, "is no server's token; that is in %s on any server", k3s.TokenFile)
	}
	return w, err
}

// endpoint returns the host and port of an address or a URL, or "" for none.
func endpoint(address string) string {
	address = strings.TrimSuffix(strings.TrimPrefix(address, "https://"), "/")
	if _, _, err := net.SplitHostPort(address); err == nil || address == "" {
		return address
	}
	return net.JoinHostPort(strings.Trim(address, "[]"), "6443")
}

// readToken passes over blank lines and comments.
func readToken(fsys actions.FS, name string) (k3s.Token, error) {
	text, err := files.Text(fsys, name)
	if err != nil {
		return "", input.Remediable(actions.RemedyOf(err), name, "cannot be read: %v", cmp.Or(errors.Unwrap(err), err))
	}
	var tokens []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			tokens = append(tokens, line)
		}
	}
	if len(tokens) != 1 || !k3s.Token(tokens[0]).Printable() {
		return "", input.Unusable(name, "must have one line with the token, in UTF-8")
	}
	return k3s.Token(tokens[0]), nil
}

// givenToken returns the one in k3s's own configuration, if any.
func (n *Node) givenToken() (k3s.Token, error) {
	given, err := n.OperatorsSettings(nil)
	if file := given["token-file"]; given["token"] == "" && file != "" {
		return readToken(n.FS, file)
	}
	return k3s.Token(given["token"]), err
}

// way returns the one to use now. The configuration corrects what is kept, but leads a node
// into no other cluster, and changes no token that a datastore has.
func (n *Node) way() way {
	kept, _ := input.ReadJSON[way](n.FS, joinFile) // each part has another source
	wanted, _ := n.wantedWay()                     // status tells of a token that cannot be read
	switch m := n.Memory(); {
	case m.Committed && n.Foreign(wanted.Token), (n.settings.Cluster.Role == actions.AsAgent) != (m.Cluster.Role == actions.Agent):
		wanted = way{}
	case m.Stage == actions.StageMember, m.Cluster.Role == actions.Founding:
		kept.Token = cmp.Or(kept.Token, k3s.WrittenToken(n.FS), wanted.Token)
		wanted.Token = ""
	}
	w := way{cmp.Or(wanted.Server, kept.Server), cmp.Or(wanted.Token, kept.Token, k3s.WrittenToken(n.FS))}
	if w.Token == "" || w.Server == "" && n.Memory().Stage == actions.StageAgent { // as on a node that was adopted
		given, _ := n.OperatorsSettings(nil) // without it, Join says what is missing
		token, _ := n.givenToken()
		w = way{cmp.Or(w.Server, endpoint(given["server"])), cmp.Or(w.Token, token)}
	}
	return w
}

// keepJoin lets a node stay in its cluster when the configuration no longer names that.
func (n *Node) keepJoin() error {
	if w := n.way(); n.Memory().Committed && w.Token != "" {
		return save(n.FS, joinFile, w)
	}
	return nil
}

func (n *Node) tokens() []k3s.Token {
	kept, _ := input.ReadJSON[way](n.FS, joinFile) // what cannot be read has not been used
	wanted, _ := n.wantedWay()
	return []k3s.Token{kept.Token, wanted.Token}
}

// cluster implements [k3s.Cluster] and [k3s.TokenKeeper].
type cluster struct{ *Node }

func (c cluster) Join() (k3s.Join, error) {
	w := c.way()
	join := k3s.Join{Cluster: c.Memory().Cluster, Endpoint: w.Server, Token: w.Token}
	switch {
	case join.ID == "":
		return join, input.Pending("a cluster in the configuration")
	case w.Token == "", w.Server == "" && join.Role == actions.Agent:
		return join, input.Pending("cluster.address and cluster.tokenFile in " + actions.SettingsFile)
	case join.Role == actions.Agent:
		return join, nil
	}
	own, err := c.address()
	server, _ := netip.ParseAddrPort(w.Server) // with none, the node's peers are asked
	join.Address, join.JoinServer = netip.PrefixFrom(own, own.BitLen()), cmp.Or(server.Addr(), own)
	return join, err
}

// address returns the operator's choice, or else the one that etcd knows, for as long as the
// host has that, or else that of the default route.
func (c cluster) address() (netip.Addr, error) {
	if chosen := c.SettingInUse("node-ip"); chosen != "" {
		first, _, _ := strings.Cut(chosen, ",")
		return netip.ParseAddr(strings.TrimSpace(first))
	} else if needsNodeIP(c.SettingInUse) {
		return netip.Addr{}, errNeedsNodeIP
	}
	if known := c.Memory().JoinedAs; known.IsValid() {
		if held, err := c.Network.HasAddress(known); held || err != nil {
			return known, nil
		}
	}
	return c.Network.DefaultAddress()
}

const errNeedsNodeIP input.Pending = "node-ip in " + k3s.ConfigFile + ", which a server of a cluster needs beside flannel-iface or two families of addresses"

// needsNodeIP reports whether k3s would choose other addresses than that of the default route.
func needsNodeIP(setting func(key string) string) bool {
	return setting("flannel-iface") != "" || strings.Contains(setting("cluster-cidr"), ",")
}

func (c cluster) Wanted() bool {
	if m := c.Memory(); m.Committed {
		return m.Stage != actions.StageAgent && !c.settings.Cluster.Leave
	}
	wanted, _, _ := c.wish()
	return wanted.ID != ""
}

// AwaitServer gives a node that is no member yet the address to join at, whatever that answers.
// Admission then says what is wrong, and sends the token to nobody who lacks it.
func (c cluster) AwaitServer(ctx context.Context) (server netip.Addr, err error) {
	err = actions.Await(ctx, c.Clock, new(actions.Signal), 5*time.Second, func() string {
		join, err := c.Join()
		if err != nil {
			return input.Missing("the join parameters", err)
		}
		missing := "another server in cluster.address, since this node knows none"
		for _, server = range slices.Concat(c.Memory().Peers, []netip.Addr{join.JoinServer}) {
			if server == join.Address.Addr() {
				continue
			} else if c.Memory().Stage != actions.StageMember {
				return ""
			}
			err := c.AskServer(ctx, server)
			if err == nil || actions.RemedyOf(err) != "" { // admission tries each token
				return ""
			}
			missing = c.Redact(fmt.Sprintf("node %v to serve the cluster (%v)", server, err))
		}
		return missing
	})
	return server, err
}

func (c cluster) Serves(ctx context.Context, member netip.Addr) bool {
	return c.AskServer(ctx, member) == nil
}

func (c cluster) WantedToken() k3s.Token {
	wanted, _ := c.wantedWay() // one that cannot be read is not tried
	return wanted.Token.Password()
}

func (c cluster) KeepToken(token k3s.Token) error {
	return save(c.FS, joinFile, way{c.way().Server, token})
}
