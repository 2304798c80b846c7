# shellcheck shell=bash
# What each part may do in the cluster, and an agent that has no driver.

# rights_of WORKLOAD: what its service account may do, beyond what any account may.
rights_of() {
  local account
  account=$(kubectl get "$1" --output 'jsonpath={.spec.template.spec.serviceAccountName}') || return
  rights() { kubectl auth can-i --list --no-headers --as "system:serviceaccount:gpu-janitor:$1" | tr -s ' ' | sort; }
  comm -13 <(rights nobody) <(rights "${account:-default}") | paste -sd ';'
}
events='events [] [] [create]' conditions='nodes/status [] [] [patch]'
check "the controller may only create Events and patch nodes' status" equals "$events;$conditions" rights_of "${controller:?}"
check "the agent has no rights" equals '' rights_of "${agent:?}"

upgrade --set controller.events=false
check "controller.events=false takes the one right away" equals "$conditions" rights_of "$controller"
upgrade --set controller.nodeConditions=false
check "controller.nodeConditions=false takes the other" equals "$events" rights_of "$controller"
upgrade --set controller.events=false,controller.nodeConditions=false
check "with both off it has none" equals '' rights_of "$controller"
check "its pods roll out without them" settled
start_leaking_pod untold
make_orphan untold
ctl reclaim node7 --job research/untold --yes
check "it still reclaims" is_freed untold-trainer

# Without the runtime `nvidia`, nothing injects NVML.
upgrade --set controller.events=false,controller.nodeConditions=false,agent.runtimeClassName=
eventually "an agent with no NVML logs why" prints 'NVML|libnvidia-ml' kubectl logs "$agent"
has_failed_a_probe() {
  local pod
  pod=$(pods_of agent | jq --exit-status --raw-output '.items[] | select(.spec.runtimeClassName == null).metadata.name') &&
    prints 'probe failed' kubectl get events --field-selector "involvedObject.name=$pod" &&
    gives '.status.containerStatuses[0] | .state.running and .ready == false' kubectl get pod "$pod" --output json
}
eventually "it runs, and is not Ready" has_failed_a_probe
check "by now, the reclaim with Events off has left none" gives 'length == 0' events_of untold

# The release's chart has no service account, so a Deployment that still named one could make no pod.
upgrade
helm rollback gpu-janitor 1
check "after helm rollback to the release, the controller names no service account" \
  gives '.spec.template.spec.serviceAccountName == null' kubectl get "$controller" --output json

helm uninstall gpu-janitor
eventually "helm uninstall removes every pod" gives '.items == []' kubectl get pods --output json
check "the node's identity stays" equals "${credentials:?}" sha256sum /var/lib/gpu-janitor/agent/credentials.toml
