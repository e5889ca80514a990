package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kubeclient"
	"github.com/nodefsm/nodefsm/actions/system"
	"github.com/nodefsm/nodefsm/fsm"
	cloudstates "github.com/nodefsm/nodefsm/states/cloud"
	"github.com/nodefsm/nodefsm/states/lifecycle"
)

// CloudStoreDir holds a cloud node's journal, and no secret.
const CloudStoreDir = "/var/lib/nodefsm"

const kubeEnvFile, masterCertsFile = "kube-env", "kube-master-certs"

// CloudOptions describe a cloud node. One of KubeEnv and MetadataHost is needed.
type CloudOptions struct {
	// KubeEnv is the path of a file, unless the flag --kube-env gives another. With
	// neither, kube-env comes from the metadata server at MetadataHost, a host[:port].
	KubeEnv, MetadataHost string
	// Proxy is the URL of an HTTP proxy for downloads.
	Proxy string
}

// CloudEnvironment returns what the process's environment says. No address of a
// metadata server is built in: a host is a cloud node only if its owner says so.
func CloudEnvironment() CloudOptions {
	return CloudOptions{MetadataHost: os.Getenv("GCE_METADATA_HOST"), Proxy: cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"))}
}

// Cloud returns the profile of a node that is described by a kube-env. Of the
// settings, only the sources of downloads apply. It stores no state.
func Cloud(c CloudOptions) Profile[actions.Cloud, struct{}] {
	return Profile[actions.Cloud, struct{}]{
		About: About{
			Name: "cloud", StoreDir: CloudStoreDir, LogFile: cloud.LogFile, Admit: c.admit,
			Logs:       []string{cloud.LogFile + "*", "/var/log/kubelet.log*", "/var/log/containerd.log*"},
			Namespaces: []string{"kube-system"},
			System:     system.Config{Kubeconfig: cloud.Kubeconfig, Kubernetes: kubeclient.New(cloud.Kubeconfig)},
			Files: []InputFile{{
				Name: kubeEnvFile, Usage: "read a cloud node's kube-env from this `file`, not from $GCE_METADATA_HOST", Describe: cloud.Describe,
			}, {
				Name: masterCertsFile, Usage: "with --kube-env, read a cloud server's further keys from this `file`",
			}},
		},
		Declare: cloudstates.Declare, Check: checkCloud, Open: c.open, Inspect: c.inspect,
	}
}

func checkCloud(table *fsm.Table) error {
	for _, state := range table.States() {
		if state.Resumable {
			return fmt.Errorf("state %q cannot be resumable: a cloud node walks its whole path at every start", state.Name)
		}
	}
	return nil
}

func (c CloudOptions) config(opts Options) (cloud.Config, error) {
	config := cloud.Config{KubeEnv: cmp.Or(opts.Files[kubeEnvFile], c.KubeEnv), MasterCerts: opts.Files[masterCertsFile], MetadataHost: c.MetadataHost, Proxy: c.Proxy}
	if config.KubeEnv == "" && config.MasterCerts != "" {
		return config, errors.New("--kube-master-certs needs --kube-env")
	}
	if config.KubeEnv == "" && config.MetadataHost == "" {
		return config, errors.New("not a cloud node: give --kube-env FILE, or set GCE_METADATA_HOST (on GCE, to metadata.google.internal)")
	}
	return config, nil
}

func (c CloudOptions) admit(fsys actions.FS, opts Options) error {
	config, err := c.config(opts)
	for _, name := range []string{config.KubeEnv, config.MasterCerts} {
		if name != "" && err == nil {
			_, err = fsys.Stat(name)
		}
	}
	return err
}

func (c CloudOptions) open(env Env[struct{}]) (Parts[actions.Cloud, struct{}], error) {
	config, err := c.config(env.Options)
	config.Sources = env.Settings.Sources
	instance := cloud.New(env.Host, config)
	return Parts[actions.Cloud, struct{}]{
		Steps: instance.Steps, Programs: instance.Programs, Redact: actions.Cloud.Redact, Forgive: instance.Forgive,
		Observe: func(steps actions.Cloud, facts fsm.Facts) {
			o := steps.Observe()
			o.Staged = o.Staged && !env.Node.Paused() && env.BadConfig == nil // a pause holds pushes back, and nothing else
			facts.Add(cloudstates.Facts(o))
		},
		Describe: func(s *Status) { describeCloud(s, instance) },
		// A node is not set up on an unread configuration, but one that has been comes up again.
		Unconfigured: Unconfigured[actions.Cloud]{
			Holds: func(steps actions.Cloud, state fsm.Spec) bool {
				return state.Is(cloudstates.Applying) && !steps.Observe().Proven
			},
			Skips: func(chore fsm.ChoreSpec) bool { return chore.Name == "stage-push" },
		},
	}, err
}

func describeCloud(s *Status, instance *cloud.Node) {
	health := instance.Health()
	s.Mode, s.Node, s.Ready, s.Lost = lifecycle.Cluster, instance.Name(), s.Ready && health.Ready, health.Lost
	s.RestoreByHand = len(s.Lost) > 0
	if slices.Contains(s.In, cloudstates.Applying) { // where the state says what it waits for
		health.Faults = nil
	} else if s.State == Running {
		s.WaitingFor = cmp.Or(s.WaitingFor, health.WaitingFor)
	}
	s.degrade(health.Faults...)
	s.Degraded = append(append(s.Degraded, health.Lacks...), health.Lost...)
	for _, problem := range health.Problems {
		problem.Message = instance.Steps.Redact(problem.Message)
		s.Problems = append(s.Problems, problem)
	}
}

// cloudTools is what the commands do on a cloud node.
type cloudTools struct {
	cloud.Support
	env Env[struct{}]
}

func (c CloudOptions) inspect(env Env[struct{}]) Tools {
	config, _ := c.config(env.Options) // a runner may have left word of its source
	t := cloudTools{cloud.NewSupport(env.Host, config), env}
	return Tools{
		Redact: t.Redact, Examine: t.Examine, Evidence: t.Evidence, Forecast: t.forecast,
		Describe: func(s *Status) { s.Mode = lifecycle.Cluster },
		Aside:    ListOnly(t.SetAside, errCloudRestore),
	}
}

// forecast begins at rest if the node is up, and else where a start does.
func (t cloudTools) forecast(p *Plan) (fsm.Position, fsm.World, error) {
	look := func() (cloud.Outlook, error) { return t.Outlook(context.Background()) }
	if t.env.Copy {
		look = t.OutlookOfCopy
	}
	o, err := look()
	o.Staged = o.Staged && !files.Present(t.env.FS, path.Join(CloudStoreDir, PauseFile))
	p.Problems = append(p.Problems, o.Problems...)
	at := fsm.Position{State: cloudstates.Network}
	if o.Up {
		at.State = Running
	}
	return at, &cloudstates.World{CloudObservation: o.CloudObservation, Restarts: o.Restarts}, err
}

var errCloudRestore = errors.New("a cloud node's kube-env cannot open what it has set aside; push the one that wrote it, and move the files back by hand")
