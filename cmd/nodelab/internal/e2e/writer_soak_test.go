//go:build lab && soak

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writerPrefix, in its environment, makes this test binary a client inside a node.
const writerPrefix = "NODEFSM_WRITER"

// written is that client's account.
type written struct {
	Acknowledged int
	LongestGap   time.Duration
}

func TestMain(m *testing.M) {
	prefix := os.Getenv(writerPrefix)
	if prefix == "" {
		m.Run()
	} else if err := writeUntilInputEnds(prefix); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// writeUntilInputEnds makes a ConfigMap every 100 ms, through whichever member takes it.
func writeUntilInputEnds(prefix string) error {
	pair, err := tls.LoadX509KeyPair(driftTLS+"client-admin.crt", driftTLS+"client-admin.key")
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(driftTLS + "server-ca.crt")
	if err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: "kubernetes"}
	config.RootCAs.AppendCertsFromPEM(ca)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: 700 * time.Millisecond}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it too
		close(ended)
	}()
	var account written
	for member, last, tick := 0, time.Now(), time.Tick(100*time.Millisecond); ; member++ {
		select {
		case <-ended:
			account.LongestGap = max(account.LongestGap, time.Since(last))
			return json.NewEncoder(os.Stdout).Encode(account)
		case <-tick:
		}
		body := fmt.Sprintf(`{"metadata": {"name": "%s-%d", "labels": {"writer": %[1]q}}}`, prefix, account.Acknowledged)
		answer, err := client.Post(fmt.Sprintf("https://10.78.0.%d:6443/api/v1/namespaces/default/configmaps", 11+member%3), "application/json", strings.NewReader(body))
		if err != nil {
			continue
		}
		_, _ = io.Copy(io.Discard, answer.Body) // so that the connection is kept
		if answer.Body.Close() == nil && (answer.StatusCode == http.StatusCreated || answer.StatusCode == http.StatusConflict) {
			account.Acknowledged, account.LongestGap, last = account.Acknowledged+1, max(account.LongestGap, time.Since(last)), time.Now()
		}
	}
}

// whileWriting requires that a change loses no acknowledged write, and never takes the API away.
func (n node) whileWriting(prefix string, change func()) {
	n.t.Helper()
	self, err := os.ReadFile("/proc/self/exe")
	require.NoError(n.t, err)
	require.NoError(n.t, n.with(string(self), "cat >/persist/writer; chmod +x /persist/writer; sync -f /persist").err)
	var out bytes.Buffer
	writer := n.command(n.t.Context(), "exec", n.name, "--", "env", writerPrefix+"="+prefix, "/persist/writer")
	writer.Stdout, writer.Stderr = &out, &out
	input, err := writer.StdinPipe()
	require.NoError(n.t, err)
	require.NoError(n.t, writer.Start())
	change()
	require.NoError(n.t, input.Close())
	require.NoError(n.t, writer.Wait(), out.String())

	var account written
	require.NoError(n.t, json.Unmarshal(out.Bytes(), &account), out.String())
	n.t.Logf("%s: %d writes, and a longest gap of %v", prefix, account.Acknowledged, account.LongestGap.Round(time.Millisecond))
	require.Positive(n.t, account.Acknowledged)
	found := strings.Fields(n.sh("kubectl get configmaps -l writer=" + prefix + " -o name"))
	for i := range account.Acknowledged {
		require.Contains(n.t, found, fmt.Sprintf("configmap/%s-%d", prefix, i))
	}
	assert.LessOrEqual(n.t, account.LongestGap, 2*time.Second)
}
