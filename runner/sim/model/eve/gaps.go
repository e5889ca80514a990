package eve

import "errors"

// Input is something that pillar publishes for the runner.
type Input int

// The inputs.
const (
	// ClusterTopics are the cluster's configuration and its status.
	ClusterTopics Input = iota
	KubeConfig
	Override
	NodeInfo

	inputs = iota
)

func (i Input) String() string {
	return [inputs]string{"the cluster topics", "KubeConfig", "the override", "the node's info"}[i]
}

// gap is the absence of an input's files, which the controller has not asked for.
type gap struct {
	causes int
	// open says that the files are gone. text is what a setting's file is to hold again.
	open bool
	text string
}

// Withhold makes an input's files vanish, also across reboots, until the result
// is called. What the controller wants stays as it is.
func (d *Device) Withhold(input Input) (end func()) {
	change := func(by int) {
		if d.gaps[input].causes += by; d.On() && d.gapDue(input) {
			_ = d.toggleGap(input) // what fails is still to do
		}
		d.Follow()
	}
	change(1)
	return func() { change(-1) }
}

// Withholds reports whether an input's files are gone.
func (d *Device) Withholds(input Input) bool { return d.gaps[input].open }

func (d *Device) gapDue(input Input) bool {
	g := d.gaps[input]
	return g.open != (g.causes > 0) && (input != Override || d.boot.unsealed)
}

func (d *Device) nextGap() func() error {
	for input := range Input(inputs) {
		if d.gapDue(input) {
			return func() error { return d.toggleGap(input) }
		}
	}
	return nil
}

func (d *Device) toggleGap(input Input) (err error) {
	g := &d.gaps[input]
	switch name := settingFile(input); {
	case input == ClusterTopics && g.open:
		d.boot.configured, d.boot.status = false, ""
	case input == ClusterTopics:
		if err = d.unpublish(d.ConfigFile()); !d.Exists(d.ConfigFile()) {
			err = d.unpublish(StatusFile)
		}
	case input == NodeInfo && g.open:
		d.boot.named = false
	case input == NodeInfo:
		err = d.unpublish(d.zedagentTopic("EdgeNodeInfo"))
	case g.open:
		err = d.putSetting(name, g.text)
	default:
		var text string
		if text, err = d.Read(name); d.Exists(name) && err == nil {
			g.text, err = text, d.unpublish(name)
		} else if !d.Exists(name) {
			g.text, err = "", nil
		}
	}
	if err == nil {
		if g.open = !g.open; g.open && input == ClusterTopics {
			d.noteTopicsGone(true)
		}
	}
	return err
}

// TopicsGone reports whether a gap has taken the cluster topics, and pillar has yet to publish them again.
func (d *Device) TopicsGone() bool { return d.topicsGone }

func (d *Device) noteTopicsGone(gone bool) {
	if d.topicsGone != gone {
		d.topicsGone = gone
		d.controller.OnGap(d)
	}
}

func settingFile(input Input) string {
	if input == Override {
		return OverrideFile
	}
	return KubeConfigFile
}

// set gives a setting's file a text, at once or when its gap ends.
func (d *Device) set(input Input, text string) error {
	if g := &d.gaps[input]; g.open {
		g.text = text
		return nil
	}
	if !d.On() {
		return errors.New("the device is off")
	}
	return d.putSetting(settingFile(input), text)
}

// ClearOverride is SetOverride("") that pillar carries out as soon as it can.
func (d *Device) ClearOverride() {
	if d.Override = ""; !d.Unsealed() || d.set(Override, "") != nil {
		d.gaps[Override].open, d.gaps[Override].text = true, ""
		d.Follow()
	}
}

func (d *Device) putSetting(name, text string) error {
	if text == "" {
		return d.unpublish(name)
	}
	return d.Publish(name, text)
}
