# One profile at work, and one that a placeholder holds.
intervals: {requeue: 1h}
dashboard: {labelFilter: [topology.kubernetes.io/zone]}
instances:
  check:
  - {type: hasLabel, name: outdated, config: {key: example.com/outdated}}
  - {type: hasAnnotation, name: flashed, config: {key: example.com/firmware, value: current}}
  - {type: condition, name: ready, config: {type: Ready, status: "True"}}
  - {type: maxMaintenance, name: zone_free, config: {max: 1, groupBy: topology.kubernetes.io/zone}}
  trigger:
  - {type: eviction, name: cordon, config: {action: cordon}}
  - {type: eviction, name: drain, config: {action: drain}}
  - {type: eviction, name: uncordon, config: {action: uncordon}}
  notify:
  - {type: slack, name: chat, config: {hook: Your hook, channel: c, message: m}, schedule: {type: periodic}}
profiles:
- name: kernel
  operational:
    transitions: [{check: outdated, next: maintenance-required}]
  maintenance-required:
    transitions:
    - {check: "!outdated", next: operational}
    - {check: ready && zone_free, trigger: cordon, next: in-maintenance}
  in-maintenance:
    enter: drain
    transitions: [{check: "!outdated && ready", trigger: uncordon, next: operational}]
- name: firmware
  operational:
    transitions: [{check: "!flashed && zone_free", next: in-maintenance}]
  in-maintenance:
    notify: chat
    transitions: [{check: flashed, next: operational}]
