//! The short-lived child that moves a process which no warden holds. It takes it the whole way by itself,
//! so that the agent's death cannot leave one locked.

use super::libcuda::{Cuda, State};
use super::restore::{Attempt, Turns, restore_if_there_is_room};
use crate::host::runner;
use anyhow::{Context, Result, bail};
use janitor_domain::act::guard::Clearance;
use janitor_domain::act::park::{Park, Unpark};
use janitor_domain::observe::ProcessId;
use janitor_domain::report::Share;
use serde::{Deserialize, Serialize};
use std::{fs::File, time::Duration};

janitor_domain::words! {
    Goal as "goal" {
        Parked = "parked",
        Running = "running",
        /// Whichever of the two is nearer.
        Settled = "settled",
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub state: Option<State>,
    pub trouble: Option<String>,
    /// Why a restore was not tried.
    pub no_room: Option<String>,
}

pub struct CudaChild<'a> {
    /// It is the child's standard input, so the lock shows whether one still runs after the agent's death.
    pub lock: &'a File,
    pub deadline: Duration,
    pub turns: Turns,
}

impl CudaChild<'_> {
    pub async fn park(&self, cleared: &Clearance<Park>) -> Answer {
        self.run(cleared.process(), Goal::Parked, &[]).await
    }

    pub async fn restore(&self, cleared: &Clearance<Unpark>, memory: &[Share]) -> Answer {
        self.run(cleared.process(), Goal::Running, memory).await
    }

    /// This takes no clearance, since it only unlocks what we locked.
    pub async fn settle(&self, process: ProcessId) -> Answer {
        self.run(process, Goal::Settled, &[]).await
    }

    async fn run(&self, process: ProcessId, goal: Goal, memory: &[Share]) -> Answer {
        let attempt = async {
            let mut command = runner::command("/proc/self/exe");
            command.kill_on_drop(false).arg0("janitor-agent").args([
                "cuda",
                goal.word(),
                &process.pid.to_string(),
                &process.start_ticks.to_string(),
                &serde_json::to_string(&(memory, &self.turns))?,
            ]);
            let output = runner::run(command.stdin(self.lock.try_clone()?), self.deadline)
                .await
                .context("the driver did not answer")?;
            serde_json::from_str(&output.stdout).ok().with_context(|| {
                format!("the CUDA child crashed {}", output.said())
                    .trim()
                    .to_owned()
            })
        };
        attempt.await.unwrap_or_else(|error| Answer {
            trouble: Some(format!("{error:#}")),
            ..Answer::default()
        })
    }
}

/// `needs` is the memory and the turns of a restore, in JSON.
pub fn serve(goal: Goal, process: ProcessId, needs: &str) -> Result<()> {
    let (memory, turns): (Vec<Share>, Turns) = serde_json::from_str(needs)?;
    let answer = match Cuda::load(process) {
        Ok(cuda) => {
            let gone = go(&cuda, goal, &memory, &turns);
            // Whatever went wrong, it is not left locked.
            if cuda.state().ok() == Some(State::Locked) {
                let _ = cuda.unlock();
            }
            Answer {
                state: cuda.state().ok(),
                trouble: gone.as_ref().err().map(|error| format!("{error:#}")),
                no_room: gone.unwrap_or_default(),
            }
        }
        // Nothing was touched.
        Err(error) => Answer {
            state: (goal == Goal::Parked).then_some(State::Running),
            trouble: Some(format!("{error:#}")),
            no_room: None,
        },
    };
    janitor_program::output::line(&serde_json::to_string(&answer)?)
}

/// Returns why there is no room, if a restore was not tried for that.
fn go(cuda: &Cuda, goal: Goal, memory: &[Share], turns: &Turns) -> Result<Option<String>> {
    match (goal, cuda.state()?) {
        (Goal::Parked, State::Running) => cuda.lock().and_then(|()| cuda.checkpoint())?,
        (Goal::Running, State::Checkpointed) => {
            match restore_if_there_is_room(cuda, memory, turns)? {
                Attempt::Restored => cuda.unlock()?,
                Attempt::NoRoom(why) => return Ok(Some(why)),
            }
        }
        (_, State::Failed) => bail!("the driver has given up on this process"),
        _ => {}
    }
    Ok(None)
}
