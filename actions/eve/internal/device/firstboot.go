package device

// AddOnsMissing is no marker of the script's. It stands in for [Initialized] after a
// first boot that went on without some add-ons, and lists those that have yet to work.
const AddOnsMissing Marker = VarLib + "/addons-missing"

// PastFirstBoot reports whether first boot has ended, with all add-ons or without some.
func (d *Device) PastFirstBoot() bool { return d.Has(Initialized) || d.Has(AddOnsMissing) }
