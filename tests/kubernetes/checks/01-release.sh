# shellcheck shell=bash
# Installs release 0.1.0 as its docs say, gives it a past, and upgrades it to today's chart and image.

kubectl create namespace research
kubectl create namespace gpu-janitor
kubectl label namespace gpu-janitor pod-security.kubernetes.io/enforce=privileged
kubectl create secret generic gpu-janitor-database --from-literal "url=postgres://postgres@${node_address:?}/postgres"
helm install gpu-janitor /cache/released/deploy/helm/gpu-janitor --set image.repository=localhost/gpu-janitor,agent.metrics=0.0.0.0:7449
# In place of the cluster's DNS, which needs an image.
service=$(kubectl get service gpu-janitor-controller --output 'jsonpath={.spec.clusterIP}')
daemon dnsmasq --no-daemon --no-resolv --address '/#/' --host-record "gpu-janitor-controller.gpu-janitor.svc.cluster.local,$service"
rolled_out "${controller:?}" controller
ctl token create | kubectl create secret generic gpu-janitor-join --from-file token=/dev/stdin
# A new pod has the Secret at once.
kubectl delete pod --selector app.kubernetes.io/component=agent
check "the released chart installs, and its agent joins" settled

start_pod healthy 'alloc=0:2048:working as=healthy' '.metadata.labels["example.com/owner"] = "bob"'
start_leaking_pod early
start_leaking_pod lingering
make_orphan early
ctl reclaim node7 --job "$(uid_of early)" --yes --reason before-the-upgrade
check "the release reclaims an orphan in a pod, by the pod's uid" is_freed early-trainer
make_orphan lingering
ctl node label node7 ring=canary
restart_controllers "the released chart"

early=(--job "$(uid_of early)" --json)
reclaimed_early='.holdings | length == 1 and .[0].ending == "reclaimed" and .[0].order_reason == "before-the-upgrade"'
wait_for gives "$reclaimed_early" ctl history "${early[@]}"
healthy_holding=$(ctl history --pid "$(pid_of healthy)" --json | jq --exit-status '.holdings[0].id')
credentials=$(sha256sum /var/lib/gpu-janitor/agent/credentials.toml)
# With no token, the new agent can only be the node that it was.
kubectl delete secret gpu-janitor-join

upgrade
check "helm upgrades it to today's chart and image" settled
check "the node runs today's agent" gives '.nodes[0].agent_version | contains("released") | not' ctl nodes --json
check "the node keeps its key and certificate" equals "$credentials" sha256sum /var/lib/gpu-janitor/agent/credentials.toml
check "it is the same node, with its label" gives '[.nodes[] | [.name, .labels.ring]] == [["node7", "canary"]]' ctl nodes --json
check "it has joined only once" gives '.entries | length == 1' ctl audit --action join --json
check "history keeps the release's reclaim" gives "$reclaimed_early" ctl history "${early[@]}"
check "so does the audit log" gives 'any(.entries[]; .reason == "before-the-upgrade")' ctl audit "${early[@]}"
eventually "a job that ran through the upgrade is still one holding, now with its pod's name" \
  gives "[.holdings[] | [.id, .ended_at]] == [[$healthy_holding, null]]" ctl history --job research/healthy --json
eventually "an orphan from before the upgrade is still one" is_orphan lingering
for part in agent controller; do
  check "$part.podAnnotations reach its pods" gives "[.items[].metadata.annotations[\"example.com/part\"]] | unique == [\"$part\"]" pods_of $part
done
research delete pod early lingering --wait=false
