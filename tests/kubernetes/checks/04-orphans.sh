# shellcheck shell=bash
# A person reclaims one pod's orphan and unpins another's, beside a healthy pod on the same GPU.

start_leaking_pod train '.metadata.labels["example.com/owner"] = "alice"'
start_leaking_pod loader
check "a trainer that crashes in a pod leaves an orphan" make_orphan train
make_orphan loader
worker=$(pid_of train-worker)
check "the orphan has its pod's name and owner" gives '.job_names[0] == "research/train/main" and .owner == "alice"' group_of "$worker"
names=(pod:research/train/main research/train/main research/train train "$(uid_of train)")
for name in "${names[@]}"; do
  check "reclaim --job $name plans for it alone" \
    gives "[.plan.nodes[].targets[].processes[].pid] == [$worker]" ctl reclaim node7 --job "$name" --dry-run --json
done

check "reclaim frees its memory" gives '[.orders[].outcome.status] == ["freed"]' ctl reclaim node7 --job research/train --yes --json
check "the simulated driver agrees" is_freed train-trainer
check "the worker is gone" is_gone "$worker"
check "its pod runs on" pod_runs train
eventually "the pod has an Event for the kill" has_event train GPUMemoryReclaimed

check "the other pod's orphan still holds its memory" is_held loader-trainer
check "unpin frees that" gives '[.orders[].outcome.status] == ["freed"]' ctl unpin node7 --job loader --yes --json
check "the simulated driver agrees" is_freed loader-trainer
check "the worker runs on" is_running "$(pid_of loader-worker)"
eventually "the pod has an Event for the unpin" has_event loader GPUMemoryReclaimed

check "the healthy pod runs on" pod_runs healthy
check "it keeps its memory" is_held healthy
check "it has no Event" gives 'length == 0' events_of healthy

# The names outlast the pod.
research delete pod train loader
for name in "${names[@]}"; do
  eventually "history --job $name finds the reclaim once the pod is gone" \
    gives '[.holdings[] | [.job_names[0], .owner, .ending]] == [["research/train/main", "alice", "reclaimed"]]' ctl history --job "$name" --json
  check "audit --job $name does too" \
    gives '[.entries[] | select(.action == "reclaim").groups[].owner] == ["alice"]' ctl audit --job "$name" --json
  eventually "usage --job $name does too" gives '[.usage[].name] == ["alice"]' ctl usage --job "$name" --json
done
