//! The things that an order can do.

crate::words! {
    /// The GPU of a reset is the one in the permit.
    #[derive(Default)]
    Action as "action" {
        #[default]
        Reclaim = "reclaim",
        /// Resets only if memory is still held once the processes are gone.
        ReclaimThenReset = "reclaim-then-reset",
        Reset = "reset",
        MaintenanceOn = "maintenance-on",
        MaintenanceOff = "maintenance-off",
        Park = "park",
        Unpark = "unpark",
        /// Makes heirs let go of a dead allocator's descriptors.
        Unpin = "unpin",
        /// Sets or ends a keep, as a job's owner can on the node.
        Keep = "keep",
    }
}

impl Action {
    pub fn reclaims(self) -> bool {
        matches!(self, Self::Reclaim | Self::ReclaimThenReset)
    }

    /// It takes memory from processes, and touches neither a GPU nor a setting.
    pub fn only_frees(self) -> bool {
        matches!(self, Self::Reclaim | Self::Unpin)
    }

    pub fn moves_memory(self) -> bool {
        matches!(self, Self::Park | Self::Unpark)
    }

    /// Its plan needs facts that only a scan of every process gathers.
    pub fn needs_full_scan(self) -> bool {
        self.may_reset() || self == Self::Park
    }

    pub fn may_reset(self) -> bool {
        matches!(self, Self::Reset | Self::ReclaimThenReset)
    }
}
