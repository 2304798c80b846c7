# shellcheck shell=bash
# What runs on the node outside any pod: daemons, Postgres and the simulated GPU.
node_address=10.244.0.1
sim_programs=/cache/sim/release

daemon() { setsid --fork "$@" &>>"/cache/logs/${1##*/}.log" 3>&-; }

as_postgres() { (cd / && runuser -u postgres -- /usr/lib/postgresql/*/bin/"$1" --pgdata /run/postgresql/data "${@:2}" 3>&-); }
start_database() { as_postgres pg_ctl start --log /run/postgresql/log --options "-h $node_address"; }
stop_database() { as_postgres pg_ctl stop --mode fast; }
create_database() {
  install --directory --owner postgres /run/postgresql
  as_postgres initdb --no-sync
  echo 'host all postgres samenet trust' >>/run/postgresql/data/pg_hba.conf
  start_database
}

# The simulated GPU's device files are plain files. They start out where a driver on the host has them.
create_gpus() {
  JANITOR_SIM=/run/sim $sim_programs/sim-gpu
  mv /run/sim/dev/* /dev
  rmdir /run/sim/dev
  ln -s /dev /run/sim/dev
}

# change_gpus FILTER: edits the simulated machine, whose fields are those of `Machine` in tests/sim.
change_gpus() { jq "$1" /run/sim/machine.json >/run/sim/draft && mv /run/sim/draft /run/sim/machine.json; }

# on_node PROGRAM STEPS: starts a copy of sim-job outside any pod.
on_node() { JANITOR_SIM=/run/sim daemon "$@"; }

# pid_of NAME: the node's pid of the process that has run sim-job's step `as=NAME`.
pid_of() { wait_for test -s "/run/sim/pids/$1" && cat "/run/sim/pids/$1"; }

is_running() { prints '^State:\s+[RS]' cat "/proc/$1/status"; }
is_gone() { [ ! -e "/proc/$1" ] || prints '^State:\s+Z' cat "/proc/$1/status"; }

# leave_in_cgroup PATH NAME: starts a process outside any container, but in this cgroup. It holds 1 GiB on GPU 1.
leave_in_cgroup() (
  for cgroup in $(findmnt --noheadings --raw --types cgroup,cgroup2 --output TARGET | grep ^/sys/fs/cgroup); do
    for folder in ${1//\// }; do
      mkdir -p "$cgroup/$folder"
      [ ! -f "$cgroup/cpuset.mem_hardwall" ] || for file in cpuset.{cpus,mems}; do cat "$cgroup/$file" >"$cgroup/$folder/$file"; done
      cgroup+=/$folder
    done
    echo $BASHPID >"$cgroup/cgroup.procs"
  done
  on_node $sim_programs/sim-job "alloc=1:1024 as=$2"
)
