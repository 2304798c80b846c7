# shellcheck shell=bash
# Simulates faults of the runtime, by putting processes in the cgroups of containers that it does not run.
# Their verdict takes a minute, which passes beside the next checks. 07-ended-job.sh reads it.

start_pod half-done as=half-done '.spec.containers += [.spec.containers[0] + {name: "finished", command: ["true"]}]'
exited_container() {
  research get pod half-done --output json | jq --exit-status --raw-output '
    .status.containerStatuses[] | select(.name == "finished").state.terminated.containerID | values | ltrimstr("containerd://")'
}
wait_for exited_container
pod=kubepods/besteffort/pod$(uid_of half-done)
leave_in_cgroup "$pod/$(exited_container)" exited-container
leave_in_cgroup "$pod/$(openssl rand -hex 32)" unlisted-container
# Named as under systemd's cgroup driver, since the kubelet would empty such a cgroup among its own.
unknown_uid=$(</proc/sys/kernel/random/uuid)
leave_in_cgroup "kubepods.slice/kubepods-pod${unknown_uid//-/_}.slice/cri-containerd-$(openssl rand -hex 32).scope" unknown-pod

for name in exited-container unknown-pod; do
  eventually "at first, a process in the cgroup of an ${name/-/ } is no orphan" \
    gives '.job.kind == "pod" and .verdict != "orphan"' group_of "$(pid_of $name)"
done
