package pillar

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// appliedFile remembers across boots which cluster the agent published, so
// that it withdraws only topics of its own and leaves hand-written ones alone.
const appliedFile = "/persist/status/lab/cluster-id.json"

// Agent does, inside one node, what zedagent and zedkube do about clusters,
// and is the management proxy.
type Agent struct {
	Device  Device
	Edition Edition
	Kubectl Kubectl

	// published is the cluster whose topics were published in this boot.
	published Cluster
	listener  net.Listener
	listening string
	proxies   [2]*http.Server
	// begun says that the controller has been followed once in this boot.
	begun bool
}

// Run follows the controller for as long as the node is on.
func (a *Agent) Run() {
	var last string
	for tick := time.Tick(pollInterval); ; <-tick {
		err := errors.Join(a.followProxy(), a.followAddress(), a.followController(), a.followStatus())
		if err != nil && err.Error() != last {
			log.Print(err)
		}
		last = fmt.Sprint(err)
	}
}

// followAddress drops a cluster address that the controller has replaced, and has the cluster published again.
func (a *Agent) followAddress() error {
	address := a.Device.ClusterAddress
	if err := readIfPresent(Controller(ControllerDir).addressFile(a.Device.Name), &address); err != nil || address == a.Device.ClusterAddress {
		return err
	}
	if err := a.changeAddress(netlink.AddrDel); err != nil {
		return err
	}
	a.Device.ClusterAddress, a.published = address, Cluster{}
	return nil
}

func (a *Agent) followController() error {
	var applied string
	wanted, err := Controller(ControllerDir).Cluster()
	if err = errors.Join(err, readIfPresent(appliedFile, &applied)); err != nil {
		return err
	}
	if applied != "" && applied != wanted.ID {
		if err := a.leave(); err != nil {
			return fmt.Errorf("leave cluster %s: %w", applied, err)
		}
	}
	if wanted != a.published && wanted.ID != "" {
		if err := a.enter(wanted); err != nil {
			return fmt.Errorf("publish cluster %s: %w", wanted.ID, err)
		}
	}
	if !a.begun && absent(a.Edition.configTopic()) {
		if err := a.Edition.publishConfig(clusterConfig{}); err != nil {
			return err
		}
	}
	a.published, a.begun = wanted, true
	return nil
}

func (a *Agent) enter(cluster Cluster) error {
	log.Printf("publishing cluster %s", cluster.ID)
	config := cluster.config(a.Device)
	return inOrder(
		func() error { return publish(appliedFile, cluster.ID) },
		func() error { return a.Edition.publishConfig(config) },
		func() error { return a.Edition.publishStatus(cluster.status(a.Device, false)) },
		func() error { return a.changeAddress(netlink.AddrReplace) },
		func() error { return a.Edition.publishStatus(cluster.status(a.Device, true)) },
		func() error {
			if cluster.Type != Base || !config.BootstrapNode {
				return nil
			}
			return replace(registrationFile, []byte(registration))
		},
	)
}

func (a *Agent) leave() error {
	log.Print("withdrawing the cluster")
	return inOrder(
		func() error { return a.Edition.publishConfig(clusterConfig{}) },
		func() error {
			// Like zedkube, carry on: the cluster may have lost its quorum already.
			if err := a.Kubectl.retire(context.Background(), a.Device); err != nil {
				log.Printf("leaving the Node in place: %v", err)
			}
			return nil
		},
		func() error { return unpublish(clusterStatusTopic) },
		func() error { return a.changeAddress(netlink.AddrDel) },
		func() error { return unpublish(appliedFile) },
	)
}

func (a *Agent) changeAddress(change func(netlink.Link, *netlink.Addr) error) error {
	link, err := netlink.LinkByName(clusterInterface)
	if err == nil {
		err = change(link, &netlink.Addr{IPNet: ipNet(a.Device.ClusterAddress)})
	}
	if errors.Is(err, unix.EADDRNOTAVAIL) { // not added since boot
		return nil
	}
	return os.NewSyscallError("address of "+clusterInterface, err)
}

// followStatus keeps the status server on the cluster address while the status
// topic, whoever wrote it, says that the address is ready.
func (a *Agent) followStatus() error {
	var status clusterStatus
	if err := readIfPresent(clusterStatusTopic, &status); err != nil {
		return err
	}
	var address string
	if status.ClusterIPIsReady && status.ClusterIPPrefix != nil {
		address = net.JoinHostPort(status.ClusterIPPrefix.IP.String(), statusPort)
	}
	if address == a.listening {
		return nil
	}
	if a.listening != "" {
		a.listener.Close()
		a.listening = ""
	}
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	a.listener, a.listening = listener, address
	server := &http.Server{Handler: statusHandler(clusterStatusTopic, a.Kubectl, a.Device), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // ends when the listener is closed
	return nil
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
