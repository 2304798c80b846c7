# shellcheck shell=bash
# GPU Janitor in the cluster, worked as docs/kubernetes.md says.
agent=daemonset/gpu-janitor-agent controller=deployment/gpu-janitor-controller

ctl() { kubectl exec $controller -- janitorctl "$@"; }
apply_policy() { kubectl exec --stdin $controller -- janitorctl policy apply --yes /dev/stdin; }

pods_of() { kubectl get pods --selector "app.kubernetes.io/component=$1" --output json; }

# rolled_out WORKLOAD COMPONENT: also waits for the old pods to go, which `kubectl exec` might otherwise choose.
rolled_out() {
  kubectl rollout status --timeout 120s "$1" && wait_for gives 'all(.items[]; .metadata.deletionTimestamp == null)' pods_of "$2"
}
is_connected() { prints 'connected to the controller' kubectl logs $agent && gives '.nodes[0].online' ctl nodes --json; }
settled() { rolled_out $controller controller && rolled_out $agent agent && wait_for is_connected; }

# upgrade [OPTION OF helm]...: to today's chart and image, with the suite's values and these.
upgrade() { helm upgrade gpu-janitor /cache/source/deploy/helm/gpu-janitor --values /suite/cluster/values.yaml "$@"; }

# group_of PID: what `ps` says of the group with this process, or null.
group_of() { ctl ps --json | jq "[.nodes[].groups[] | select(any(.processes[]; .pid == $1))][0]"; }
