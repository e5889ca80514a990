package cloud

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const (
	noEffect actions.Remedy = `Setting not in effect: the node runs without it. Provide it another way if you need it, ` +
		`and remove the key from kube-env or set it to false.`
	pushRefused actions.Remedy = `Push refused: the node runs as it did before. Correct the kube-env; "noderunner kube-env FILE" checks one.`
	pushUndone  actions.Remedy = `Push rolled back: the node runs as it did before. Edit the kube-env, or run "noderunner retry" to try the same again.`
)

const softLockupFile = "/proc/sys/kernel/softlockup_panic"

// notInEffect names what env asks for in vain, on any node and on this one. It only reads files.
func (n *instance) notInEffect(env *kubeenv.Env) (problems []actions.Problem) {
	for _, sentence := range slices.Concat(env.Keys.NotInEffect, n.lackingInImage(env), n.lackingInArchives(env)) {
		problems = append(problems, ineffective(sentence))
	}
	if env.Server != nil {
		if lack := n.unencrypted(env.Server.Encryption); lack != "" {
			problems = append(problems, actions.Problem{Path: "kube-env", Message: "ENCRYPTION_PROVIDER_CONFIG: " + lack})
		}
	}
	return problems
}

func ineffective(sentence string) actions.Problem {
	return actions.Problem{Path: "kube-env", Message: sentence, Remedy: noEffect}
}

func (n *instance) lackingInImage(env *kubeenv.Env) (sentences []string) {
	if provider := env.Kubelet.AuthProvider; provider != "" && !files.Present(n.host.FS, provider) {
		sentences = append(sentences, "ENABLE_AUTH_PROVIDER_GCP: Google's credential provider needs GCE itself, and the image has no "+provider)
	}
	for _, helper := range env.Kubelet.Helpers {
		if missing := n.firstMissing(helper.Files); missing != "" {
			sentences = append(sentences, fmt.Sprintf("KUBELET_ARGS: there is no %s, so %s", missing, helper.Without))
		}
	}
	if env.SoftLockupPanic && n.text(softLockupFile) != "1" {
		sentences = append(sentences, "SOFTLOCKUP_PANIC: "+softLockupFile+" could not be set")
	}
	return sentences
}

func (n *instance) lackingInArchives(env *kubeenv.Env) (sentences []string) {
	if env.Server == nil || !files.Present(n.host.FS, releaseDir(env.Release)) {
		return nil
	}
	if env.Server.Etcd.Chosen && files.Present(n.host.FS, binary(env, pods.Etcd+".tar")) {
		sentences = append(sentences, "ETCD_IMAGE, ETCD_VERSION, ETCD_DOCKER_REPOSITORY: the etcd.tar of the release wins")
	}
	for _, addOn := range env.Server.AddOns {
		if !files.Present(n.host.FS, templateDir(env, addOn)) {
			sentences = append(sentences, fmt.Sprintf("%s: KUBE_MANIFESTS_TAR_URL names no archive with %s", addOn.Key, path.Join(templates, addOn.Dir)))
		}
	}
	return sentences
}

func (n *instance) firstMissing(names []string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return !files.Present(n.host.FS, name) }); i >= 0 {
		return names[i]
	}
	return ""
}

// describeKeys says what becomes of each key, as comments of YAML.
func describeKeys(env *kubeenv.Env) string {
	var text strings.Builder
	var conditional []string
	for _, helper := range env.Kubelet.Helpers {
		conditional = append(conditional, fmt.Sprintf("KUBELET_ARGS: without %s, %s", strings.Join(helper.Files, " and "), helper.Without))
	}
	for _, name := range kubeletFiles(env) {
		conditional = append(conditional, "KUBELET_ARGS: without "+name+", the node does not come up")
	}
	if provider := env.Kubelet.AuthProvider; provider != "" {
		conditional = append(conditional, "ENABLE_AUTH_PROVIDER_GCP: without "+provider+", it has no effect")
	}
	for _, section := range []struct {
		title string
		lines []string
	}{
		{"In effect", []string{strings.Join(env.Keys.InEffect, ", ")}},
		{"Need no effect here", env.Keys.NeedNone},
		{"Need files from the machine's image", conditional},
		{"Not in effect", env.Keys.NotInEffect},
	} {
		if len(section.lines) > 0 {
			fmt.Fprintf(&text, "\n# %s\n", section.title)
		}
		for _, line := range section.lines {
			fmt.Fprintf(&text, "#   %s\n", line)
		}
	}
	return text.String()
}
