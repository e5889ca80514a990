package k3s

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	bootstrapPrefix = "/bootstrap/"
	serviceKey      = tlsDir + "/service.key"
	ipsecKey        = credDir + "/ipsec.psk"
)

var errDifferentToken = errors.New("bootstrap data already found and encrypted with different token")

// bootstrap is the files that all servers of a cluster share, by k3s's names for
// them. It is nil if a datastore has none yet.
type bootstrap map[string]bootstrapFile

type bootstrapFile struct {
	Timestamp time.Time
	Content   []byte
}

func bootstrapPaths() map[string]string {
	paths := map[string]string{"ServiceKey": serviceKey, "PasswdFile": passwdFile, "IPSECKey": ipsecKey}
	for name, ca := range map[string]pairFile{
		"ServerCA": serverCA, "ClientCA": clientCA, "RequestHeaderCA": proxyCA, "ETCDServerCA": etcdServerCA, "ETCDPeerCA": etcdPeerCA,
	} {
		paths[name], paths[name+"Key"] = ca.cert(), ca.key()
	}
	return paths
}

// readBootstrap reads the files from disk.
func readBootstrap() (bootstrap, error) {
	data := bootstrap{}
	for name, path := range bootstrapPaths() {
		file, err := readBootstrapFile(path)
		if err != nil {
			return nil, err
		}
		data[name] = file
	}
	return data, nil
}

func readBootstrapFile(path string) (bootstrapFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return bootstrapFile{}, err
	}
	content, err := os.ReadFile(path)
	return bootstrapFile{info.ModTime(), content}, err
}

// keysAreBlank reports whether a directory of keys is missing or empty.
func keysAreBlank() bool {
	return slices.ContainsFunc([]string{credDir, tlsDir, tlsDir + "/etcd"}, func(dir string) bool {
		entries, _ := os.ReadDir(dir)
		return len(entries) == 0
	})
}

// reconcile brings the disk in line with b, unless a file there is newer.
func (b bootstrap) reconcile() error {
	if b == nil {
		return nil
	}
	blank := keysAreBlank()
	var stale, newer []string
	paths := bootstrapPaths()
	for name, path := range paths {
		switch disk, err := readBootstrapFile(path); {
		case blank || err != nil:
			stale = append(stale, name)
		case bytes.Equal(disk.Content, b[name].Content):
		case disk.Timestamp.Unix()-b[name].Timestamp.Unix() >= 3:
			newer = append(newer, path)
		default:
			stale = append(stale, name)
		}
	}
	if len(newer) > 0 {
		return fmt.Errorf("%s newer than datastore and could cause a cluster outage. Remove the file(s) from disk and restart to be recreated from datastore",
			strings.Join(newer, ", "))
	}
	var errs []error
	for _, name := range stale {
		errs = append(errs, write(paths[name], b[name].Content), os.Chtimes(paths[name], b[name].Timestamp, b[name].Timestamp))
	}
	return errors.Join(errs...)
}

// sealer returns the datastore key and the cipher that go with a password.
func sealer(password string) (string, cipher.AEAD, error) {
	secret := sha256.Sum256([]byte("cipher " + password))
	block, err := aes.NewCipher(secret[:])
	if err != nil {
		return "", nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return fmt.Sprintf("%s%.6x", bootstrapPrefix, sha256.Sum256([]byte(password))), aead, err
}

func loadBootstrap(ctx context.Context, store datastore, password string) (data bootstrap, err error) {
	key, aead, err := sealer(password)
	if err != nil {
		return nil, err
	}
	found, err := store.list(ctx, bootstrapPrefix)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	i := slices.IndexFunc(found, func(kv keyValue) bool { return string(kv.Key) == key })
	if i < 0 {
		return nil, errDifferentToken
	}
	plain, err := aead.Open(nil, nil, found[i].Value, nil)
	if err != nil {
		return nil, err
	}
	return data, json.Unmarshal(plain, &data)
}

// save stores b under a password, in place of what the previous one opened.
func (b bootstrap) save(ctx context.Context, store datastore, password, previous string) error {
	key, aead, err := sealer(password)
	oldKey, _, oldErr := sealer(previous)
	plain, encodeErr := json.Marshal(b)
	if err := errors.Join(err, oldErr, encodeErr); err != nil {
		return err
	}
	return store.replace(ctx, oldKey, keyValue{[]byte(key), aead.Seal(nil, nil, plain, nil)})
}

// restoreFrom reconciles the disk with a datastore's bootstrap data.
func (s *server) restoreFrom(ctx context.Context, store datastore) error {
	data, err := loadBootstrap(ctx, store, s.token.password)
	if err != nil {
		return fmt.Errorf("preparing server: failed to bootstrap cluster data: %w", err)
	}
	return data.reconcile()
}

// saveBootstrap gives a new datastore its bootstrap data.
func (s *server) saveBootstrap(ctx context.Context) error {
	data, err := loadBootstrap(ctx, s.datastore(), s.token.password)
	if err == nil && data == nil {
		if data, err = readBootstrap(); err == nil {
			err = data.save(ctx, s.datastore(), s.token.password, s.token.password)
		}
	}
	if err != nil {
		return orderly{fmt.Errorf("failed to save bootstrap data: %w", err)}
	}
	s.bootstrapped.Store(true)
	return nil
}
