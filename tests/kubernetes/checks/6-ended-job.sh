# shellcheck shell=bash
# The two processes that 2-names.sh left in the cgroups of containers that are over.

for name in exited unknown; do
  patience=150 eventually "a process in an $name container becomes an orphan, for ended-job" \
    gives '.verdict == "orphan" and .reason == "ended-job"' group_of "$(pid_of $name)"
done
check "the healthy pod, which is older, is still active" gives '.verdict == "active"' group_of "$(pid_of healthy)"
ctl reclaim node7 --job "$(uid_of half-done)" --yes
for name in exited unknown; do check "reclaim frees the memory in the $name container" is_freed $name; done
check "their pod's living container runs on" is_running "$(pid_of half-done)"
research delete pod half-done --wait=false
