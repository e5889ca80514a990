// Package lab runs EVE nodes in sandboxes on one Linux machine.
//
// One executable plays every part. The nodelab command writes the lab's record
// and starts the supervisor, which outlives it. The supervisor is the switch
// and the release server, and powers nodes on and off. In each node the
// executable is init, pillar and the host programs that a node calls.
//
// Every process of a lab is below one cgroup, which the record names before it
// exists. Taking a lab down therefore needs nobody's cooperation.
package lab
