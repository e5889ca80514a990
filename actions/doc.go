// Package actions holds the small interfaces and plain values that separate a
// node's declared machines from the world.
//
// There are two layers. The edges, gathered in [Host], are what an operating
// system and a Kubernetes API offer: files, time, processes, the network.
// Package system implements them for Linux and package actionstest in memory.
// The steps, gathered in [K3s], [EVE], [Linux] and [Cloud], are what a state can do and
// observe. The packages below this one implement them over a Host and nothing else, which
// is why a simulator can cut the power between any two of their effects.
//
// Every step is idempotent: running it again after an interruption at any
// point finishes the job. A step returns soon after its context ends.
//
// # Whose a name is
//
// The name of each source file says whom it serves.
//
// Any machine can use the edges ([Host], [FS], [Clock], [Launcher], [Network] and
// [Kubernetes]), daemons ([Program] and [Service]), waits ([Await] and [Signal]), and
// the words for trouble ([Remedy], [Problem] and [Finding]).
//
// Any node with k3s has what is in the files k3s*.go: the steps in [K3s], which are
// [Installer], [Updater], [Overrider], [Referee] and [Rewinder]; what is seen, in
// [K3sObservation]; and what is stored, in [Memory] with its [Trial], [Stage] and
// [Cluster]. Data that such a node has replaced is an [Aside].
//
// Only EVE has what is in the files eve*.go: every other interface in [EVE], the
// [Observation] with its [Disk] and [Wish], each [AddOn], and the
// paths of pillar's topics.
//
// Only a Linux host has what is in linux.go.
//
// Only the cloud has the names that begin with Cloud.
package actions
