package pillar

import (
	"io/fs"
	"regexp"
)

// ProxyProgram is pillar's management proxy, in an EVE that has one.
const ProxyProgram = ProgramDir + "/mgmtproxy"

// Edition is what a release of EVE has of that which changed in pillar in 2026.
// The zero value is March's.
type Edition struct {
	// RunTopics, from April, has the device's name and the cluster's config in
	// /run. The config then exists even if no cluster is wanted.
	RunTopics bool
	// Proxy, from June, is the management proxy.
	Proxy bool
}

// EditionOf returns the pillar that was released with the given files of a kube image.
func EditionOf(image fs.FS) Edition {
	for _, name := range []string{"etc/kube/04-multinode-watch-cache.yaml", ProxyProgram[1:]} {
		if _, err := fs.Lstat(image, name); err == nil {
			return Edition{RunTopics: true, Proxy: true}
		}
	}
	versions, _ := fs.ReadFile(image, "etc/expected_versions.yaml") // an overlay need not have it
	return Edition{RunTopics: regexp.MustCompile(`(?m)^kubevirt: *"?v1\.([7-9]|\d\d)\.`).Match(versions)}
}

func (e Edition) nodeInfoTopic() string { return e.zedagentDir() + "/EdgeNodeInfo/global.json" }

func (e Edition) configTopic() string { return e.zedagentDir() + "/EdgeNodeClusterConfig/global.json" }

func (e Edition) zedagentDir() string {
	if e.RunTopics {
		return "/run/zedagent"
	}
	return "/persist/status/zedagent"
}

// publishConfig publishes a cluster's config, or with the zero value says that
// none is wanted. What another edition left at its own path stays there.
func (e Edition) publishConfig(config clusterConfig) error {
	switch {
	case e.RunTopics:
		return publish(e.configTopic(), config.later())
	case config.ClusterID.UUID == "":
		return unpublish(e.configTopic())
	}
	return publish(e.configTopic(), config)
}

func (e Edition) publishStatus(status clusterStatus) error {
	if e.RunTopics {
		return publish(clusterStatusTopic, laterStatus{clusterStatus: status})
	}
	return publish(clusterStatusTopic, status)
}
