# shellcheck shell=bash
# Pods have names and owners, and their ordinary processes are not taken for leftovers.

start_pod annotated 'alloc=1:1024 as=annotated' '.metadata.annotations["example.com/submitted-by"] = "chen" | .spec.hostPID = true'
start_pod plain 'alloc=1:1024 as=plain' '.spec.shareProcessNamespace = true'
healthy=$(pid_of healthy) uid=$(uid_of healthy)

eventually "a pod's group has its uid, namespace, pod and container" gives "
  .job == {kind: \"pod\", id: \"$uid\"} and .pod == {namespace: \"research\", name: \"healthy\", uid: \"$uid\"}
  and .job_names == [\"research/healthy/main\", \"research/healthy\", \"healthy\"]" group_of "$healthy"
check "the table of ps names it" prints ' pod:research/healthy/main( |$)' ctl ps
check "its owner is the label that owner_label names" gives '.owner == "bob"' group_of "$healthy"
eventually "or the annotation that owner_annotation names" gives '.owner == "chen"' group_of "$(pid_of annotated)"
eventually "or else the namespace" gives '.owner == "research"' group_of "$(pid_of plain)"

research exec healthy -- sim-job 'alloc=1:512 as=visitor' 3>&- &
is_attached() { gives '.verdict == "active" and .has_parent' group_of "$(pid_of "$1")"; }
eventually "a pod's main process is active, and has a parent" is_attached healthy
eventually "also with hostPID" is_attached annotated
eventually "also with shareProcessNamespace" is_attached plain
eventually "so is a live kubectl exec" is_attached visitor

kill_plan() { ctl reclaim node7 --pid "$(pid_of "$1")" --force --dry-run 2>&1; }
check "a plan to kill a container's pid 1 says that this ends the container" prints 'ends the container' kill_plan healthy
check "a plan to kill a kubectl exec does not" \
  gives 'test("\\bkill +bob") and (contains("ends the container") | not)' jq --raw-input --slurp . <(kill_plan visitor)
kill "$(pid_of visitor)"
research delete pod annotated plain --wait=false
