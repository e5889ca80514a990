# Reboots the nodes that ask for it, one at a time. Attach it with
#   kubectl label node NODE cloud.sap/maintenance-profile=reboot
# and turn on the maintenance section of noderunner's config on that node.
intervals:
  requeue: 1m
instances:
  check:
  # noderunner keeps this annotation while the sentinel file exists.
  - {type: hasAnnotation, name: needed, config: {key: nodefsm.github.io/reboot-required}}
  # noderunner removes this one when the node is back and Ready.
  - {type: hasAnnotation, name: approved, config: {key: nodefsm.github.io/reboot-approved, value: "true"}}
  - {type: condition, name: ready, config: {type: Ready, status: "True"}}
  # No skipAfter: a node that does not come back stops the round.
  - {type: maxMaintenance, name: turn, config: {max: 1}}
  # The only node of a cluster would evict the controller, which could never return.
  - {type: nodeCount, name: not_alone, config: {count: 2}}
  - type: timeWindow
    name: window
    config:
      start: ${REBOOT_FROM:02:00}
      end: ${REBOOT_UNTIL:05:00}
      weekdays: [mon, tue, wed, thu, fri, sat, sun]
  trigger:
  - {type: eviction, name: cordon, config: {action: cordon}}
  - {type: eviction, name: drain, config: {action: drain}}
  - {type: eviction, name: uncordon, config: {action: uncordon}}
  - {type: alterAnnotation, name: approve, config: {key: nodefsm.github.io/reboot-approved, value: "true"}}
  # An approval that is left from an abandoned round must not count before the drain.
  - {type: alterAnnotation, name: revoke, config: {key: nodefsm.github.io/reboot-approved, remove: true}}
profiles:
- name: reboot
  operational:
    transitions:
    - {check: needed, next: maintenance-required}
  maintenance-required:
    transitions:
    - {check: "!needed", next: operational}
    - {check: window && turn && ready && not_alone, trigger: revoke && cordon, next: in-maintenance}
  in-maintenance:
    enter: drain && approve
    transitions:
    - {check: "!approved && ready", trigger: uncordon, next: operational}
