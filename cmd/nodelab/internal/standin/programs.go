package standin

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"
	"sigs.k8s.io/yaml"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/images"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/k3s"
	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// nodePrograms returns the stand-ins in a node's /usr/bin.
func nodePrograms() map[string]images.Program {
	return map[string]images.Program{"virtctl": virtctl, "update-component": updateComponent}
}

// virtctl is "virtctl vnc NAME --port N --proxy-only". With no VM behind it, it
// greets a client as a VNC server would and hangs up.
func virtctl(ctx context.Context, args []string) error {
	if len(args) < 2 || args[0] != "vnc" {
		return errors.New("the stand-in has only: vnc NAME [-n NAMESPACE] --port PORT --proxy-only")
	}
	flags := flag.NewFlagSet("virtctl vnc", flag.ContinueOnError)
	flags.String("n", "default", "the VM's namespace")
	port := flags.Int("port", 0, "the port to listen on")
	proxyOnly := flags.Bool("proxy-only", false, "start no viewer")
	if err := flags.Parse(args[2:]); err != nil {
		return err
	}
	if !*proxyOnly {
		return errors.New("no VNC viewer is installed")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(*port)))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	fmt.Printf("{\"port\":%d}\n", listener.Addr().(*net.TCPAddr).Port)
	for {
		client, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Fprint(client, "RFB 003.008\n")
		client.Close()
	}
}

// component is an add-on, known by the workload whose image gives its version.
type component struct {
	api      *kube.Client
	workload kube.Ref
}

func updateComponent(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("update-component", flag.ContinueOnError)
	versionsFile := flags.String("versions-file", "", "the expected versions")
	name := flags.String("component", "", "multus, kubevirt, cdi or longhorn")
	apiReady := flags.Bool("check-api-ready", false, "succeed if a Node is listed")
	ready := flags.Bool("check-comp-ready", false, "succeed if the component is ready")
	compare := flags.Bool("compare", false, "succeed if it runs the expected version")
	upgrade := flags.Bool("upgrade", false, "move it to the expected version")
	force := flags.Bool("f", false, "allow a downgrade")
	if err := flags.Parse(args); err != nil {
		return err
	}
	api, err := kube.Open(k3s.Kubeconfig)
	if err != nil {
		return err
	}
	if *apiReady {
		nodes, err := api.List(ctx, kube.Node, "", "")
		if err == nil && len(nodes) == 0 {
			return errors.New("there is no Node")
		}
		return err
	}
	workload, ok := map[string]kube.Ref{
		"multus":   kube.DaemonSet.In("kube-system", "kube-multus-ds"),
		"kubevirt": kube.Deployment.In("kubevirt", "virt-controller"),
		"cdi":      kube.Deployment.In("cdi", "cdi-operator"),
		"longhorn": kube.DaemonSet.In("longhorn-system", "longhorn-manager"),
	}[*name]
	if !ok {
		return fmt.Errorf("unknown component %q", *name)
	}
	c := component{api, workload}
	switch {
	case *ready:
		return c.ready(ctx)
	case !*compare && !*upgrade:
		return errors.New("an action is needed")
	}
	var versions map[string]string
	data, err := os.ReadFile(*versionsFile)
	if err = errors.Join(err, yaml.Unmarshal(data, &versions)); err != nil {
		return fmt.Errorf("read the expected versions: %w", err)
	}
	if *name == "kubevirt" {
		return c.convergeKubeVirt(ctx, versions[*name], *upgrade, *force)
	}
	return c.converge(ctx, versions[*name], *upgrade, *force)
}

// convergeKubeVirt is [component.converge] as in update-component/kubevirt.go of
// EVE from April 2026. It applies the image's manifest, and goes by the version
// that the operator reports of itself, which is ahead of the workloads'.
func (c component) convergeKubeVirt(ctx context.Context, expected string, upgrade, force bool) error {
	var running string
	compare := func(ctx context.Context) error {
		kv, err := c.api.Get(ctx, kube.Kind("kubevirt.io/v1/KubeVirt").In("kubevirt", "kubevirt"))
		if running = kv.Status.OperatorVersion; err == nil && running != expected {
			return fmt.Errorf("%s runs, and %s is expected", running, expected)
		}
		return err
	}
	if err := compare(ctx); !upgrade {
		return err
	}
	if semver.Compare(expected, running) < 0 && !force {
		fmt.Printf("refusing to downgrade from %s to %s\n", running, expected)
		return nil
	}
	if output, err := exec.CommandContext(ctx, "kubectl", "apply", "-f", "/etc/kubevirt-operator.yaml").CombinedOutput(); err != nil {
		return fmt.Errorf("kubectl apply: %w: %s", err, output)
	}
	return kube.Until(ctx, time.Second, func(err error) { fmt.Println(err) }, compare)
}

func (c component) ready(ctx context.Context) error {
	workload, err := c.api.Get(ctx, c.workload)
	if err == nil && !workload.RolledOut() {
		return fmt.Errorf("%s is not ready", c.workload.Name)
	}
	return err
}

// converge fails if another version runs and upgrade is false. Like the real
// program it takes a refused downgrade for success, and waits without limit.
func (c component) converge(ctx context.Context, expected string, upgrade, force bool) error {
	workload, err := c.api.Get(ctx, c.workload)
	if err != nil {
		return err
	}
	container := workload.Spec.Template.Spec.Containers[0]
	repository, running, _ := strings.Cut(container.Image, ":")
	switch {
	case running == expected:
	case !upgrade:
		return fmt.Errorf("%s runs, and %s is expected", running, expected)
	case semver.Compare(expected, running) < 0 && !force:
		fmt.Printf("refusing to downgrade from %s to %s\n", running, expected)
		return nil
	default:
		patch := fmt.Sprintf("spec: {template: {spec: {containers: [{name: %q, image: %q}]}}}", container.Name, repository+":"+expected)
		if err := c.api.PatchItems(ctx, c.workload, "", patch); err != nil {
			return err
		}
	}
	if !upgrade {
		return nil
	}
	return kube.Until(ctx, time.Second, func(err error) { fmt.Println(err) }, c.ready)
}
