package actions

import "fmt"

// Finding is the result of a read-only check of a node.
type Finding struct {
	Check   Check   `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Remedy says what to do about a warning or failure.
	Remedy string `json:"remedy,omitempty"`
}

// Verdict sums a finding up.
type Verdict string

// The verdicts.
const (
	Passed  Verdict = "ok"
	Skipped Verdict = "skipped"
	Warned  Verdict = "warning"
	Failed  Verdict = "failed"
)

// Check names what is examined.
type Check string

// Pass finds nothing wrong.
func (c Check) Pass(detail string) Finding { return Finding{c, Passed, detail, ""} }

// Skip finds nothing to examine.
func (c Check) Skip(why string) Finding { return Finding{c, Skipped, why, ""} }

// Warn finds something that the node can work with, for now.
func (c Check) Warn(detail, remedy string) Finding { return Finding{c, Warned, detail, remedy} }

// Fail finds something that keeps the node from working.
func (c Check) Fail(detail, remedy string) Finding { return Finding{c, Failed, detail, remedy} }

// ExamineSpace checks that the file system which holds dir has room.
func ExamineSpace(fsys FS, dir string) Finding {
	const check, remedy = Check("disk"), `find what fills it with "du -xsh", and delete old logs, images or volumes`
	space, err := fsys.Space(dir)
	detail := fmt.Sprintf("%s has %d of %d MiB free", dir, space.Free>>20, space.Total>>20)
	switch {
	case err != nil:
		return check.Fail(err.Error(), "look for file system errors in dmesg")
	case space.Free < 64<<20:
		return check.Fail(detail, remedy)
	case space.Free < space.Total/10:
		return check.Warn(detail+"; by default the kubelet evicts pods below a tenth", remedy)
	}
	return check.Pass(detail)
}

// Problem is something wrong with one of a node's inputs.
type Problem struct {
	Path    string `json:"path"`
	Message string `json:"message"`
	Remedy  Remedy `json:"remedy,omitempty"`
}
