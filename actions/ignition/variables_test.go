package ignition_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nodefsm/nodefsm/actions/ignition"
)

func variablesIn(messages ...string) []string {
	return regexp.MustCompile(`\$\{\w+\}`).FindAllString(strings.Join(messages, " "), -1)
}

func TestVariables_OnlyThoseThatReachTheOutputAreNamed(t *testing.T) {
	n := ignition.Node{Spec: parse(t, `
kind: RKE2ControlPlane
metadata:
  name: ${CLUSTER_NAME}-servers
spec:
  replicas: ${COUNT}
  version: ${KUBERNETES_VERSION}+rke2r1
  registrationMethod: address
  registrationAddress: ${ONLY_FOR_JOINERS}
  preRKE2Commands: ["VIP=${VIP} announce", 'for n in 1 2; do echo "${n}" "${HOME}"; done']
  files: [{path: /a, content: "${in_a_file}", owner: "${OWNER}", permissions: "${MODE}"}]
  agentConfig:
    cisProfile: ${CIS:=cis}
    nodeLabels: ["zone=${ZONE}"]
    additionalUserData: {config: "passwd: {users: [{name: a, ssh_authorized_keys: ['${SSH_KEY}']}]}"}
  serverConfig:
    auditPolicySecret: {name: "${CLUSTER_NAME}-audit"}
---
kind: Secret
metadata: {name: "${CLUSTER_NAME}-audit"}
data: {audit-policy.yaml: "${POLICY_B64}", other: "${UNUSED}"}`)}
	reaching := []string{"${VIP}", "${in_a_file}", "${OWNER}", "${MODE}", "${CIS}", "${ZONE}", "${SSH_KEY}", "${POLICY_B64}"}
	_, _, err := ignition.Generate(n)
	require.ErrorContains(t, err, "${ZONE} in node-label")
	assert.ElementsMatch(t, append(reaching, "${KUBERNETES_VERSION}"), variablesIn(err.Error()))

	n.Version = "v1.34.1+rke2r1"
	_, _, err = ignition.Generate(n)
	require.Error(t, err)
	assert.ElementsMatch(t, reaching, variablesIn(err.Error()))
}

func TestVariables_InACommandOfATemplate(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Spec = parse(t, "metadata: {name: '${NAME}'}\n"+head+"preRKE2Commands: [sync]")
	generate(t, n)
	n.Spec.PreRKE2Commands[0] = "ping ${VIP}"
	_, _, err := ignition.Generate(n)
	assert.ErrorContains(t, err, "${VIP} in preRKE2Commands[0]")
}

func TestVariables_InAFilledManifestMayBeTheShells(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Config = []byte("server: a\ntoken: ${TOKEN}")
	n.Spec.PreRKE2Commands = []string{"IP=$(hostname -i)", "read -r A B </x", `echo ${IP} ${B} ${PATH} ${lower} ${OPTIONAL:-} ${1} ${DOUBTFUL}`}
	n.Spec.Files = []ignition.File{{Path: "/a", Content: "${IN_A_FILE}"}}
	_, warnings := generate(t, n)
	assert.ElementsMatch(t, []string{"${TOKEN}", "${DOUBTFUL}", "${IN_A_FILE}"}, variablesIn(warnings...))
}

func TestVariables_AScriptSetsThemOnlyForItself(t *testing.T) {
	n := newNode(ignition.Worker)
	n.Spec = parse(t, "metadata: {name: '${NAME}'}\n"+head+`preRKE2Commands: [. /etc/site, '/wait "${TOKEN}" "${SITE}"']`)
	n.Spec.Files = []ignition.File{
		{Path: "/wait", Content: "#!/bin/bash\nTOKEN=$1 LOCAL=2\necho ${TOKEN} ${LOCAL} ${SITE}"}, {Path: "/etc/site", Content: "SITE=a"},
	}
	_, _, err := ignition.Generate(n)
	require.ErrorContains(t, err, "${TOKEN} in preRKE2Commands[1]")
	assert.Equal(t, []string{"${TOKEN}"}, variablesIn(err.Error()))
}

func TestVariables_ThatBreakYAMLAreNamed(t *testing.T) {
	for _, value := range []string{"{nodeLabels: [a=b, zone=${ZONE}]}", "{dataDir: ${ZONE}}"} {
		_, _, err := ignition.ParseSpec([]byte("metadata:\n  name: ${A}-${B}\nkind: RKE2Config\nspec:\n  agentConfig: " + value))
		assert.ErrorContains(t, err, "line 5: ${ZONE} is not filled in")
	}
}
