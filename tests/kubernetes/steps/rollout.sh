# shellcheck shell=bash
# Restarts the controllers, and times how long the agent is cut off. The times come from the agent's metrics,
# since the release's log leaves out a loss that has the same cause as the one before.

# Prints the time and 1 or 0, ten times a second, until it is stopped.
sample_link() {
  local address
  address=$(pods_of agent | jq --raw-output '.items[0].status.podIP')
  while sleep 0.1; do
    curl --silent "http://$address:7449/metrics" | sed -n "s/^janitor_agent_connected /$EPOCHREALTIME /p"
  done
}

longest_cut_off() {
  awk '$2 == 0 && !since { since = $1 }
    $2 == 1 && since { if ($1 - since > longest) longest = $1 - since; since = 0 }
    END { if (!NR || since) exit 1; printf "%.1f", longest }' /tmp/link
}

connections() { kubectl logs "${agent:?}" | grep --count 'connected to the controller'; }
has_reconnected() { gives ". > $1" connections && longest_cut_off && is_connected; }

# restart_controllers CHART: three rollouts, since chance decides which pod the agent dials.
restart_controllers() {
  local before round sampler seconds=()
  for round in 1 2 3; do
    before=$(connections)
    sample_link >/tmp/link 3>&- &
    sampler=$!
    kubectl rollout restart "${controller:?}"
    rolled_out "$controller" controller
    eventually "with $1, the agent connects again after rollout $round of both controllers" has_reconnected "$before"
    kill $sampler
    seconds+=("$(longest_cut_off)")
  done
  figure "with $1, the agent's longest cut-off in each rollout, in seconds: ${seconds[*]}"
}
