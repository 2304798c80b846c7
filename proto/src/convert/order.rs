use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::act::action::Action;
use janitor_domain::act::order::{Order, Progress, Stage};
use janitor_domain::act::outcome::{Fate, Outcome, ProcessFate, Status};
use janitor_domain::act::park::RuleTerms;
use janitor_domain::act::permit::Permit;
use janitor_domain::act::plan::{NodePlan, Plan, Spared};
use janitor_domain::act::preflight::{Blocker, Preflight};
use janitor_domain::act::request::{Include, Request};

message!(Request => PlanRequest { action, nodes, all, gpus, pids, user, job, job_aliases, include, include_stalled, unpin, force, job_is_over, grace_ms, keep_ms, reason });
message!(Plan => Plan { id, nodes, skipped });
message!(NodePlan => NodePlan { action, preflight, node, boot_id, uptime_ms, gpus, permit, targets, unpins, spared, problems, requires, keep_ms });
message!(Preflight => Preflight { blockers, warnings, steps });
message!(Blocker => Blocker { what, remedy });
message!(Spared => Spared { group, why, asked_for, can_be_unpinned });
message!(Permit => Permit { gpus, busy, force, waited_ms, job_is_over, stalled, by_pid, idle_ms, parking });
message!(RuleTerms => RuleTerms { drivers, libraries, only_kernels, most_ram_bytes, free_below_bytes });
message!(Progress => Progress { order, node, stage, outcome });
message!(Outcome => Outcome { status, freed_bytes, elapsed_ms, processes, notes, reset_output });
message!(ProcessFate => ProcessFate { pid, fate }, unpinned for fate: [Fate::Unpinned => Fate::Refused]);

enumeration!(Action => Action { Reclaim, ReclaimThenReset, Reset, MaintenanceOn, MaintenanceOff, Park, Unpark, Unpin, Keep });
enumeration!(Include => Include { Suspect, Stopped, Idle, Busy });
enumeration!(Stage => Stage { Queued, Checking, Terminating, Killing, Measuring, Resetting, Moving, Done });
enumeration!(Status => Status {
    Freed, PartlyFreed, AlreadyGone, Refused, Unkillable, StillHeld, Expired, Interrupted,
    Reset, Blocked, Unsupported, Failed, NeedsReboot, Done, Parked, Restored,
});
enumeration!(Fate => Fate { Terminated, Killed, AlreadyGone, Refused, Survived }, Unpinned => Refused);

/// An unpin travels as a reclaim with no targets: see `order.proto`.
impl Wire<v1::Order> for Order {
    fn into_wire(self) -> v1::Order {
        let (action, targets, unpins) = match self.action {
            Action::Unpin => (Action::Reclaim, Vec::new(), self.targets),
            action => (action, self.targets, self.unpins),
        };
        v1::Order {
            id: self.id,
            key: self.key,
            action: action.into_wire(),
            node: self.node,
            boot_id: self.boot_id,
            expires_uptime_ms: self.expires_uptime_ms,
            by: self.by,
            reason: self.reason,
            grace_ms: self.grace_ms,
            keep_ms: self.keep_ms,
            permit: self.permit.into_wire(),
            targets: targets.into_wire(),
            unpins: unpins.into_wire(),
            requires: self.requires.into_wire(),
        }
    }

    fn from_wire(wire: v1::Order) -> Result<Self, Malformed> {
        fn field<W, T: Wire<W>>(name: &str, wire: W) -> Result<T, Malformed> {
            T::from_wire(wire).map_err(|error| error.within(name))
        }
        let mut order = Self {
            id: field("id", wire.id)?,
            key: field("key", wire.key)?,
            action: field("action", wire.action)?,
            node: field("node", wire.node)?,
            boot_id: field("boot_id", wire.boot_id)?,
            expires_uptime_ms: field("expires_uptime_ms", wire.expires_uptime_ms)?,
            by: field("by", wire.by)?,
            reason: field("reason", wire.reason)?,
            grace_ms: field("grace_ms", wire.grace_ms)?,
            keep_ms: field("keep_ms", wire.keep_ms)?,
            permit: field("permit", wire.permit)?,
            targets: field("targets", wire.targets)?,
            unpins: field("unpins", wire.unpins)?,
            requires: field("requires", wire.requires)?,
        };
        if order.action == Action::Reclaim && order.targets.is_empty() && !order.unpins.is_empty() {
            (order.action, order.targets) = (Action::Unpin, std::mem::take(&mut order.unpins));
        }
        Ok(order)
    }
}
required!(Order => v1::Order);
