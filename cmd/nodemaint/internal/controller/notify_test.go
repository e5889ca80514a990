package controller

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/cluster"
)

func (b *bench) lastSent(node, notifier string) time.Time {
	return cluster.NewNode(b.nodes[node]).Record.Notifications[notifier]
}

func TestNotify_WhatCannotBeRenderedIsNotRecorded(t *testing.T) {
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer hook.Close()
	b := newBench(t, "- {name: os, maintenance-required: {notify: garbled}}", hook.URL)
	b.add("n1", "os", nil)
	b.inherit("n1", required, operational)
	b.pass("n1", "n1", "n1")
	assert.Zero(t, b.lastSent("n1", "garbled"))
	assert.Equal(t, 1, strings.Count(b.takeEvents(), "Warning MessageNotSent"))

	b.edit("n1", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "k"}} })
	b.pass("n1")
	b.outbox.Close()
	b.pass("n1")
	assert.NotZero(t, b.lastSent("n1", "garbled"))
}

func TestNotify_IsRecordedOnlyOnceItHasArrived(t *testing.T) {
	var requests atomic.Int32
	answer := make(chan string, 1)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, <-answer)
	}))
	defer hook.Close()
	defer close(answer)
	const profile = "- {name: os, maintenance-required: {notify: once}}"
	first := newBench(t, profile, hook.URL)
	first.add("n1", "os", nil)
	first.inherit("n1", required, operational)
	first.pass("n1", "n1")
	answer <- "no_service"
	first.outbox.Close()
	first.pass("n1")
	require.Zero(t, first.lastSent("n1", "once"))

	next := newBench(t, profile, hook.URL)
	next.store(first.nodes["n1"])
	next.view.Put(next.nodes["n1"])
	next.pass("n1", "n1")
	answer <- "ok"
	next.outbox.Close()
	next.recordDeliveries(t.Context())
	assert.NotZero(t, next.lastSent("n1", "once"))
	assert.EqualValues(t, 2, requests.Load(), "one by each leader")
}

func TestNotify_MessageOnEnteringOperationalOutlivesItsLeader(t *testing.T) {
	var requests atomic.Int32
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, map[bool]string{true: "no_service", false: "ok"}[requests.Add(1) == 1])
	}))
	defer hook.Close()
	const profile = "- {name: os, operational: {notify: chat}, maintenance-required: {transitions: [{check: '!due', next: operational}]}}"
	b := newBench(t, profile, hook.URL)
	b.add("n1", "os", nil)
	b.inherit("n1", required, required)
	for range 3 {
		b.add("new", "os", nil) // which has entered nothing
		b.pass("n1", "n1", "n1", "new", "new")
		b.outbox.Close()
		b.recordDeliveries(t.Context())
		node := b.nodes["n1"]
		b = newBench(t, profile, hook.URL)
		b.store(node)
		b.view.Put(b.nodes["n1"])
	}
	assert.NotZero(t, b.lastSent("n1", "chat"))
	assert.EqualValues(t, 2, requests.Load(), "one that failed, and one that arrived")
}
