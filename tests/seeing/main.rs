//! History, audit, usage, the terminal's views, metrics and the web page: the real programs on the
//! simulated GPU. A past that would take days to make is written to the database.

mod audit;
mod breakdown;
mod chromium;
mod conditions;
mod crowded;
mod history;
mod large;
mod lists;
mod live;
mod monitoring;
mod past;
mod terminal;
mod usage;
mod web;
