// Package sandbox turns one Linux machine into several: each a set of
// namespaces and cgroups with a throwaway root, one disk that survives, and a
// cable to a switch that leads nowhere.
//
// It keeps a node's accidents (mounts, deletions, sysctls, reboots) away from
// the host. It is not a security boundary: a node's root is the host's root.
//
// Every mount is made inside the node's own mount namespace and every link
// inside the switch's network namespace, so both vanish with their processes.
// Only cgroups need removing afterwards.
package sandbox
