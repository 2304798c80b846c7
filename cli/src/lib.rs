//! Every command that a person types, and every table. Data goes to stdout and remarks to stderr.

/// Like `println!`, but a closed pipe stops nothing: an order must be followed to its end.
macro_rules! say {
    ($($text:tt)*) => { $crate::show::write(&format!("{}\n", format_args!($($text)*))) };
}

/// The same, for stderr.
macro_rules! remark {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod arguments;
mod commands;
mod connect;
mod exit;
mod host;
mod names;
mod reader;
mod show;

pub use arguments::Arguments;
