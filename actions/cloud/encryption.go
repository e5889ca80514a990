package cloud

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/etcd"
	"github.com/nodefsm/nodefsm/actions/cloud/internal/kubeenv"
	"github.com/nodefsm/nodefsm/actions/files"
	"github.com/nodefsm/nodefsm/actions/kube"
)

const (
	// plainDataFile says that etcd may hold objects which only the provider identity reads.
	plainDataFile = serverKeys + "/unencrypted-objects"
	// oldDataFile says that etcd's files may hold objects as they were before the encryption last changed. It
	// is empty until those are written again, and then names the last file of etcd's log that has their old text.
	oldDataFile = serverKeys + "/objects-to-encrypt"

	secretKind actions.Kind = "v1/Secret"
)

// writeEncryption notes a change, and keeps what was stored before any encryption readable.
func (c *credentials) writeEncryption() {
	e := c.Server.Encryption
	exists := func(name string) bool {
		found, err := files.Exists(c.fsys, name)
		c.err = cmp.Or(c.err, err)
		return found
	}
	used := exists(mainEtcd().dataDir())
	last, err := files.Read(c.fsys, encryptionFile, smallFile)
	c.err = cmp.Or(c.err, files.IgnoreMissing(err))
	if used && len(e.Resources) > 0 && (err != nil || !bytes.Equal(last, e.Config) && !bytes.Equal(last, e.Lenient)) {
		c.write(oldDataFile, nil)
	}
	if e.Lenient != nil && (exists(plainDataFile) || used && err != nil) {
		c.write(plainDataFile, nil)
		c.write(encryptionFile, e.Lenient)
		return
	}
	c.writeIfAny(encryptionFile, e.Config)
}

// rewritable divides the encrypted resources into the kinds that the server writes again, and the rest.
func rewritable(e kubeenv.Encryption) (kinds []actions.Kind, rest []string) {
	for _, resource := range e.Resources {
		switch resource {
		case "secrets":
			kinds = append(kinds, secretKind)
		case "configmaps":
			kinds = append(kinds, kube.ConfigMap)
		case "*.", "*.*":
			kinds = append(kinds, secretKind, kube.ConfigMap)
			fallthrough
		default:
			rest = append(rest, resource)
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds), rest
}

// unencrypted says what the encryption does not cover yet, or "".
func (n *instance) unencrypted(e kubeenv.Encryption) string {
	switch _, rest := rewritable(e); {
	case len(e.Resources) > 0 && files.Present(n.host.FS, oldDataFile):
		return "new writes are encrypted as it says, and the server has yet to do that for older objects"
	case len(rest) > 0 && e.Lenient != nil && files.Present(n.host.FS, plainDataFile):
		return fmt.Sprintf("older objects of %s may be unencrypted; push it with identity last, write those again, and push it without", strings.Join(rest, ", "))
	}
	return ""
}

// EncryptOldData implements [actions.CloudDatastore].
func (n *instance) EncryptOldData(ctx context.Context) error {
	k := n.know()
	e := k.proven.Server.Encryption
	if !k.committed || len(e.Resources) == 0 { // the API server may still write with the key of a rejected push
		return nil
	}
	content, err := files.Read(n.host.FS, oldDataFile, smallFile)
	if err != nil {
		return files.IgnoreMissing(err)
	}
	live, err := n.member(mainEtcd())
	if err != nil {
		return err
	}
	kinds, rest := rewritable(e)
	log := string(content)
	if log == "" {
		if log, err = n.rewrite(ctx, live, kinds); err != nil {
			return err
		}
		if err := files.Write(n.host.FS, oldDataFile, []byte(log), 0o600); err != nil {
			return err
		}
	}
	if err := live.Outgrow(ctx, log); err != nil {
		return err
	}
	if o := n.Observe(); o.Staged || o.Trying { // the backup may be that push's
		return nil
	}
	if err = n.removeCopies(); err == nil && len(rest) == 0 {
		err = files.Remove(n.host.FS, plainDataFile)
	}
	if err != nil {
		return err
	}
	return files.Remove(n.host.FS, oldDataFile)
}

// rewrite leaves the objects' old text only in etcd's log, whose last file it returns.
func (n *instance) rewrite(ctx context.Context, live etcd.Member, kinds []actions.Kind) (string, error) {
	var failed error
	for _, kind := range kinds {
		objects, err := kube.List[kube.Object](ctx, n.host.Kubernetes, actions.Query{Kind: kind})
		if err != nil {
			return "", err
		}
		for _, object := range objects {
			// The API server stores an unchanged object again only if its first provider has not written it.
			failed = cmp.Or(failed, kube.IgnoreNotFound(n.host.Kubernetes.Patch(ctx, object.Ref(kind), []byte("{}"))))
		}
	}
	if failed != nil {
		return "", failed
	}
	log, err := live.LastLog()
	return log, errors.Join(err, live.DropHistory(ctx))
}
