package gce

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/nodefsm/nodefsm/actions"
	"github.com/nodefsm/nodefsm/runner/sim/model/kube"
)

const (
	databaseFile, logDir = "/member/snap/db", "/member/wal/"
	mainData             = stateDir + "/var/etcd/data"
	// A database says which minor version of etcd has last opened it, and which of the project's histories it holds.
	databaseFormat = "format 3.%d, history %d\n"
	encryptionFile = stateDir + "/pki/encryption-config.yaml"
)

// datastore is what the server's etcd holds.
type datastore struct {
	// histories are the heads of the snapshots that have been taken. The store began at the one numbered current.
	histories []*kube.Revision
	current   int
	// format is that of the data in use, and zero before there is any.
	format int
	// plainRevision and plainPages say that an unencrypted Secret is in an old revision, and in the database's
	// file. plainLog is the last file of the log that has one.
	plainRevision, plainPages bool
	plainLog                  string
}

// startEtcd opens a data directory. Like the real one, it upgrades older data, and refuses newer.
func (i *Instance) startEtcd(name, image, dir string) bool {
	p := i.project
	var minor, format, history int
	_, _ = fmt.Sscanf(image[strings.LastIndexByte(image, ':')+1:], "3.%d", &minor) // the model's tags all have one
	text, err := i.Read(dir + databaseFile)
	log, logErr := i.Read(dir + logDir + slices.Max(append(i.logs(dir), "0.wal")))
	switch _, flaw := fmt.Sscanf(text, databaseFormat, &format, &history); {
	case i.mounted(stateDir) == 0:
		i.violate("I2", "starts etcd without its state disk")
	case errors.Is(err, fs.ErrNotExist):
		if p.data.format != 0 && name != "etcd-events" {
			i.violate("I2", "has lost %s", dir)
		}
		if i.Publish(dir+logDir+"0.wal", "log") != nil {
			return false
		}
	case err != nil || logErr != nil && !errors.Is(logErr, fs.ErrNotExist), format > minor:
		return false
	case flaw != nil || log != "log":
		i.violate("I3", "starts etcd on %s, which is not whole", dir)
	}
	if format < minor && i.Publish(dir+databaseFile, fmt.Sprintf(databaseFormat, minor, history)) != nil {
		return false
	}
	if name != "etcd" {
		return true
	}
	if history != p.data.current {
		if p.data.format <= minor && i.readSecrets() == nil {
			i.violate("I10", "has gone back to a backup, though it could open its data")
		}
		p.Store, p.data.current, p.Restores = kube.Open(p.data.histories[history-1]), history, p.Restores+1
	} else if format != 0 && format < p.data.format { // a copy of the files, whose head the model does not keep
		p.Restores++
	}
	p.data.format = minor
	return true
}

// askEtcd answers a call of the JSON gateway.
func (i *Instance) askEtcd(name, method string, body []byte) (string, error) {
	p := i.project
	store := p.Store
	if name == "etcd-check" {
		var format, history int
		if _, err := fmt.Sscanf(i.Text(stateDir+"/var/etcd-check/data"+databaseFile), databaseFormat, &format, &history); err != nil {
			return "", err
		}
		store = kube.Open(p.data.histories[history-1])
	}
	switch method {
	case "/v3/kv/range":
		return fmt.Sprintf(`{"header": {"revision": "%d"}}`, store.Number()), nil
	case "/v3/kv/compaction":
		p.data.plainRevision = slices.ContainsFunc(store.Of(kube.Secret), func(s *kube.Object) bool { return kube.Field[string](s, "key") == "identity" })
		return "{}", nil
	case "/v3/maintenance/defragment":
		p.data.plainPages = p.data.plainRevision
		return "{}", nil
	case "/v3/kv/deleterange":
		return "{}", i.growLog(len(body))
	}
	p.data.histories = append(p.data.histories, store.Head)
	database := fmt.Appendf(nil, databaseFormat, p.data.format, len(p.data.histories))
	sum := sha256.Sum256(database)
	var stream strings.Builder
	for _, blob := range [][]byte{database[:6], database[6:], sum[:]} {
		_ = json.NewEncoder(&stream).Encode(kube.Doc{"result": kube.Doc{"blob": blob}}) // a builder takes all
	}
	return stream.String(), nil
}

func (i *Instance) logs(dir string) []string {
	return slices.DeleteFunc(i.Names(dir+logDir), func(name string) bool { return !strings.HasSuffix(name, ".wal") })
}

// growLog takes one large entry to fill a file, and one small one to bring a raft snapshot about.
// Like the real etcd, it then drops older files only if it is to keep so few.
func (i *Instance) growLog(size int) error {
	logs := i.logs(mainData)
	switch {
	case len(logs) == 0:
		return fs.ErrNotExist
	case size > 1<<20:
		return i.Publish(mainData+logDir+"1"+slices.Max(logs), "log")
	case len(logs) > 1 && strings.Contains(i.pods["etcd"], "--max-wals=1"):
		return i.Remove(mainData + logDir + slices.Min(logs))
	}
	return nil
}

// writeKey names the key that the server's API writes with.
func (p *Project) writeKey() string {
	return cmp.Or(regexp.MustCompile(`key-\w+`).FindString(p.Instances[0].Text(encryptionFile)), "identity")
}

// WriteSecret stores one, under the key that the server's API writes with, if any.
func (p *Project) WriteSecret(name string) {
	key := p.writeKey()
	p.Store.Create(kube.Ref(kube.Secret, "kube-system/"+name), actions.Ref{}, kube.Doc{"key": key})
	if key == "identity" {
		p.data.plainRevision, p.data.plainPages, p.data.plainLog = true, true, slices.Max(p.Instances[0].logs(mainData))
	}
}

// Readable reports whether a Secret can be read in the files of the server's etcd, or may be in its backup.
func (p *Project) Readable() bool {
	server, log := p.Instances[0], logDir+p.data.plainLog
	return p.data.plainPages || p.data.plainLog != "" && (server.Exists(mainData+log) || server.Exists(stateDir+"/backup"+log))
}

func (i *Instance) readSecrets() error {
	for _, secret := range i.project.Store.Of(kube.Secret) {
		if !strings.Contains(cmp.Or(i.Text(encryptionFile), "identity"), kube.Field[string](secret, "key")) {
			return errors.New("no matching key was found for the provided AES transformer")
		}
	}
	return nil
}
