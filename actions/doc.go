// Package actions holds the small interfaces and plain values that separate a
// node's declared machines from the world.
//
// There are two layers. The edges, gathered in [Host], are what an operating
// system and a Kubernetes API offer: files, time, processes, the network.
// Package system implements them for Linux and package actionstest in memory.
// The steps, gathered in [EVE] and [Cloud], are what a state can do and observe.
// The packages below this one implement them over a Host and nothing else, which
// is why a simulator can cut the power between any two of their effects.
//
// Every step is idempotent: running it again after an interruption at any
// point finishes the job. A step returns soon after its context ends.
package actions
