// Package fsm declares a state machine as a table, and checks, steps and
// explains it.
package fsm
