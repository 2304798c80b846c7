//! The CA is rotated while the fleet runs, and through backup and restore.

use crate::authority::site_ca;
use crate::steps::*;
use janitor_proto::credentials::{Controller as Pin, Credentials};
use janitor_tests::*;
use std::path::Path;
use std::process::Command;

/// The names of those who still need the old CA.
fn left(controller: &Controller) -> Vec<String> {
    names(&controller.ctl("ca status --json").json()["left"])
}

fn names(list: &serde_json::Value) -> Vec<String> {
    let items = list.as_array().unwrap().iter();
    items
        .map(|it| it["name"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn wait_until_left(controller: &Controller, expected: &[&str]) {
    until(&format!("only {expected:?} are left"), || {
        (left(controller) == expected).then_some(())
    });
}

/// Whether a client that pins this CA takes the address for a controller.
fn is_trusted_by(ca: &str, address: &str) -> bool {
    let pin = Pin {
        addresses: vec![address.to_owned()],
        ca: ca.to_owned(),
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    match runtime.block_on(pin.dial(None)) {
        Ok(_) => true,
        Err(error) if error.wrong_pin => false,
        Err(error) => panic!("{error}"),
    }
}

/// Another controller on the same database, with its address.
fn second(controller: &Controller, flags: &str) -> (Daemon, String) {
    let folder = controller.folder.path();
    let mut command = on_folder("serve", &folder.join("second"), flags);
    command.env("JANITOR_DATABASE_URL", controller.database_url());
    serve(&mut command, &folder.join("second.log"))
}

fn dump(controller: &Controller) -> String {
    let folder = controller.folder.path();
    let dumped = run(on_folder("backup", &data(controller), "-").current_dir(folder));
    assert!(!folder.join("-").exists());
    dumped.exits(0).says("keep it secret").stdout
}

/// A controller on the dump, with its address.
fn restored(folder: &Path, dump: &str) -> (Daemon, String) {
    run(on_folder("restore", folder, "-").stdin(input(dump))).exits(0);
    serve(&mut on_folder("serve", folder, ""), &folder.join("log"))
}

#[test]
fn the_ca_is_rotated_and_nobody_joins_again() {
    let controller = Controller::start();
    let (_second, elsewhere) = second(&controller, "");
    let mut online = controller.node("node7", &format!("--controller {elsewhere}"));
    let mut offline = controller.node("node8", "");
    let alice = Person::added(&controller, "alice", "viewer");
    let (old, stale) = (credentials_of(&online), Person(online.path("stale.toml")));
    copy(&alice.0, &stale.0);
    stop(agent(&mut offline));
    let before = dump(&controller);

    controller
        .ctl("ca retire")
        .complains(1, "there is no old CA");
    controller.ctl("ca rotate --reason drill").exits(0);
    controller
        .ctl("ca rotate")
        .complains(1, "a rotation is under way");
    wait_until_left(&controller, &["node8", "alice"]);
    controller
        .ctl("ca status")
        .exits(0)
        .says("node8 (node): it is offline");
    controller
        .ctl("status")
        .says("the old one still has 2 keys");
    controller
        .ctl("status")
        .says("the old one still has 2 keys");
    controller
        .ctl("ca retire")
        .complains(3, "still needed by node8, alice");
    openssl_takes_the_bridge(&old.ca, &elsewhere, &online.path("old.pem"));
    alice.ctl("nodes").exits(0);
    offline.start_agent("");
    wait_until_left(&controller, &[]);
    controller.ctl("status").says("janitorctl ca retire");
    controller.ctl("status").says("janitorctl ca retire");
    a_dump_from_before_still_serves(&before, &alice);
    let during = dump(&controller);

    controller
        .ctl("ca retire")
        .exits(0)
        .says("revoked 2 tokens");
    until(
        "the node and both controllers have dropped the old CA",
        || {
            let is_served =
                is_trusted_by(&old.ca, &elsewhere) || is_trusted_by(&old.ca, &controller.address);
            (!is_served && !credentials_of(&online).ca.contains(&old.ca)).then_some(())
        },
    );
    let links = agent(&mut online)
        .log()
        .matches("connected to the controller")
        .count();
    assert_eq!((links, &credentials_of(&online).key), (1, &old.key));
    alice
        .ctl(&format!("nodes --controller {elsewhere}"))
        .exits(0);
    assert!(!alice.credentials().ca.contains(&old.ca));
    stale.ctl("nodes").complains(1, "has retired that CA");
    let trusting = Credentials {
        ca: alice.credentials().ca,
        ..stale.credentials()
    };
    trusting.save(&stale.0).unwrap();
    stale.ctl("nodes").exits(1);
    assert_eq!(controller.audit("join").len(), 3);
    assert_eq!(controller.audit("ca-rotate")[0].reason, "drill");

    a_dump_from_the_middle_finishes(&during, &mut online);
    ends_are_recorded(&controller, &alice);
    a_dump_never_meets_a_terminal(&controller);
}

/// Other programs than ours pin the old CA too.
fn openssl_takes_the_bridge(old_ca: &str, address: &str, file: &Path) {
    std::fs::write(file, old_ca).unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args([
        "s_client",
        "-alpn",
        "h2",
        "-verify_return_error",
        "-connect",
        address,
        "-CAfile",
    ]);
    let said = openssl.arg(file).stdin(input("")).output().unwrap().stderr;
    let said = String::from_utf8_lossy(&said);
    assert!(
        said.contains("depth=2") && !said.contains("verify error"),
        "{said}"
    );
}

fn a_dump_from_before_still_serves(dump: &str, moved: &Person) {
    let folder = scratch();
    let (_controller, address) = restored(folder.path(), dump);
    let twin = Person(folder.path().join("twin.toml"));
    copy(&moved.0, &twin.0);
    for _ in ["with the new CA's certificate", "with the old CA's again"] {
        twin.ctl(&format!("nodes --controller {address}")).exits(0);
    }
    assert_eq!(twin.credentials().ca.matches("BEGIN").count(), 1);
}

fn a_dump_from_the_middle_finishes(dump: &str, node: &mut Node) {
    let folder = scratch();
    let (_controller, address) = restored(folder.path(), dump);
    node.start_agent(&format!("--controller {address}"));
    agent(node).wait_for("connected to the controller");
    let admin = Person(folder.path().join("admin.toml"));
    admin.ctl("ca retire").exits(0);

    admin
        .ctl("audit --action restore")
        .exits(0)
        .says("restored from standard input");
    assert_eq!(admin.ctl("whoami --json").json()["name"], "admin-3");
    let users = admin.ctl("user list --json").json()["users"].take();
    assert_eq!(names(&users), ["admin", "admin-2", "admin-3", "alice"]);
    assert!(
        users[2]["admin_file"]
            .as_str()
            .unwrap()
            .ends_with(admin.0.to_str().unwrap())
    );
}

fn ends_are_recorded(controller: &Controller, alice: &Person) {
    let near = || names(&controller.ctl("ca status --json").json()["near_their_end"]);
    assert_eq!(near(), [""; 0]);
    let age = "UPDATE identities SET certificate_from = now() - interval '1 year', certificate_until = now()
        WHERE name IN ('alice', 'admin-2')";
    sql(&controller.database_url(), age);
    assert_eq!(near(), ["admin-2", "alice"]);
    controller
        .ctl("status")
        .says("2 certificates near or past the end");
    controller
        .ctl("status")
        .says("2 certificates near or past the end");
    // Her certificate is seen to be newer than the record.
    alice.ctl("nodes").exits(0);
    controller.ctl("user revoke admin-2").exits(0);
    assert_eq!(near(), [""; 0]);
}

fn a_dump_never_meets_a_terminal(controller: &Controller) {
    use rustix::pty::{OpenptFlags, openpt};
    let terminal =
        || openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    let fresh = controller.folder.path().join("fresh");
    run(on_folder("backup", &data(controller), "-").stdout(terminal()))
        .complains(1, "is a terminal");
    run(on_folder("restore", &fresh, "-").stdin(terminal())).complains(1, "is a terminal");
    run(on_folder("restore", &fresh, "-").stdin(input("SELECT 1;")))
        .complains(1, "standard input is not a whole dump");
    assert_eq!(std::fs::read_dir(fresh).unwrap().count(), 0);
}

#[test]
fn a_sites_ca_is_rotated_through_its_files() {
    let site = scratch();
    let [first, other] = ["first", "other"].map(|name| site.path().join(name));
    let (flags, old) = site_ca(&first, "/CN=Old CA", "ed25519");
    copy(&first, &other);
    let controller = Controller::with(&flags.split(' ').collect::<Vec<_>>());
    let (mut behind, address) = second(&controller, &flags.replace("/first/", "/other/"));
    let alice = Person::added(&controller, "alice", "viewer");
    let through_the_other = format!("nodes --controller {address}");
    // openssl gives it 30 days.
    assert_eq!(
        names(&controller.ctl("ca status --json").json()["near_their_end"]),
        ["the CA"]
    );

    controller
        .ctl("ca rotate")
        .complains(1, "put the new CA in the files");
    let (_, new) = site_ca(&first, "/C=GB/O=Example/CN=New CA", "rsa:2048");
    controller.ctl("ca rotate").exits(0);
    behind.wait_for("this controller lacks the new one");
    alice.ctl("nodes").exits(0);
    alice.ctl(&through_the_other).exits(0);
    wait_until_left(&controller, &["admin-2"]);
    copy(&first, &other);
    wait_until_left(&controller, &[]);

    controller.ctl("ca retire").exits(0);
    until("both have retired it", || {
        (!is_trusted_by(&old, &address)).then_some(())
    });
    alice.ctl(&through_the_other).exits(0);
    assert_eq!(alice.credentials().ca, new);
    assert!(!dump(&controller).contains("PRIVATE KEY"));
}
