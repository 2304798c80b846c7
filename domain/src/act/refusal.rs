//! Why a group is left alone. Code compares these values, and only people read their words.

use crate::observe::Pid;
use crate::report::{Keep, Reason, Verdict};
use crate::text;
use crate::text::units::{Size, Span};
use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    // The node takes no such action now.
    ObserveOnly,
    Maintenance,
    /// With the system's error.
    CannotWrite(String),
    Rebooted,

    // The request does not reach the group.
    SystemProgram,
    NotIncluded(Verdict),
    OnlyByPid,
    OnlyByForce(Verdict),
    /// It has a living parent, and only its environment says that it is of the job that ended.
    StaleJobId,
    /// Its only sign of a leak is that its parent crashed.
    WeakSign,

    // Somebody may want it.
    Kept(Keep),
    Stalled,
    /// With the name of the policy's exemption.
    Exempt(String),
    PerhapsExempt(String),
    Busy,
    PerhapsBusy,
    TooSoon {
        waited: Span,
        wanted: Span,
    },
    /// With that GPU's index, or its UUID if the report lacks it.
    WorksElsewhere(String),
    MpsClient,

    // It has changed since the plan.
    Gone,
    VerdictChanged {
        planned: (Verdict, Option<Reason>),
        now: (Verdict, Option<Reason>),
    },
    UserChanged,
    LetGo,

    Parking(ParkRefusal),
    Unpinning(UnpinRefusal),
}

/// Why a group is not of the kind that can be unpinned.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UnpinRefusal {
    SystemProgram,
    LiveContext,
    OnlyMappings,
    PerhapsNoHeir,
    NoHeir,
}

/// Why a group cannot be parked, or restored.
#[derive(Debug, Clone, PartialEq)]
pub enum ParkRefusal {
    AlreadyParked,
    NotParked,
    NeverParked(Verdict),
    NoContext,
    OldDriver {
        needed: u32,
        found: String,
    },
    MpsClient,
    Mig,
    UnifiedMemory,
    SeveralContexts,
    HasForks(Vec<Pid>),
    NotRunning,
    Kept,
    Busy,
    NotExamined,
    Unreadable(String),
    RamUnknown,
    ManagedMemory,
    Ipc,
    Nccl,
    HostLacksRam {
        needed: Size,
        spare: Size,
    },
    CgroupLacksRam {
        needed: Size,
        spare: Size,
    },
    GpuLacksRoom {
        gpu: u32,
        needed: Size,
        free: Size,
    },
    GpuRoomUnknown {
        gpu: u32,
    },
    SomeGpusOnly {
        needed: u32,
    },
    /// With the supervisor's name.
    Supervised(String),
    MayBeProbed,
    JaxUnheld,

    // A person may, and a rule may not.
    RuleCannotHold,
    UntriedDriver(String),
    UntriedLibrary(String),
    NoWaitingKernel,
    GpuIsNotShort(Size),
    OverRamCap {
        total: Size,
        cap: Size,
    },
}

impl From<ParkRefusal> for Refusal {
    fn from(refusal: ParkRefusal) -> Self {
        Self::Parking(refusal)
    }
}

impl From<UnpinRefusal> for Refusal {
    fn from(refusal: UnpinRefusal) -> Self {
        Self::Unpinning(refusal)
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |(verdict, reason): &(Verdict, Option<Reason>)| match reason {
            Some(reason) => format!("{verdict} ({reason})"),
            None => verdict.to_string(),
        };
        match self {
            Self::ObserveOnly => write!(f, "the node's agent runs with --observe-only"),
            Self::Maintenance => write!(f, "the node is in maintenance"),
            Self::CannotWrite(why) => write!(f, "the node's agent cannot write its journal: {why}"),
            Self::Rebooted => write!(f, "the node has rebooted since the plan"),
            Self::SystemProgram => write!(f, "system programs are never reclaimed"),
            Self::NotIncluded(verdict) => write!(f, "only with --include {verdict}"),
            Self::OnlyByPid => write!(f, "only by --pid, with --force"),
            Self::OnlyByForce(verdict) => {
                write!(f, "a group that is {verdict} is reclaimed only by force")
            }
            Self::WeakSign => write!(
                f,
                "it is only suspected because its parent crashed: it takes --pid with --include suspect"
            ),
            Self::Stalled => write!(
                f,
                "it is stalled, which counts as busy: add --include stalled"
            ),
            Self::StaleJobId => write!(
                f,
                "it has a living parent, and Slurm here does not have it in that job's cgroup: the id may be stale, as under tmux"
            ),
            Self::Kept(keep) => write!(
                f,
                "{} asked to keep it until {:.0}: only with --force",
                keep.by, keep.until
            ),
            Self::Exempt(name) => write!(f, "the policy exempts it (`{name}`): only with --force"),
            Self::PerhapsExempt(name) => write!(
                f,
                "its owner or its name could not be looked up, and it may be exempt (`{name}`): only with --force"
            ),
            Self::Busy => write!(
                f,
                "it is busy, and may be training or saving: only with --include busy"
            ),
            Self::PerhapsBusy => write!(
                f,
                "whether it is busy could not be measured: only with --include busy"
            ),
            Self::TooSoon { waited, wanted } => {
                write!(f, "it has waited only {} of {wanted}", waited.rough())
            }
            Self::WorksElsewhere(gpu) => write!(
                f,
                "it may have live work on GPU {gpu} too: add --gpu {gpu} to mean both"
            ),
            Self::MpsClient => write!(
                f,
                "it is an MPS client, and a signal could hang the server's other clients: use terminate_client in nvidia-cuda-mps-control"
            ),
            Self::Gone => write!(f, "it has ended, or let go of the GPU"),
            Self::VerdictChanged { planned, now } => write!(
                f,
                "it was {} in the plan, and is {} now",
                named(planned),
                named(now)
            ),
            Self::UserChanged => write!(f, "it now runs as another user"),
            Self::LetGo => write!(f, "it has let go of its memory since the plan"),
            Self::Parking(refusal) => refusal.fmt(f),
            Self::Unpinning(refusal) => refusal.fmt(f),
        }
    }
}

