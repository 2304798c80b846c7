# shellcheck shell=bash
# The processes that 03-leftovers.sh put in the cgroups of containers.

for name in exited-container unknown-pod; do
  patience=150 eventually "after a minute, the process in an ${name/-/ } is an orphan, for ended-job" \
    gives '.verdict == "orphan" and .reason == "ended-job"' group_of "$(pid_of $name)"
done
check "one in an unlisted container of a living pod is not" gives '.verdict == "detached"' group_of "$(pid_of unlisted-container)"
check "the healthy pod is still active" gives '.verdict == "active"' group_of "$(pid_of healthy)"

ctl reclaim node7 --yes
for name in exited-container unknown-pod; do check "reclaim frees the memory in the ${name/-/ }" is_freed $name; done
check "it spares the unlisted container" is_held unlisted-container
check "and the living container beside the exited one" is_running "$(pid_of half-done)"
kill "$(pid_of unlisted-container)"
research delete pod half-done --wait=false
