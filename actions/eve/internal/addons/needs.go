package addons

// ImageFiles lists, as patterns, what the image must hold to install the wanted add-ons.
func (s *Steps) ImageFiles() []string {
	needed := []string{multusFile, debugRolesFile}
	if s.wantsKubeVirt() {
		needed = append(needed, kubeVirtOperatorFile, kubeVirtFeaturesFile, bootArchive)
	}
	if s.wantsLonghorn() {
		needed = append(needed, longhornFiles, longhornSettingsFile, storageClassesFile)
	}
	if s.d.Settings.AddOns.Descheduler {
		needed = append(needed, deschedulerRolesFile, deschedulerPolicyFile)
	}
	return needed
}
