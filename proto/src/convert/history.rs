use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::record::history::{AuditEntry, Loss, NodeGap, Query};
use janitor_domain::record::usage::{By, Usage};
use janitor_domain::report::holding::{
    Condition, ConditionKind, Ending, Holding, Segment, SizeStep,
};

message!(Query => Query {
    before_id, after_id, limit, node, gpu, user, job, pid, verdict, since, until, order, by, action, of_conditions,
});
message!(NodeGap => NodeGap { node, started_at, ended_at });
message!(Usage => Usage {
    name, gpu_hours, idle_gpu_hours, orphaned_gpu_hours, gib_hours, idle_gib_hours, orphaned_gib_hours,
    parked_gib_hours, reclaimed_bytes, observed_hours, unobserved_hours, names, share_of_capacity, job_label,
});
message!(Holding => Holding {
    id, node, boot_id, group, gpu, uuid, owner, job, command, pids, started_at, ended_at, peak_bytes, ending, order,
    ordered_by, order_reason, segments, job_names,
}, unpinned for ending: [Some(Ending::Unpinned) => Some(Ending::Released)]);
message!(Loss => Loss { at, by, reason, group, node });
message!(Condition => Condition { id, node, kind, gpu, uuid, started_at, ended_at, peak_bytes, sizes });
message!(SizeStep => SizeStep { started_at, bytes });
message!(Segment => Segment { started_at, verdict, reason, busy, bytes });
message!(AuditEntry => AuditEntry { id, at, by, action, node, order, reason, summary, groups, outcome });

enumeration!(Ending => Ending { Released, Reclaimed, Rebooted, NodeRemoved }, Unpinned => Released);
enumeration!(ConditionKind => ConditionKind { Unexplained, Maintenance, NoFigures });
enumeration!(By => By { User, Node, Job });