impl fmt::Display for UnpinRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SystemProgram => "system programs are never unpinned",
            Self::LiveContext => "it has a live context, which needs its descriptors",
            Self::OnlyMappings => "it holds only mappings, so there is nothing to unpin",
            Self::PerhapsNoHeir => "it may not be an heir, and may need its descriptors",
            Self::NoHeir => "it is not known to be a dead allocator's heir",
        })
    }
}

impl fmt::Display for ParkRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyParked => write!(f, "it is parked already"),
            Self::NotParked => write!(f, "it is not parked"),
            Self::NeverParked(verdict) => write!(f, "a group that is {verdict} is never parked"),
            Self::NoContext => write!(
                f,
                "it has no context of its own, so there is nothing to park"
            ),
            Self::OldDriver { needed, found } => write!(
                f,
                "parking needs driver {needed} or later, and this is {found}"
            ),
            Self::MpsClient => write!(f, "the driver cannot park an MPS client"),
            Self::Mig => write!(f, "the driver cannot park under MIG"),
            Self::UnifiedMemory => write!(
                f,
                "this GPU's memory is also the system's, so parking would free none"
            ),
            Self::SeveralContexts => write!(
                f,
                "it is a job of several processes with contexts, which the driver cannot park safely"
            ),
            Self::HasForks(pids) => write!(
                f,
                "forked children ({}) share its descriptors, and its threads cannot be held here: end them first",
                text::pids(pids.iter().copied())
            ),
            Self::NotRunning => write!(
                f,
                "it is suspended or blocked, and must run for the driver to park it"
            ),
            Self::Kept => write!(f, "its owner asked to keep it: only with --force"),
            Self::Busy => write!(
                f,
                "it is busy, or may be, and would only wake again: only with --force"
            ),
            Self::NotExamined => write!(f, "the node has not examined it: try again"),
            Self::Unreadable(why) => write!(f, "it could not be examined: {why}"),
            Self::RamUnknown => write!(
                f,
                "it is not known how much RAM it would need, or how much there is"
            ),
            Self::ManagedMemory => {
                write!(f, "it uses managed memory, which the driver cannot park")
            }
            Self::Ipc => write!(
                f,
                "it shares GPU memory through CUDA IPC, which would not survive"
            ),
            Self::Nccl => write!(f, "it uses NCCL, which hangs when one rank is parked"),
            Self::HostLacksRam { needed, spare } => write!(
                f,
                "it needs {needed} of RAM with the margin, and the host has {spare} to spare"
            ),
            Self::CgroupLacksRam { needed, spare } => write!(
                f,
                "it needs {needed} of RAM with the margin, and its cgroup has {spare} to spare"
            ),
            Self::GpuLacksRoom { gpu, needed, free } => {
                write!(f, "it needs {needed} on GPU {gpu}, and {free} is free")
            }
            Self::SomeGpusOnly { needed } => write!(
                f,
                "its container has only some of the GPUs, and could not be restored before driver {needed}"
            ),
            Self::Supervised(name) => write!(f, "{name} would kill it for its silence"),
            Self::MayBeProbed => write!(
                f,
                "its pod may have a liveness probe, which would kill it for its silence: only with --force"
            ),
            Self::JaxUnheld => write!(
                f,
                "JAX crashes unless its threads are held, and they cannot be here: ask an admin"
            ),
            Self::RuleCannotHold => {
                write!(f, "its threads cannot be held here, so no rule parks it")
            }
            Self::UntriedDriver(found) => write!(
                f,
                "parking is untried on driver {found}: list it in the policy's `[parking] drivers`"
            ),
            Self::UntriedLibrary(name) => write!(
                f,
                "parking is untried with its GPU library: list \"{name}\" in the policy's `[parking] libraries`"
            ),
            Self::NoWaitingKernel => write!(f, "it is not a notebook kernel that waits for a cell"),
            Self::GpuIsNotShort(least) => write!(f, "its GPU has {least} or more free"),
            Self::OverRamCap { total, cap } => write!(
                f,
                "parked jobs would take {total} of the node's RAM, and may take {cap}"
            ),
            Self::GpuRoomUnknown { gpu } => {
                write!(f, "the driver does not say how much of GPU {gpu} is free")
            }
        }
    }
}
