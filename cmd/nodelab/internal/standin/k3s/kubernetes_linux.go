package k3s

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/nodefsm/nodefsm/cmd/nodelab/internal/standin/kube"
)

// startKubernetes starts the control plane, and then the node.
func (s *server) startKubernetes(ctx context.Context) error {
	if s.release.Broken {
		return errors.New("apiserver panic: this release is broken on purpose")
	}
	if s.member != "" {
		go s.manageLearners(ctx)
	}
	images := make(chan error, 1)
	go func() { images <- s.loadImages(ctx) }()
	awaitImages := func(context.Context) error { return <-images }
	return runSteps(ctx, s.startAPIServer, s.startControllers, awaitImages, s.startNode)
}

func (s *server) loadImages(ctx context.Context) error {
	return kube.Until(ctx, 5*briefly, waiting("Waiting for containerd startup"), imageStore(s.config.runtimeSocket()).load)
}

// authority is a CA of the cluster's, or an agent's copy of its certificate.
func (s *server) authority(ca pairFile) pairFile {
	if s.agent {
		return agentDir + pairFile("/"+path.Base(string(ca)))
	}
	return ca
}

func (s *server) startAPIServer(ctx context.Context) (err error) {
	own := flags{
		"advertise-address": s.ip.String(), "secure-port": apiPort, "etcd-servers": kineURL,
		"tls-cert-file": apiServing.cert(), "tls-private-key-file": apiServing.key(), "client-ca-file": clientCA.cert(),
		"anonymous-auth": "false", "authorization-mode": "Node,RBAC", "enable-admission-plugins": "NodeRestriction",
		"allow-privileged": "true", "profiling": "false", "enable-priority-and-fairness": "false",
		"feature-gates":            "SizeBasedListCostEstimate=false", // with etcd 3.4 it only logs errors
		"service-cluster-ip-range": s.config.get("service-cidr"),
		"service-account-issuer":   "https://kubernetes.default.svc." + s.config.get("cluster-domain"),
		"service-account-key-file": serviceKey, "service-account-signing-key-file": serviceKey,
		"kubelet-certificate-authority": serverCA.cert(), "kubelet-preferred-address-types": "InternalIP",
		"kubelet-client-certificate": apiClient.cert(), "kubelet-client-key": apiClient.key(),
		"requestheader-client-ca-file": proxyCA.cert(), "requestheader-allowed-names": proxyUser,
		"requestheader-username-headers": "X-Remote-User", "requestheader-group-headers": "X-Remote-Group",
		"proxy-client-cert-file": proxyClient.cert(), "proxy-client-key-file": proxyClient.key(),
	}
	if s.member != "" {
		own["etcd-servers"] = s.store.url
		own["etcd-cafile"], own["etcd-certfile"], own["etcd-keyfile"] = etcdServerCA.cert(), etcdClient.cert(), etcdClient.key()
	}
	if err := s.run("kube-apiserver", own, "kube-apiserver-arg"); err != nil {
		return err
	}
	// This goes through port 6443, so a bad certificate there holds up the rest.
	if s.api, err = kube.Open(Kubeconfig); err != nil {
		return err
	}
	if err := kube.Until(ctx, 2*briefly, waiting("Waiting for API server to become available"), s.api.Ready); err != nil {
		return err
	}
	go s.serving.keep(ctx, s.api)
	s.ready.Store(true)
	logf("info", "k3s is up and running")
	return nil
}

// runClient starts a program that talks to the API server as user.
func (s *server) runClient(tool string, user pairFile, kubeconfig string, own flags, settings ...string) error {
	if kubeconfig != user.ownKubeconfig() {
		if err := user.kubeconfig(kubeconfig, "https://"+apiHost, s.authority(serverCA)); err != nil {
			return err
		}
	}
	own["kubeconfig"] = kubeconfig
	return s.run(tool, own, settings...)
}

func (s *server) startControllers(ctx context.Context) error {
	elect := fmt.Sprint(s.member != "")
	go kube.Keep(ctx, 2*time.Second, waiting("Failed to process config"), (&deployer{api: s.api, config: s.config}).scan)
	return errors.Join(
		s.runClient("kube-controller-manager", controllerClient, credDir+"/controller.kubeconfig", flags{
			"leader-elect": elect, "secure-port": "0", "kube-api-qps": "100", "kube-api-burst": "200",
			"allocate-node-cidrs": "true", "cluster-cidr": s.config.get("cluster-cidr"), "service-cluster-ip-range": s.config.get("service-cidr"),
			"root-ca-file": serverCA.cert(), "service-account-private-key-file": serviceKey,
			"cluster-signing-cert-file": clientCA.cert(), "cluster-signing-key-file": clientCA.key(),
			"feature-gates":          "WatchListClient=false", // etcd 3.4 lacks what it needs
			"flex-volume-plugin-dir": runDir + "/volume-plugins",
		}, "kube-controller-arg", "kube-controller-manager-arg"),
		s.runClient("kube-scheduler", schedulerClient, credDir+"/scheduler.kubeconfig",
			flags{"leader-elect": elect, "secure-port": "0"}, "kube-scheduler-arg"))
}
