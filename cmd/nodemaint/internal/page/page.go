// Package page shows a cluster's maintenance as one HTML page. It has no script, and
// loads nothing. The server filters and pages the nodes, so that the page of a large
// cluster is as small as that of any other.
package page

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"time"

	"github.com/nodefsm/nodefsm/cmd/internal/maintconfig"
	"github.com/nodefsm/nodefsm/cmd/nodemaint/internal/status"
	"github.com/nodefsm/nodefsm/states/maintenance"
)

//go:embed page.html
var source string

//go:embed page.css
var style string

// Cluster is what the leader knows.
type Cluster struct {
	// Config is nil while the file is invalid.
	Config *maintconfig.Config
	// Nodes is in order of name. Unseen counts those that have had no pass yet.
	Nodes  []status.Node
	Unseen int
	Leader string
	Now    time.Time
}

// Serve answers with the page, narrowed as the request's query says.
func Serve(w http.ResponseWriter, r *http.Request, c Cluster) {
	render(w, http.StatusOK, "cluster", newView(c, parseFilter(r.URL.Query())))
}

// Unavailable answers with a page that says why there is nothing to show, and tries again.
func Unavailable(w http.ResponseWriter, cause error) {
	render(w, http.StatusServiceUnavailable, "unavailable", cause.Error())
}

func render[T any](w http.ResponseWriter, code int, name string, data T) {
	var out bytes.Buffer
	layout, err := template.New("page").Funcs(template.FuncMap{
		"style": func() template.CSS { return template.CSS(style) }, "states": maintenance.States,
		"number": number, "count": count, "brief": brief,
	}).Parse(source)
	if err == nil {
		err = layout.ExecuteTemplate(&out, name, data)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	hash := sha256.Sum256([]byte(style))
	w.Header().Set("Content-Security-Policy", fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; img-src data:; form-action 'self'; base-uri 'none'",
		base64.StdEncoding.EncodeToString(hash[:])))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_, _ = out.WriteTo(w) // fails only if the client has gone
}

func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// brief keeps one long error from filling the screen.
func brief(text string) string {
	if short := fmt.Sprintf("%.400s", text); short != text {
		return short + "…"
	}
	return text
}
