// Package k3s installs, configures, starts, repairs and updates k3s on any host.
//
// [Steps] implements [actions.K3s], which the flows of package k3sflow run on, and
// declares the daemon. It is made from a [Layout], which says where things are, and an
// [Owner], which says what the node is called and which release it is to run:
//
//	steps := k3s.New(k3s.Config{Host: host, Recall: store, Layout: k3s.UsualLayout(), Owner: owner})
//
// That is a standalone server. A host with more to say also gives a [Cluster] to found or
// join, a [Controller] to report to, a [Platform] that has a part in each start, or a
// [Past] of its own.
//
// k3s syncs few of its files and checks none that exist, so a power cut can leave it
// unable to start. The steps make up for that: each is safe to cut at any point, and to
// run again.
package k3s
