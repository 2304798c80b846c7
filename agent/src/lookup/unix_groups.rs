//! The Unix groups of a holder's owner, which can stand for teams.

use anyhow::Result;
use janitor_domain::observe::{FIRST_PERSONAL_UID, Process, Snapshot};
use janitor_domain::text;
use nix::errno::Errno;
use nix::unistd::{Gid, Group, User, getgrouplist};
use std::collections::BTreeSet;

const NOGROUP: u32 = 65534;
const MOST_GROUPS: usize = 256;

/// Every name that the judge may pick as a holder's owner.
pub fn possible_owners(snapshot: &Snapshot) -> BTreeSet<String> {
    let names = |process: &Process| {
        let name = |uid: u32| {
            snapshot
                .user_names
                .get(&uid)
                .cloned()
                .unwrap_or(uid.to_string())
        };
        let accounts = [process.uid, process.login_uid]
            .into_iter()
            .flatten()
            .map(name);
        Vec::from_iter(accounts.chain(process.variable("JUPYTERHUB_USER").map(str::to_owned)))
    };
    let holders = snapshot.processes.iter().filter(|it| it.is_holder());
    let all = holders
        .flat_map(names)
        .chain(snapshot.container_owners.values().cloned())
        .chain(
            snapshot
                .containers
                .values()
                .filter_map(|it| Some(it.pod.as_ref()?.namespace.clone())),
        );
    all.map(|name| text::line(&name, 64)).collect()
}

/// Through NSS, so that LDAP works. That can hang, so it has a thread of its own.
pub async fn of(user: String) -> Result<Option<Vec<String>>> {
    tokio::task::spawn_blocking(move || read(&user).map(Some)).await?
}

/// A name that has no account has no groups.
fn read(name: &str) -> Result<Vec<String>> {
    let user = match User::from_name(name) {
        Ok(Some(user)) => user,
        Ok(None) | Err(Errno::ENOENT | Errno::ESRCH) => return Ok(Vec::new()),
        Err(error) => return Err(error.into()),
    };
    let is_for_people = |gid: &Gid| gid.as_raw() >= FIRST_PERSONAL_UID && gid.as_raw() != NOGROUP;
    let mut names = BTreeSet::new();
    let all = getgrouplist(&std::ffi::CString::new(name)?, user.gid)?;
    for gid in all.into_iter().filter(is_for_people).take(MOST_GROUPS) {
        let group = Group::from_gid(gid)?.filter(|group| group.name != name);
        names.extend(group.map(|group| text::line(&group.name, 64)));
    }
    Ok(names.into_iter().collect())
}
