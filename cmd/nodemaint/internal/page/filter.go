package page

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/fsm"
)

// filter is the query of the page's URL. An empty field lets every node through.
type filter struct {
	// Search is a part of a node's name, or of one of its labels as key=value.
	Search  string
	Profile string
	State   fsm.State
	// Why is one of a node's causes.
	Why string
	// Page counts from 1.
	Page int
	// Live makes the page load itself again and again.
	Live bool
}

func parseFilter(query url.Values) filter {
	page, _ := strconv.Atoi(query.Get("page")) // what is no number means the first
	return filter{
		Search: strings.TrimSpace(query.Get("q")), Profile: query.Get("profile"), State: fsm.State(query.Get("state")),
		Why: query.Get("why"), Page: max(page, 1), Live: query.Has("live"),
	}
}

// URL is relative, so that it works behind any proxy.
func (f filter) URL() string {
	query := url.Values{}
	for key, value := range map[string]string{"q": f.Search, "profile": f.Profile, "state": string(f.State), "why": f.Why} {
		if value != "" {
			query.Set(key, value)
		}
	}
	if f.Page > 1 {
		query.Set("page", strconv.Itoa(f.Page))
	}
	if f.Live {
		query.Set("live", "on")
	}
	return "?" + query.Encode()
}

// Narrowed reports whether any node could be left out.
func (f filter) Narrowed() bool { return f != filter{Page: f.Page, Live: f.Live} }

// Only returns the address of the list of some nodes.
func (f filter) Only(profile string, state fsm.State, why string) string {
	return filter{Profile: profile, State: state, Why: why, Live: f.Live}.URL() + "#nodes"
}

// Turn returns the address of another page of this list.
func (f filter) Turn(pages int) string {
	f.Page += pages
	return f.URL() + "#nodes"
}

// Toggled returns the address of this page with Live the other way.
func (f filter) Toggled() string {
	f.Live = !f.Live
	return f.URL()
}

// apply returns the node with only the profiles that match, or false.
func (f filter) apply(node status.Node) (status.Node, bool) {
	if !f.finds(node) {
		return node, false
	}
	whole := f.Why == "" || slices.Contains(nodeCauses(node), f.Why)
	node.Profiles = slices.DeleteFunc(slices.Clone(node.Profiles), func(p status.Profile) bool {
		return f.Profile != "" && p.Name != f.Profile || f.State != "" && p.Current != f.State || !whole && !slices.Contains(profileCauses(p), f.Why)
	})
	return node, len(node.Profiles) > 0 || whole && f.Profile == "" && f.State == ""
}

func (f filter) finds(node status.Node) bool {
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(f.Search)) }
	for key, value := range node.Labels {
		if f.Search != "" && has(key+"="+value) {
			return true
		}
	}
	return has(node.Name)
}
