//! The docs' examples are run, and their links followed.

use janitor_tests::*;
use std::path::{Path, PathBuf};
use std::process::Command;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let files = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"));
    files
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// The commands of our own programs, up to any pipe, redirection or comment: those in code blocks, and
/// those in the text that have arguments and no placeholder.
fn commands() -> Vec<String> {
    let in_page = |(_, page): (_, String)| {
        let blocks = page
            .split("```")
            .skip(1)
            .step_by(2)
            .collect::<String>()
            .replace("\\\n", " ");
        let lines = blocks.lines().map(|line| {
            line.trim()
                .trim_start_matches("$ ")
                .trim_start_matches("sudo ")
        });
        let text: String = page
            .split("```")
            .step_by(2)
            .collect::<String>()
            .replace('\n', " ");
        let is_placeholder =
            |word: &str| word.starts_with(|it: char| it.is_ascii_uppercase() || it == '[');
        let spans = text
            .split('`')
            .skip(1)
            .step_by(2)
            .filter(|span| span.split(' ').count() > 3 && !span.split(' ').any(is_placeholder));
        let ours = lines.chain(spans).filter(|line| {
            ["janitorctl ", "janitor-agent ", "janitor-controller "]
                .iter()
                .any(|it| line.starts_with(it))
        });
        let sound = ours.filter(|line| line.is_ascii() && !line.contains(['$', '`']));
        sound
            .map(|line| {
                line.split(['|', '>', '<', '#', ';', '&'])
                    .next()
                    .unwrap()
                    .to_owned()
            })
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(in_page).collect()
}

#[test]
fn the_commands_run_against_a_simulated_node7() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let (_orphan, healthy) = (node.orphan(0, ""), node.nohup(0));
    std::fs::write(node.path("train.py"), "").unwrap();
    let mut commands = commands();
    commands.sort_by_key(|line| line.contains("node remove"));
    assert!(commands.len() > 30, "{commands:?}");
    for line in commands {
        // These would never end, or would use the machine's own files. Their flags are still checked.
        let is_only_parsed = !line.starts_with("janitorctl")
            || [
                "--watch",
                "--wait",
                "run --memory",
                "run --count",
                "--config",
                "--controller",
            ]
            .iter()
            .any(|it| line.contains(it));
        let (name, rest) = line.split_once(' ').unwrap();
        let script = match is_only_parsed {
            true => format!("exec \"$0\" {} --help", rest.split(" -- ").next().unwrap()),
            false => format!("exec \"$0\" {rest}"),
        };
        let ours = node.program(name);
        let mut shell = Command::new("sh");
        shell
            .args(["-fc", &script])
            .arg(ours.get_program())
            .current_dir(node.path(""))
            .stdin(std::process::Stdio::null());
        shell.envs(
            ours.get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        let ran = run(shell
            .env("JANITOR_CONFIG", controller.config())
            .env("JANITOR_SOCKET", node.path("agent.sock")));
        let is_bad_usage = ran.code == 2 && !ran.stdout.starts_with("GPU CRITICAL")
            || ran.stderr.contains("--help'");
        assert!(
            ran.code <= 3 && !is_bad_usage && !(is_only_parsed && ran.code != 0),
            "{line}\n{ran:?}"
        );
    }
    assert!(healthy.is_alive());
}

#[test]
fn links_lead_somewhere() {
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let text = std::fs::read_to_string(&target)
                .unwrap_or_default()
                .to_lowercase()
                .replace(' ', "-")
                .replace(['\'', ','], "");
            let has_heading = heading.is_empty() || text.contains(&format!("#-{heading}\n"));
            assert!(
                target.exists() && has_heading,
                "{link} in {}",
                path.display()
            );
        }
    }
}

#[test]
fn the_reference_has_every_command() {
    let reference = pages()
        .into_iter()
        .find(|(path, _)| path.ends_with("reference.md"))
        .unwrap()
        .1;
    let help = run(program("janitorctl").arg("--help")).exits(0).stdout;
    let lines = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = lines
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|it| !["", "help"].contains(it))
        .collect();
    assert!(
        names.len() > 20
            && names
                .iter()
                .all(|name| reference.contains(&format!("`{name}"))),
        "{names:?}"
    );
}

#[test]
fn the_settings_are_accepted() {
    let docs: String = pages().into_iter().map(|(_, page)| page).collect();
    let examples: Vec<_> = docs
        .split("```toml")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().split_once('\n').unwrap())
        .collect();
    assert!(examples.len() >= 3);
    for (kind, example) in examples {
        let node = Node::new();
        node.configure(example);
        match kind.trim() {
            "policy" => drop(
                node.ctl(&format!(
                    "policy check {}",
                    node.path("agent.toml").display()
                ))
                .exits(0)
                .says(
                    if example.contains("\"reclaim\"") && example.contains("\"enforce\"") {
                        "1 can kill"
                    } else {
                        "0 can kill"
                    },
                ),
            ),
            "agent" => {
                drop(run(node.program("janitor-agent").args(["replay", "/dev/null"])).exits(0))
            }
            "controller" => drop(Controller::configured(example).ctl("nodes").exits(0)),
            other => panic!("say whose the example is, as in ```toml policy; not {other:?}"),
        }
    }
}
