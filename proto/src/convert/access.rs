use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::access::{CaStatus, Expiry, LeftBehind, Limits, OpenToken, Role, User};

message!(User => User { name, role, created_at, revoked_at, may_park, limits, admin_file, certificate_until });
message!(OpenToken => OpenToken { id, role, user, created_by, expires_at, uses_left, may_replace, limits });
message!(CaStatus => CaStatus {
    fingerprint, is_sites_own, expires_at, rotated_at, old_fingerprint, left, old_tokens, near_their_end,
});
message!(LeftBehind => LeftBehind { role, name, remedy });
message!(Expiry => Expiry { role, name, expires_at });

enumeration!(Role => Role { Agent, Viewer, Operator, Admin });

/// The first release sends none, which means no limits.
impl Wire<Option<v1::Limits>> for Limits {
    fn into_wire(self) -> Option<v1::Limits> {
        Some(v1::Limits {
            only_orphans: self.only_orphans,
            nodes: self.nodes,
            labels: self.labels,
            until: self.until.into_wire(),
        })
    }

    fn from_wire(wire: Option<v1::Limits>) -> Result<Self, Malformed> {
        let wire = wire.unwrap_or_default();
        Ok(Self {
            only_orphans: wire.only_orphans,
            nodes: Wire::from_wire(wire.nodes)?,
            labels: Wire::from_wire(wire.labels)?,
            until: Wire::from_wire(wire.until)?,
        })
    }
}
