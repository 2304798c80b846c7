//! Tells owners and admins when somebody has been over a quota for long enough.

use crate::store::alarms::{self, OVER_QUOTA, Present};
use crate::store::{Pool, audit, nodes, notices, policies};
use anyhow::Result;
use janitor_domain::policy::decide::Step;
use janitor_domain::policy::quota::Account;
use janitor_domain::record::notice::Notice;
use janitor_domain::report::Verdict;
use std::collections::BTreeMap;

pub async fn round(pool: &Pool) -> Result<()> {
    let (policy, switches) = (
        policies::in_force(pool).await?,
        policies::switches(pool).await?,
    );
    let mut census = policy.census();
    if policy.quotas().next().is_some() && !switches.paused {
        let names = nodes::having(pool, Verdict::ALL).await?;
        nodes::visit(pool, &names, Verdict::ALL, |node| {
            census.add(&node, &policy.terms(&node), switches.now)
        })
        .await?;
    }
    let key = |it: &Account| {
        format!(
            "{}\n{}\n{}",
            it.quota.name,
            it.subject,
            it.node.as_deref().unwrap_or_default()
        )
    };
    let accounts: BTreeMap<_, _> = census
        .over_quota()
        .into_iter()
        .map(|it| (key(&it), it))
        .collect();
    let present = accounts.iter().map(|(key, it)| {
        let (summary, after) = (it.summary(), it.quota.after);
        (key.clone(), Present { summary, after })
    });

    let mut db = pool.begin().await?;
    let news = alarms::update(&mut db, OVER_QUOTA, &present.collect(), &[]).await?;
    for account in news.due.iter().filter_map(|key| accounts.get(key)) {
        let (by, summary) = (format!("quota:{}", account.quota.name), account.summary());
        let groups: Vec<_> = account
            .largest
            .values()
            .map(|(_, group)| group.clone())
            .collect();
        audit::AuditRow {
            node: account.node.as_deref(),
            reason: &account.whereabouts(),
            groups: &groups,
            ..audit::AuditRow::new(&by, Step::Notify.word(), &summary)
        }
        .write(&mut db)
        .await?;
        for notice in Notice::of_quota(account, switches.now) {
            notices::add(&mut db, &notice).await?;
        }
    }
    Ok(db.commit().await?)
}
