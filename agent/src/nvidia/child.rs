//! The child that has NVML open. It answers a line of JSON with a line of JSON.

use super::Question;
use super::nvml::Session;
use anyhow::Result;
use janitor_program::output;
use serde::Serialize;

pub fn serve() -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    nix::sys::prctl::set_name(c"janitor-nvml")?;
    let mut session = Session::open();
    // An empty line ends it.
    for line in std::io::stdin()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
    {
        let question = serde_json::from_str(&line)?;
        let session = match &mut session {
            Ok(session) => session,
            // Exiting lets the next child load whatever library is installed by then.
            Err(why) => return answer::<()>(Err(why.clone())),
        };
        let usable = match question {
            Question::Setup => {
                answer(Ok(crate::nvidia::setup::read(&session.nvml))).map(|()| true)?
            }
            Question::Pids => answer(Ok(session.pids())).map(|()| true)?,
            Question::Read { work } => {
                let reading = session.read(work);
                let usable = reading.is_ok();
                answer(reading)?;
                usable
            }
        };
        if !usable {
            break;
        }
    }
    Ok(())
}

/// The agent may have ended since it asked. This child shares its log, and must not add an error to that.
fn answer<T: Serialize>(answer: Result<T, String>) -> Result<()> {
    output::line(&serde_json::to_string(&answer)?)
}
