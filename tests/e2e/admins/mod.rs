//! An admin's week: what needs a person, policy that checks itself, quotas, notices, and advice.

mod advice;
mod checks;
mod notices;
mod quotas;
mod status;

use janitor_tests::*;

/// A healthy job of this owner's, as a hub names them.
fn job(node: &Node, owner: &str, gpu: usize, mib: u64) -> Process {
    let [job] = node.start(
        &format!("env=JUPYTERHUB_USER={owner} exec=python|{owner}.py alloc={gpu}:{mib} as=job"),
        ["job"],
    );
    job
}

/// `steps` are the heir's.
fn orphan(node: &Node, owner: &str, gpu: usize, steps: &str) -> Process {
    let steps = format!(
        "env=JUPYTERHUB_USER={owner} exec=python|{owner}.py alloc={gpu}:4096 fork[ {steps} as=heir ] as=job"
    );
    let [job, heir] = node.start(&steps, ["job", "heir"]);
    job.kill();
    heir
}

/// Returns what runs `janitorctl` as that person.
fn login(controller: &Controller, name: &str, role: &str) -> impl Fn(&str) -> Ran + use<> {
    let file = controller.folder.path().join(format!("{name}.toml"));
    let token = controller.folder.path().join("token");
    std::fs::write(
        &token,
        controller
            .ctl(&format!("user add {name} --role {role}"))
            .exits(0)
            .stdout,
    )
    .unwrap();
    let command = move |words: &str| {
        let mut command = program("janitorctl");
        command
            .arg("--config")
            .arg(&file)
            .args(words.split_whitespace());
        command
    };
    run(command("login").stdin(std::fs::File::open(token).unwrap())).exits(0);
    move |words| run(&mut command(words))
}
