package sim_test

import (
	"context"
	"testing"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/kube"
	"github.com/nodefsm/nodefsm/runner/node"
	"github.com/nodefsm/nodefsm/runner/sim"
)

func TestAddOn_WithADeploymentAndAProgramSurvivesFounding(t *testing.T) {
	const file, program = "/persist/site.yaml", "/usr/bin/site-setup"
	deployment := actions.Ref{Kind: kube.Deployment, Namespace: "site", Name: "agent"}
	site := node.AddOn{
		Name: "site", Doc: "Run the site's agent.",
		Apply: func(ctx context.Context, host actions.Host) error {
			manifest, err := kube.Read(host.FS, file)
			if err != nil {
				return err
			}
			if _, err := host.Launcher.Run(ctx, actions.Command{Path: program}); err != nil {
				return err
			}
			return manifest.Apply(ctx, host)
		},
		Missing: func(ctx context.Context, host actions.Host) string {
			return kube.NotUp(ctx, host.Kubernetes, deployment)
		},
	}
	for _, account := range []string{"", "agent"} {
		sim.Play(t, "found", node.EVE().With(site), sim.Command(program), sim.Files{file: `
{apiVersion: v1, kind: Namespace, metadata: {name: site}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: agent, namespace: site}
spec: {replicas: 1, template: {spec: {serviceAccountName: "` + account + `"}}}
`})
	}
}
