# shellcheck shell=bash
# Memory that no process holds shows as a condition of the node.

condition() { kubectl get node node7 --output json | jq --raw-output ".status.conditions[] | select(.type == \"$1\").status"; }
check "the node's GPUMemoryHeld is not True while all memory is explained" prints '^(False)?$' condition GPUMemoryHeld

# The simulated driver then also keeps what earlier pods had on that GPU.
change_gpus '.gpus[1].leaks = true'
start_pod leaky 'alloc=1:8192 as=leaky'
wait_for gives '. != null' group_of "$(pid_of leaky)"
research delete pod leaky
eventually "it turns True when the simulated driver keeps a dead pod's memory" equals True condition GPUMemoryHeld
check "the kubelet's own conditions stay" equals True condition Ready
change_gpus '.gpus[1].leaks = false'
eventually "it turns False when the memory is back" equals False condition GPUMemoryHeld
