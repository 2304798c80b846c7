# shellcheck shell=bash
# The controllers as an admin meets them: rollouts, the web page, and a database that is down.

users=$(ctl user list --json | jq --compact-output '[.users[].name]')
restart_controllers "today's chart"
check "new controller pods add no admin" gives "[.users[].name] == $users" ctl user list --json
every_pod_is_admin() {
  local pod
  for pod in $(pods_of controller | jq --raw-output '.items[].metadata.name'); do kubectl exec "$pod" -- janitorctl user list || return; done
}
check "janitorctl is still an admin in each of them" every_pod_is_admin

kubectl port-forward "${controller:?}" 7448 3>&- &
forwarder=$!
wait_for curl --fail --silent http://127.0.0.1:7448/healthz
link=$(ctl web | grep --only-matching 'http[^ ]*')
check "janitorctl web prints a link to 127.0.0.1:7448" prints '^http://127\.0\.0\.1:7448/' echo "$link"
check "through the port-forward, that link logs in and shows the node" prints node7 curl --fail --silent --show-error --location --cookie '' "$link"
kill $forwarder

stop_database
check "with Postgres down, janitorctl says that the database failed" prints 'database failed' ctl nodes
start_database
eventually "the fleet is back when Postgres is" is_connected
