use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::record::concern::Concern;
use janitor_domain::record::receipt::Receipt;

message!(Concern => Concern { kind, node, what, command, needs_admin });
message!(Receipt => Receipt { at, channel, recipient, kind, owner, what, result, detail });
