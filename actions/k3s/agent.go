package k3s

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/mod/semver"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/internal/k3sapi"
	"github.com/nodefsm/nodefsm/actions/internal/pki"
)

const (
	agentDir = DataDir + "/agent"
	agentCA  = agentDir + "/server-ca.crt"
	// AgentKubeconfig is the kubelet's. It is all the API that an agent has.
	AgentKubeconfig = agentDir + "/kubelet.kubeconfig"
	// balancer leads to whichever server answers.
	balancer = "127.0.0.1:6444"
)

func (s *Steps) isAgent() bool { return s.Memory().Stage == actions.StageAgent }

// WasAgent reports whether k3s's files are those of an agent, and of no server.
func (s *Steps) WasAgent() bool {
	return files.Present(s.FS, agentCA) && !files.Present(s.FS, TLSDir) && !files.Present(s.FS, DBDir)
}

// knownAuthority returns the CA of the node's cluster, in PEM, or nothing.
func (s *Steps) knownAuthority() []byte {
	if !s.isAgent() {
		return s.ownAuthority()
	}
	ca, _ := files.Read(s.FS, agentCA, smallFile) // without it, no server counts as known
	return ca
}

// Foreign reports whether a token names another CA than the one that the node knows.
func (s *Steps) Foreign(token Token) bool {
	ca := s.knownAuthority()
	return token.Full() && isPEM(ca) && !k3sapi.Names(string(token), ca)
}

// AwaitAgentToken returns the token in its full form, once the server has shown that it is
// the cluster's and has taken the token. It changes nothing.
func (s *Steps) AwaitAgentToken(ctx context.Context) (token Token, err error) {
	err = s.await(ctx, 5*time.Second, func() string {
		join, err := s.Cluster.Join()
		if err == nil {
			token, err = s.askAsAgent(ctx, join)
		}
		if err != nil {
			return s.Redact(actions.Obstacle(ctx, fmt.Errorf("the server %s to admit this agent: %w", join.Endpoint, s.explainRefusal(err))))
		}
		return ""
	})
	return token, err
}

func (s *Steps) askAsAgent(ctx context.Context, join Join) (Token, error) {
	server, err := k3sapi.Server{Host: s.Host, Endpoint: join.Endpoint}.Meet(ctx, string(join.Token), s.knownAuthority())
	if err == nil && server.Password != "" { // only k3s can use a bootstrap token
		_, err = server.Shared(ctx)
	}
	return join.Token.tiedTo(server.Authority), err
}

// configureAgent asks no server if it knows the CA, since k3s may still reach another.
func (s *Steps) configureAgent(ctx context.Context) (c config, err error) {
	if c.join, err = s.Cluster.Join(); err != nil {
		return c, err
	}
	if ca := s.knownAuthority(); len(ca) > 0 || c.join.Token.Full() {
		c.join.Token = c.join.Token.tiedTo(ca)
	} else if c.join.Token, err = s.AwaitAgentToken(ctx); err != nil {
		return c, err
	}
	c.override, err = s.override()
	return c, err
}

// agentHealth goes by the kubelet. An agent that has lost its servers must not be restarted,
// since it could not start again without them.
func (s *Steps) agentHealth(ctx context.Context) error {
	err := s.askKubelet(ctx)
	if open, _ := s.Network.Listening(kubeletPort); !open && !s.last().served { // its configuration may have moved the port
		err = s.Kubernetes.Ready(ctx)
	}
	if err != nil {
		return err
	}
	if !s.last().served {
		s.tolerate("noting the secrets", s.rememberSecrets())
	}
	s.noteStart(func(last *start) { last.served, last.cause = true, cause{} })
	ctx, cancel := actions.WithTimeout(ctx, s.Clock, time.Second)
	defer cancel()
	return s.checkRegistered(ctx)
}

// onlyLacksServers reports whether this is an agent that is alive and well, and reaches no server.
func (s *Steps) onlyLacksServers(ctx context.Context) bool {
	return s.isAgent() && s.alive() && s.last().served && s.Kubernetes.Ready(ctx) != nil && s.agentHealth(ctx) == nil
}

// nodesForAgent lists the Nodes as k3s's own controller, since a kubelet sees only its own.
func (s *Steps) nodesForAgent(ctx context.Context, endpoint string) ([]server, error) {
	const name = agentDir + "/client-k3s-controller"
	certificate, err := files.Read(s.FS, name+".crt", smallFile)
	key, keyErr := files.Read(s.FS, name+".key", smallFile)
	if err := cmp.Or(err, keyErr); err != nil {
		return nil, err
	}
	return k3sapi.NodesAs[server](ctx, k3sapi.Server{Host: s.Host, Endpoint: endpoint, Authority: s.knownAuthority()}, pki.Pair{Certificate: certificate, Key: key})
}

// serversBehind names a server that has yet to take a release, or to keep it past its trial.
func (v *vigil) serversBehind(nodes []server, staged actions.K3sVersion) (err error) {
	for _, n := range nodes {
		runs := n.Status.NodeInfo.KubeletVersion
		switch unsettled := v.unsettled(n.Name, runs, n.Annotations); {
		case n.Labels[serverLabel] == "":
		case semver.Compare(string(runs), string(staged)) < 0:
			err = fmt.Errorf("the server %s, which runs %.40s, to be updated first", n.Name, runs)
		default:
			err = cmp.Or(err, unsettled)
		}
	}
	return err
}
