package k3s

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
)

// token is a server token. The short form has no caHash.
type token struct{ caHash, password string }

func parseToken(text string) (token, error) {
	t := token{password: text}
	if full, ok := strings.CutPrefix(text, "K10"); ok {
		hash, credentials, _ := strings.Cut(full, "::")
		_, password, _ := strings.Cut(credentials, ":")
		t = token{hash, password}
	}
	if t.password == "" || regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`).MatchString(t.password) {
		return token{}, errors.New("failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD> or <PASSWORD>")
	}
	return t, nil
}

func hashCA(ca []byte) string { return fmt.Sprintf("%x", sha256.Sum256(ca)) }

func randomHex(digits int) string {
	random := make([]byte, digits/2)
	_, _ = rand.Read(random) // never fails
	return fmt.Sprintf("%x", random)
}

func readLine(path string) string {
	data, _ := os.ReadFile(path) // missing counts as empty
	line, _, _ := strings.Cut(string(data), "\n")
	return line
}

// startingToken returns the configured token, else the existing one, else a new one.
func startingToken(configured string) (token, error) {
	existing, _ := strings.CutSuffix(readLine(passwdFile), nodeAccount)
	return parseToken(cmp.Or(configured, readLine(tokenFile), existing, randomHex(32)))
}

const (
	nodeAccount   = ",node,node,k3s:agent"
	serverAccount = ",server,server,k3s:server"
)

// writePasswd leaves a file that is right untouched, since its time matters.
func writePasswd(password string) error {
	content := password + nodeAccount + "\n" + password + serverAccount + "\n"
	if old, _ := os.ReadFile(passwdFile); string(old) == content {
		return nil
	}
	return writeDurably(passwdFile, []byte(content))
}

func writeToken(password string) error {
	ca, err := os.ReadFile(serverCA.cert())
	if err != nil {
		return err
	}
	return errors.Join(
		write(tokenFile, fmt.Appendf(nil, "K10%s::server:%s\n", hashCA(ca), password)),
		symlink(tokenFile, serverDir+"/node-token"), symlink(tokenFile, serverDir+"/agent-token"))
}

type rotateRequest struct {
	NewToken string `json:"newToken"`
}

// runToken is "k3s token rotate".
func runToken(args []string) error {
	if len(args) == 0 || args[0] != "rotate" {
		return errors.New("the stand-in has only: token rotate")
	}
	options := config{}
	if err := options.addFlags(args[1:]); err != nil {
		return err
	}
	current, err := parseToken(cmp.Or(options.get("token"), options.get("t"), os.Getenv("K3S_TOKEN"), readLine(tokenFile)))
	if err != nil {
		return err
	}
	ctx := context.Background()
	server, err := dialPeer(ctx, cmp.Or(options.get("server"), supervisorURL), current)
	if err != nil {
		return err
	}
	body, err := json.Marshal(rotateRequest{cmp.Or(options.get("new-token"), randomHex(32))})
	if err != nil {
		return err
	}
	if _, err := server.call(ctx, http.MethodPut, "server", "/v1-k3s/token", body); err != nil {
		return err
	}
	fmt.Println("Token rotated, restart k3s nodes with new token")
	return nil
}

// rotate takes k3s's four steps, with no rollback. As there, an unusable token
// is noticed only after the files have changed.
func (s *server) rotate(ctx context.Context, text string) error {
	s.rotation.Lock()
	defer s.rotation.Unlock()
	old, _ := strings.CutSuffix(readLine(passwdFile), nodeAccount)
	next, unusable := parseToken(text)
	password := cmp.Or(next.password, text)
	if err := errors.Join(writePasswd(password), writeToken(password), unusable); err != nil {
		return err
	}
	// If the passwd file was ahead of the datastore, this finds nothing to move.
	if data, err := loadBootstrap(ctx, s.datastore(), old); err == nil {
		if err := data.save(ctx, s.datastore(), password, old); err != nil {
			return err
		}
	}
	_, sealErr := loadBootstrap(ctx, s.datastore(), password)
	data, err := readBootstrap()
	if err := errors.Join(sealErr, err); err != nil {
		return err
	}
	return data.save(ctx, s.datastore(), password, password)
}
