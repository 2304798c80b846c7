use super::{Malformed, Wire};
use crate::v1;
use janitor_domain::act::members::Members;
use janitor_domain::act::terms::{Exemption, TeamExemption, Terms};
use janitor_domain::policy::backtest::{Backtest, Kill};
use janitor_domain::policy::decide::{Forecast, Step};
use janitor_domain::record::history::PolicyVersion;

message!(PolicyVersion => PolicyVersion { version, at, by, reason });
message!(Forecast => Forecast { node, group, rule, step, why },
    unpins for step: [Step::Unpin => Step::Reclaim, Step::WouldUnpin => Step::WouldReclaim],
    parks for step: [Step::Park => Step::Reclaim, Step::WouldPark => Step::WouldReclaim]);
message!(Backtest => BacktestResponse { kills, unpins, parks, breaker_trips });
message!(Kill => Kill {
    at, node, rule, verdict, owner, command, pids, bytes, saved_gib_hours, went_back_to_work,
});
message!(Terms => Terms { longest_keep_ms, reset_cooldown_ms, exemptions, team_exemptions });
message!(TeamExemption => TeamExemption { exemption, members });
message!(Members => Members { users, unix_groups });
message!(Exemption => Exemption { name, users, jobs, until });

enumeration!(Step => Step { Notify, Warn, WouldReclaim, Due, Reclaim, Kept, Wait },
    Unpin => Reclaim, WouldUnpin => WouldReclaim, Park => Reclaim, WouldPark => WouldReclaim,
    Mailed => Wait, Posted => Wait);
