# shellcheck shell=bash
# Rules and exemptions select pods by name, and each pod is told by Events what policy does to it.

for name in exempt exempt-by-uid ruled; do start_leaking_pod $name; done
start_pod notebook 'parkable=1:256 as=notebook'
for name in exempt exempt-by-uid ruled; do make_orphan $name; done
apply_policy <<EOF
mode = "enforce"

[[rule]]
name = "tell"
job = "research/ruled"
verdict = "orphan"
after = "0s"
action = "notify"

[[rule]]
name = "heirs-in-research"
job = "research/*"
verdict = "orphan"
reason = "dead-allocator"
after = "0s"
warn = "5s"
action = "reclaim"

[[exempt]]
name = "by name"
job = "research/exempt"

[[exempt]]
name = "by uid"
job = "$(uid_of exempt-by-uid)"
EOF
eventually "a rule for research/* reclaims an orphan there" is_freed ruled-trainer
eventually "the pod has an Event for the notify rule" has_event ruled GPUMemoryNotice
eventually "one for the warning" has_event ruled GPUReclaimPending
eventually "and one for the kill" has_event ruled GPUMemoryReclaimed
check "kubectl describe shows them" prints 'GPUMemoryReclaimed .* gpu-janitor ' research describe pod ruled
# These two are the older orphans, so their warnings would have come first.
for name in exempt exempt-by-uid; do
  check "the pod $name keeps its orphan" is_held $name-trainer
  check "it has no Event" gives 'length == 0' events_of $name
done
apply_policy <<<'mode = "observe"'

notebook=$(pid_of notebook)
wait_for gives '.busy == false' group_of "$notebook"
# Without --force a pod is spared, since it may have a liveness probe.
check "a pod's process can be parked" ctl park node7 --pid "$notebook" --force --yes
eventually "the pod has an Event for the parking" has_event notebook GPUMemoryParked
check "it can be unparked" ctl unpark node7 --pid "$notebook"
research delete pod exempt exempt-by-uid ruled notebook
