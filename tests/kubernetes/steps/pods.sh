# shellcheck shell=bash
# The users' pods, in the namespace `research`. They run sim-job, whose steps tests/sim describes.

research() { kubectl --namespace research "$@"; }

# start_pod NAME STEPS [FILTER]: sim-job is pid 1 of the container `main`. The jq filter changes the manifest.
start_pod() {
  jq --null-input --arg name "$1" --arg steps "$2" '{
    apiVersion: "v1", kind: "Pod", metadata: {$name},
    spec: {
      runtimeClassName: "nvidia", restartPolicy: "Never", terminationGracePeriodSeconds: 1,
      securityContext: {runAsUser: 1000, runAsGroup: 1000},
      containers: [{
        name: "main", image: "localhost/job:test", command: ["sim-job", $steps],
        env: [{name: "NVIDIA_VISIBLE_DEVICES", value: "all"}]
      }]
    }
  } | '"${3:-.}" | research create --filename -
}

# start_leaking_pod NAME [FILTER]: its trainer allocates 4 GiB on GPU 0 and forks a worker, while its pid 1 holds nothing.
start_leaking_pod() { start_pod "$1" "fork[ setpgid alloc=0:4096 fork[ as=$1-worker ] as=$1-trainer ]" "${2:-.}"; }

# crash_trainer NAME: kills that trainer once the agent has seen it, so that its worker pins the memory.
crash_trainer() {
  local trainer worker
  trainer=$(pid_of "$1-trainer") && worker=$(pid_of "$1-worker") &&
    wait_for gives "any(.processes[]?; .pid == $trainer)" group_of "$worker" &&
    kill -KILL "$trainer"
}
is_orphan() { gives '.verdict == "orphan" and .reason == "dead-allocator" and .busy == false' group_of "$(pid_of "$1-worker")"; }
make_orphan() { crash_trainer "$1" && wait_for is_orphan "$1"; }

# locks_of NAME: the simulated driver keeps an allocation as locks on its device files, so this asks no part of the product.
locks_of() {
  local allocation
  allocation=$(jq --slurp --exit-status "map(select(.pid == $(pid_of "$1")))[0].id" /run/sim/allocations/*.json) || return
  awk -v byte="$allocation" '$NF == byte { count++ } END { print count + 0 }' /proc/locks
}
is_freed() { equals 0 locks_of "$1"; }
is_held() { gives '. > 0' locks_of "$1"; }

uid_of() { research get pod "$1" --output 'jsonpath={.metadata.uid}'; }
pod_runs() { gives '.status.containerStatuses[0] | .state.running and .restartCount == 0' research get pod "$1" --output json; }

# events_of POD: the Events that GPU Janitor has written on it, found by uid as `kubectl describe` finds them.
events_of() {
  research get events --field-selector "involvedObject.kind=Pod,involvedObject.name=$1,involvedObject.uid=$(uid_of "$1")" --output json |
    jq '[.items[] | select(.source.component == "gpu-janitor")]'
}
has_event() { gives "any(.reason == \"$2\")" events_of "$1"; }
