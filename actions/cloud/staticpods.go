package cloud

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/nodefsm/nodefsm/actions/cloud/internal/pods"
	"github.com/nodefsm/nodefsm/actions/files"
)

const manifestsDir = "/etc/kubernetes/manifests"

func manifestFile(component string) string { return path.Join(manifestsDir, component+".json") }

// writeStaticPods leaves the wanted ones, and no other of the runner's own.
func (n *instance) writeStaticPods(ctx context.Context, wanted []pods.Pod) error {
	if err := files.MakeDir(n.host.FS, manifestsDir); err != nil {
		return err
	}
	unwanted := pods.All()
	for _, pod := range wanted {
		unwanted = slices.DeleteFunc(unwanted, func(name string) bool { return name == pod.Name })
		manifest, err := pod.Static(n.podFingerprint(pod))
		if err == nil && n.text(manifestFile(pod.Name)) != string(manifest) {
			err = n.outdateCutOffKubelet(ctx)
		}
		if err == nil {
			err = n.writeStaticPod(pod)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range unwanted {
		if err := files.Remove(n.host.FS, manifestFile(name)); err != nil {
			return err
		}
	}
	return nil
}

func (n *instance) writeStaticPod(pod pods.Pod) error {
	manifest, err := pod.Static(n.podFingerprint(pod))
	for _, dir := range pod.Writes {
		err = errors.Join(err, files.MakeDir(n.host.FS, dir))
	}
	if err == nil && pod.User.UID != 0 {
		err = n.grant(pod)
	}
	if err != nil {
		return err
	}
	return files.Update(n.host.FS, manifestFile(pod.Name), manifest, 0o600)
}

// grant lets a pod's user read the files that its arguments name, and gives it the directories that it writes to.
func (n *instance) grant(pod pods.Pod) error {
	fsys, user := n.host.FS, pod.User
	own := func(name string, uid, gid int) error {
		inode, err := fsys.Inode(name)
		if err == nil && (inode.UID != uid || inode.GID != gid) {
			err = fsys.Chown(name, uid, gid)
		}
		return files.IgnoreMissing(err) // the pod may be running
	}
	var errs []error
	for _, name := range pod.Files() {
		errs = append(errs, own(name, 0, user.Groups[0]), files.IgnoreMissing(fsys.Chmod(name, 0o640)))
	}
	for _, dir := range pod.Writes {
		errs = append(errs, files.IgnoreMissing(files.Walk(fsys, dir, func(name string, info fs.FileInfo) error {
			if info.Mode().Type() == fs.ModeSymlink { // Chown would follow it
				return nil
			}
			return own(name, user.UID, user.GID)
		})))
	}
	return errors.Join(errs...)
}

// outdateCutOffKubelet has a running kubelet restarted if the API is down. One that
// has never reached the API replaces no static pod, not even a broken API server.
func (n *instance) outdateCutOffKubelet(ctx context.Context) error {
	if n.text(launchedFile) == "" || n.host.Kubernetes.Ready(ctx) == nil {
		return nil
	}
	return files.Update(n.host.FS, launchedFile, []byte(outdated), 0o600)
}

// fingerprint sums up words and the content of files.
func (n *instance) fingerprint(words, paths []string) string {
	for _, name := range paths {
		words = append(words, n.text(name))
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", words)))
}

// podFingerprint covers the files that the pod's arguments name, since its
// program may read them only once.
func (n *instance) podFingerprint(pod pods.Pod) string {
	words := append([]string{pod.Image}, pod.Command...)
	if pod.Command[0] != pods.Etcd {
		words = append(words, n.env().Release.Key()) // two builds can share a tag
	}
	if pod.User.UID != 0 || pod.LivenessDelay != 0 {
		words = append(words, fmt.Sprint(pod.User, pod.LivenessDelay))
	}
	return n.fingerprint(words, pod.Files())
}
