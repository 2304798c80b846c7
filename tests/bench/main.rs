//! Benchmarks. They print figures, and assert only that the answers are right.

mod churn;
mod fleet;
mod history;
mod load;
mod measure;
mod node;
mod pretender;

use clap::Parser;

#[derive(Parser)]
enum Bench {
    /// One agent among many processes, beside fuser and lsof
    Node(node::Arguments),
    /// One controller and its Postgres, with a long history and many simulated nodes
    Fleet(fleet::Arguments),
    #[command(hide = true)]
    Load { processes: usize, holders: usize },
}

fn main() -> anyhow::Result<()> {
    janitor_program::service::take_all_descriptors();
    match Bench::parse() {
        Bench::Node(arguments) => node::run(&arguments),
        Bench::Fleet(arguments) => fleet::run(&arguments),
        Bench::Load { processes, holders } => load::run(processes, holders),
    }
}
