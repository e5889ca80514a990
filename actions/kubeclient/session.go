package kubeclient

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"sync"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nodefsm/nodefsm/actions"
)

// session is all that derives from one content of the kubeconfig.
type session struct {
	kubeconfig []byte
	http       *http.Client
	rest       *rest.RESTClient
	dynamic    *dynamic.DynamicClient
	// current ends, by replace, when the kubeconfig has changed.
	current context.Context
	replace context.CancelFunc

	mu        sync.Mutex
	resources map[actions.Kind]resource
}

// connect returns the session for what the kubeconfig holds now.
func (c *Client) connect() (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kubeconfig, err := os.ReadFile(c.kubeconfig)
	if old := c.session; old != nil {
		if err == nil && bytes.Equal(kubeconfig, old.kubeconfig) {
			return old, nil
		}
		old.replace()
		utilnet.CloseIdleConnectionsFor(old.http.Transport)
		c.session = nil
	}
	if err != nil {
		return nil, err
	}
	if c.session, err = newSession(kubeconfig); err != nil {
		return nil, fmt.Errorf("%s: %w", c.kubeconfig, err)
	}
	return c.session, nil
}

func newSession(kubeconfig []byte) (*session, error) {
	config, err := restConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	s := &session{kubeconfig: kubeconfig, resources: map[actions.Kind]resource{}}
	s.current, s.replace = context.WithCancel(context.Background())
	if s.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	if s.rest, err = rest.UnversionedRESTClientForConfigAndClient(config, s.http); err != nil {
		return nil, err
	}
	s.dynamic = dynamic.New(impatient{s.rest})
	return s, nil
}

// impatient leaves it to the caller to read again. A server whose cache for a
// new kind is not filled yet asks for a second's pause, and needs far less.
type impatient struct{ *rest.RESTClient }

func (c impatient) Get() *rest.Request { return c.RESTClient.Get().MaxRetries(0) }

func restConfig(kubeconfig []byte) (*rest.Config, error) {
	parsed, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	if parsed.CurrentContext == "" {
		return nil, errors.New("it is empty or names no current context")
	}
	if err := clientcmd.Validate(*parsed); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*parsed, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config = dynamic.ConfigFor(config)
	config.UserAgent = fieldManager
	config.QPS = -1 // the server has limits of its own
	config.WarningHandler = rest.NoWarnings{}
	// The server is local. This also keeps the transport out of client-go's
	// global cache, which would hold on to every past credential.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return config, nil
}

// quiet returns a context in which client-go logs nothing.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }
