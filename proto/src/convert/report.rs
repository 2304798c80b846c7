use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::observe::container::Pod;
use janitor_domain::observe::job::{Job, JobKind};
use janitor_domain::observe::{Recovery, State};
use janitor_domain::report::pending::{Countdown, Pending};
use janitor_domain::report::{
    Allocation, Gpu, Group, Keep, Member, Node, Reason, Report, ResetFacts, Setup, Share, Verdict,
};
use janitor_domain::report::{ParkFacts, Parked};

message!(Node => Node { name, online, last_seen, agent_version, labels, paused, capabilities, is_relayed, report });
message!(Report => Report {
    boot_id, at, uptime_ms, observed_ms, driver, observe_only, maintenance, partial, problems, gpus, groups,
    reset_facts, park_facts, cannot_write,
});
message!(Gpu => Gpu {
    index, uuid, name, bus_id, minor, total_bytes, reserved_bytes, used_bytes, unexplained_bytes, free_bytes,
    mig, unified_memory, recovery, problem, unclaimed, active_users,
});
message!(Group => Group {
    id, verdict, reason, evidence, busy, quiet_ms, verdict_ms, started_at, owner, job, command, memory,
    allocations, processes, mps_client, keep, parked, owner_unsure, job_names, claimed_jobs, unfit_claim, has_parent,
    idle_ms, stalled_ms, only_by_pid, surely_heirs, pending, unix_groups, unix_groups_known, exemption,
    pod, container_init,
});
message!(Pod => Pod { namespace, name, uid });
message!(Share => Share { gpu, uuid, bytes });
message!(Allocation => Allocation { pid, alive, uuid, bytes, mig_instance });
message!(Member => Member { pid, start_ticks, parent, uid, user, command, state, descriptors, mappings });
message!(Job => Job { kind, id });
message!(ResetFacts => ResetFacts { allowed, privileged, unread_pids, services, hook_stops, modules, modeset, blind, gpus });
message!(Setup => Setup { uuid, persistence, compute_mode, power_limit_mw, display, generation, links });
message!(Parked => Parked { by, at, memory, awake });
message!(ParkFacts => ParkFacts {
    pid, start_ticks, unread, managed_memory, ipc, nccl, host_room_bytes, cgroup_room_bytes, waking_is_seen,
    can_hold, libraries, supervisor, waits_for_a_cell, gpus_in_view, host_total_bytes,
});
message!(Pending => Pending { action, rule, deadline });
message!(Countdown => Countdown { group, verdict, action, rule, due_observed_ms });
message!(Keep => Keep { by, until, reason });

enumeration!(Verdict => Verdict { System, Unknown, Orphan, Suspect, Stopped, Detached, Idle, Active, Parked });
enumeration!(Reason => Reason { DeadAllocator, LostLauncher, EndedJob });
enumeration!(State => State { Alive, Stopped, Blocked, Dead });
enumeration!(JobKind => JobKind { Slurm, Pod, Docker, Podman, Unit });
enumeration!(Recovery => Recovery { Reset, Reboot, DrainP2p, DrainAndReset, Other });
