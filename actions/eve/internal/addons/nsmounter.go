package addons

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	nsmounterSource = "/usr/bin/nsmounter"
	nsmounterTarget = "/usr/local/sbin/nsmounter"
	nsmounterFlag   = nsmounterTarget + ".updated"
	programLimit    = 128 << 20
	kubeconfigEnv   = "KUBECONFIG=" + actions.KubeconfigFile
)

// container is one life of a pod's containers. A restart undoes what was written there.
type container struct {
	pod      string
	restarts int
}

// KeepNsmounter puts EVE's nsmounter into Longhorn's CSI plugin on this node.
func (s *Steps) KeepNsmounter(ctx context.Context) error {
	if !s.keepsLonghorn() || !files.Present(s.d.FS, nsmounterSource) {
		return nil
	}
	pods, err := kube.List[kube.Pod](ctx, s.api(), kube.PodsOn(s.d.Identity().Node, longhornNamespace, "app="+longhornPlugin))
	if err != nil {
		return err
	}
	known := s.nsmounterDone.Load()
	var done []container
	for _, pod := range pods {
		if !pod.Running() {
			continue
		}
		c := container{pod.Name, pod.Restarts()}
		if known == nil || !slices.Contains(*known, c) {
			if err := s.replaceNsmounter(ctx, pod.Name); err != nil {
				return fmt.Errorf("replace nsmounter in %v: %w", pod.Ref(kube.PodKind), err)
			}
		}
		done = append(done, c)
	}
	s.nsmounterDone.Store(&done)
	return nil
}

func (s *Steps) replaceNsmounter(ctx context.Context, pod string) error {
	exec := func(stdin io.Reader, command ...string) error {
		args := append([]string{"kubectl", "exec", "-i", "-n", longhornNamespace, pod, "-c", longhornPlugin, "--"}, command...)
		_, err := s.d.Run(ctx, time.Minute, actions.Command{Path: actions.EVEK3sBinary, Args: args, Env: []string{kubeconfigEnv}, Stdin: stdin})
		return err
	}
	if exec(nil, "test", "-f", nsmounterFlag) == nil {
		return nil
	}
	program, err := files.Read(s.d.FS, nsmounterSource, programLimit)
	if err != nil {
		return err
	}
	if err := exec(bytes.NewReader(program), "tee", nsmounterTarget); err != nil {
		return err
	}
	return exec(nil, "touch", nsmounterFlag)
}
