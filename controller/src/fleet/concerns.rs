//! Gathers what needs a person now.

use super::Fleet;
use super::health::Loop;
use crate::store::alarms::{self, OVER_QUOTA};
use crate::store::{certificates, nodes, outages, policies, receipts};
use anyhow::Result;
use janitor_domain::policy::Mode;
use janitor_domain::record::concern::{self, Concern, Kind};
use janitor_domain::report::Verdict;
use janitor_domain::text;

/// The most urgent first.
pub async fn gather(fleet: &Fleet) -> Result<Vec<Concern>> {
    let (pool, mut all) = (&fleet.reports, Vec::new());
    let of_note = outages::of_note(pool).await?;
    let policy = policies::in_force(pool).await?;
    nodes::visit(pool, &of_note, &[Verdict::Orphan], |mut node| {
        policy
            .terms(&node)
            .show_in(&mut node.report, jiff::Timestamp::now());
        all.extend(concern::of_node(&node))
    })
    .await?;
    if policy.mode == Mode::Observe {
        for leak in all.iter_mut().filter(|it| it.rank() == Some(Kind::Leak)) {
            leak.what += "; the policy's mode is `observe`";
        }
    }
    all.extend(of_policy(fleet).await?);
    all.extend(of_notices(fleet).await?);
    all.extend(of_certificates(fleet).await?);
    all.extend(of_this_controller(fleet));
    all.sort_by_key(Concern::rank);
    Ok(all)
}

async fn of_policy(fleet: &Fleet) -> Result<Vec<Concern>> {
    let (switches, mut all) = (policies::switches(&fleet.reports).await?, Vec::new());
    if let Some(at) = switches.tripped_at {
        let what = format!("the breaker tripped at {at:.0}, so policy reclaims nothing");
        all.push(Concern::new(Kind::Breaker, what, "janitorctl policy rearm").for_admins());
    }
    if switches.paused {
        let what = "policy is paused for the fleet".to_owned();
        all.push(Concern::new(Kind::Paused, what, "janitorctl resume").for_admins());
    }
    let over = alarms::told(&fleet.reports, OVER_QUOTA).await?.into_iter();
    all.extend(over.map(|what| Concern::new(Kind::Quota, what, "janitorctl ps --sort owner")));
    Ok(all)
}

async fn of_notices(fleet: &Fleet) -> Result<Vec<Concern>> {
    let concern = |it: receipts::Backlog| {
        let (count, channel) = (
            text::count(it.count as usize, "notice"),
            fleet.config.channel_name(&it.channel),
        );
        let fate = if it.is_final {
            "could never be"
        } else {
            "cannot be"
        };
        let cause = if it.last_error.is_empty() {
            "nothing takes them"
        } else {
            &it.last_error
        };
        let what = format!(
            "{count} {fate} delivered by {channel} since {:.0}: {cause}",
            it.since.0
        );
        Concern::new(Kind::Notices, what, "janitorctl notice list")
    };
    Ok(receipts::backlogs(&fleet.reports)
        .await?
        .into_iter()
        .map(concern)
        .collect())
}

async fn of_certificates(fleet: &Fleet) -> Result<Vec<Concern>> {
    let (pool, mut all) = (&fleet.reports, Vec::new());
    let ending = certificates::near_their_end(pool, fleet.config.certificate_lifetime).await?;
    let (of_ca, of_keys): (Vec<_>, Vec<_>) = ending.iter().partition(|it| it.role.is_none());
    for ca in of_ca {
        let what = format!("the CA's certificate ends at {:.0}", ca.expires_at);
        all.push((what, "janitorctl ca rotate"));
    }
    if let Some(first) = of_keys.first() {
        let what = format!(
            "{} near or past the end, first {}'s at {:.0}: a key is renewed when it is used",
            text::count(of_keys.len(), "certificate"),
            first.name,
            first.expires_at
        );
        all.push((what, "janitorctl ca status"));
    }
    if let Some(rotation) = certificates::unfinished_rotation(pool).await? {
        let since = format!("the CA was rotated at {:.0}", rotation.since);
        all.push(match rotation.left as usize {
            0 => (
                format!("{since}, and nobody needs the old one"),
                "janitorctl ca retire",
            ),
            left => (
                format!(
                    "{since}, and the old one still has {}",
                    text::count(left, "key")
                ),
                "janitorctl ca status",
            ),
        });
    }
    let concern = |(what, command)| Concern::new(Kind::Certificate, what, command).for_admins();
    Ok(all.into_iter().map(concern).collect())
}

fn of_this_controller(fleet: &Fleet) -> impl Iterator<Item = Concern> {
    let stalled = Loop::ALL
        .iter()
        .filter(|name| fleet.health.is_stalled(**name));
    stalled.map(|name| {
        let what = format!(
            "the controller cannot {}: see its log, on its machine",
            name.task()
        );
        Concern::new(
            Kind::Controller,
            what,
            "journalctl -u gpu-janitor-controller",
        )
        .for_admins()
    })
}
