//go:build linux

// Command gateway runs a kind of node of its own: one that keeps a proxy running,
// and stops it to change its configuration.
package main

import (
	"context"
	"os"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/fsm"
	"github.com/nodefsm/nodefsm/runner/cli"
	"github.com/nodefsm/nodefsm/runner/node"
)

const (
	offer, config = "/etc/gateway/offered.conf", "/etc/gateway/proxy.conf"

	offered fsm.Flag    = "offered"
	proxy   fsm.Service = "proxy"
)

func configure(host actions.Host, _ context.Context) error {
	return files.IgnoreMissing(files.Rename(host.FS, offer, config))
}

func declare() *fsm.Builder[actions.Host] {
	b := fsm.New[actions.Host]("gateway", node.Running)
	b.State(node.Running).Resumable().Resting().Needs(proxy).Doc("Forward traffic.").
		On(fsm.Changed).If(offered.Yes()).To("configure")
	b.State("configure").Resumable().Stops(proxy).Retry(time.Second, time.Minute).Do(configure).Expects(offered.No()).
		Doc("Put the offered configuration in force.").
		On(fsm.Done).To(node.Running)
	return b
}

func open(env node.Env[struct{}]) (node.Parts[actions.Host, struct{}], error) {
	return node.Parts[actions.Host, struct{}]{
		Steps:   env.Host,
		Observe: func(host actions.Host, facts fsm.Facts) { fsm.SetFlag(facts, offered, files.Present(host.FS, offer)) },
		Inputs:  []string{offer},
		Programs: []actions.Program{{Name: string(proxy), Prepare: func(context.Context) (actions.Command, error) {
			return actions.Command{Path: "/usr/bin/proxy", Args: []string{config}}, nil
		}}},
	}, nil
}

var gateway = node.Profile[actions.Host, struct{}]{About: node.About{Name: "gateway"}, Declare: declare, Open: open}

func main() { os.Exit(cli.Main(gateway)) }
