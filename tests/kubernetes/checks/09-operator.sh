# shellcheck shell=bash
# Plays the GPU Operator: takes the agent off the node, and brings up a driver whose files are under /run/nvidia/driver.

allow_clients() { kubectl label --overwrite node node7 "nvidia.com/gpu.deploy.client=$1"; }
agent_has_left() { gives '.items == []' pods_of agent; }

allow_clients false
eventually "the agent's pod leaves a node with nvidia.com/gpu.deploy.client=false" agent_has_left
allow_clients true
eventually "it comes back at true" is_connected
allow_clients paused-for-driver-upgrade
eventually "it leaves for a driver upgrade" agent_has_left

research delete pod healthy
driver=/run/nvidia/driver
mkdir -p $driver
mount -t tmpfs tmpfs $driver
mkdir -p $driver/{dev,usr/bin}
mv /dev/nvidia* $driver/dev
open_device="open=$driver/dev/nvidiactl"
for program in nvidia-persistenced stranger; do
  cp "${sim_programs:?}/sim-job" $driver/usr/bin/$program
  on_node $driver/usr/bin/$program "$open_device as=$program"
done
allow_clients true
eventually "it comes back after the upgrade" is_connected

eventually "the driver's nvidia-persistenced is a system program" gives '.verdict == "system"' group_of "$(pid_of nvidia-persistenced)"
eventually "another program in that folder is not" gives '. != null and .verdict != "system"' group_of "$(pid_of stranger)"
kill "$(pid_of stranger)"

start_pod neighbour 'alloc=0:2048:working as=neighbour'
start_leaking_pod late-train
start_leaking_pod late-loader
check "with device files only under $driver/dev, an orphan in a pod is found" make_orphan late-train
make_orphan late-loader
wait_for is_held neighbour
ctl reclaim node7 --job research/late-train --yes
check "it is reclaimed by name" is_freed late-train-trainer
ctl unpin node7 --job research/late-loader --yes
check "another is unpinned" is_freed late-loader-trainer
check "its worker runs on" is_running "$(pid_of late-loader-worker)"
check "the healthy pod beside them keeps its memory" is_held neighbour

doctor=$(kubectl exec "${agent:?}" -- janitor-agent doctor 2>&1 || true)
check "doctor in the agent's pod finds the driver" prints '^ok +driver .*simulated, 2 GPUs' echo "$doctor"
check "it uses the daemon's state folder" prints '^ok +controller .* node7' echo "$doctor"
# The node's pid namespace is not the machine's first.
check "it fails only for the pid namespace" equals namespace sed -n 's/^FAIL *\([a-z]*\).*/\1/p' <<<"$doctor"
