//! Times as people type them.

use super::units::Span;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::tz::{AmbiguousOffset, TimeZone};

const HINT: &str =
    "write a time such as 2h, 3am, monday, \"2026-12-24 03:00\" or 2026-12-24T03:00:00Z";

/// A day or a month lasts from its start to the next one's. An instant has both ends the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Period {
    /// Its last microsecond. Times are shown in whole seconds, so one that is typed back covers its second.
    pub fn last(self) -> Timestamp {
        let micros = match (self.from == self.to, self.to.subsec_nanosecond()) {
            (false, _) => -1,
            (true, 0) => 999_999,
            (true, _) => 0,
        };
        self.to
            .checked_add(jiff::SignedDuration::from_micros(micros))
            .unwrap_or(self.to)
    }
}

/// The reader's own time and zone.
pub struct Clock {
    pub now: Timestamp,
    pub zone: TimeZone,
}

impl Clock {
    /// With the zone's name, in a form that `read` takes.
    pub fn show(&self, at: Timestamp) -> String {
        at.to_zoned_datetime(self.zone.clone())
            .strftime("%Y-%m-%d %H:%M:%S %Z")
            .to_string()
    }

    pub fn read(&self, text: &str) -> Result<Period, String> {
        self.period(text.trim())
            .map_err(|why| format!("`{}` {why}", crate::text::line(text, 60)))
    }

    /// `2026-11`, `this` or `last`.
    pub fn month(&self, text: &str) -> Result<Period, String> {
        let first = match text.trim().to_lowercase().as_str() {
            "this" => Some(self.today().first_of_month()),
            "last" => self
                .today()
                .first_of_month()
                .yesterday()
                .ok()
                .map(Date::first_of_month),
            // After a day and an hour, the `-01` would pass for an offset.
            month => format!("{month}-01")
                .parse()
                .ok()
                .filter(|_| month.len() == "2026-11".len()),
        };
        let text = crate::text::line(text, 60);
        match first.and_then(|first| self.days(first, first.last_of_month())) {
            Some(period) if period.from <= self.now => Ok(period),
            Some(_) => Err(format!("`{text}` has not begun")),
            None => Err(format!(
                "`{text}` is not a month: write 2026-11, this or last"
            )),
        }
    }

    fn today(&self) -> Date {
        self.zone.to_datetime(self.now).date()
    }

    fn days(&self, first: Date, last: Date) -> Option<Period> {
        let start = |day: Date| {
            self.zone
                .to_ambiguous_timestamp(day.to_datetime(Time::midnight()))
                .compatible()
                .ok()
        };
        Some(Period {
            from: start(first)?,
            to: start(last.tomorrow().ok()?)?,
        })
    }

    fn period(&self, text: &str) -> Result<Period, String> {
        let instant = |at| Period { from: at, to: at };
        let lower = text.to_lowercase();
        if lower == "now" {
            return Ok(instant(self.now));
        }
        if let Ok(ago) = lower.trim_end_matches("ago").parse::<Span>() {
            return Ok(instant(
                self.now.checked_sub(ago.duration()).unwrap_or_default(),
            ));
        }
        let with_offset = text
            .replace(" UTC", "Z")
            .replace(" utc", "Z")
            .replace(" +", "+")
            .replace(" -", "-");
        if let Ok(at) = with_offset.parse() {
            return Ok(instant(at));
        }
        let words = words(&lower);
        let at = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [time] if is_clock_time(time) => self.last_time(clock_time(time)?),
            [day] => {
                let day = self.day(day)?;
                return self.days(day, day).ok_or_else(not_a_time);
            }
            [time, day] if is_clock_time(time) => self.time_on(day, time, None),
            [day, time] => self.time_on(day, time, None),
            [day, time, zone] => self.time_on(day, time, Some(zone)),
            _ => Err(not_a_time()),
        };
        at.map(instant)
    }

    /// When the clock last showed this time.
    fn last_time(&self, time: Time) -> Result<Timestamp, String> {
        let is_past = time <= self.zone.to_datetime(self.now).time();
        let day = self.day(if is_past { "today" } else { "yesterday" })?;
        self.local(day.to_datetime(time), None)
    }

    fn time_on(&self, day: &str, time: &str, zone: Option<&str>) -> Result<Timestamp, String> {
        let mut at = self.day(day)?.to_datetime(clock_time(time)?);
        // On a Monday morning, "monday 3pm" is a week ago.
        if weekday(day).is_some() && at > self.zone.to_datetime(self.now) {
            at = self.day(&format!("last {day}"))?.to_datetime(at.time());
        }
        self.local(at, zone)
    }

    /// "monday" is today on a Monday, and "last monday" never is.
    fn day(&self, word: &str) -> Result<Date, String> {
        if let Some(weekday) = weekday(word.strip_prefix("last ").unwrap_or(word)) {
            let today = self.today();
            if today.weekday() == weekday && !word.starts_with("last ") {
                return Ok(today);
            }
            return today.nth_weekday(-1, weekday).map_err(|_| not_a_time());
        }
        let fields: Vec<_> = word.split(['-', '/', '.']).collect();
        match (word, &fields[..]) {
            ("today", _) => Ok(self.today()),
            ("yesterday", _) => self.today().yesterday().map_err(|_| not_a_time()),
            (_, [year, month, day]) if year.len() == 4 => format!("{year}-{month:0>2}-{day:0>2}")
                .parse()
                .map_err(|_| "is not a day in the calendar".to_owned()),
            (_, [first, _, ..])
                if first.len() <= 2 && fields.iter().all(|field| field.parse::<u16>().is_ok()) =>
            {
                Err("is ambiguous: write the year first, as in 2026-12-24".to_owned())
            }
            _ => Err(not_a_time()),
        }
    }

    /// A zone's abbreviation counts only if it is the reader's own, since several zones share each.
    fn local(&self, time: DateTime, abbreviation: Option<&str>) -> Result<Timestamp, String> {
        let offsets = match self.zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => vec![offset],
            AmbiguousOffset::Fold { before, after } => vec![before, after],
            AmbiguousOffset::Gap { .. } => {
                return Err("does not exist here, since the clocks went forward".to_owned());
            }
        };
        let is_named = |at: &Timestamp| {
            abbreviation.is_none_or(|name| {
                self.zone
                    .to_offset_info(*at)
                    .abbreviation()
                    .eq_ignore_ascii_case(name)
            })
        };
        let instants = offsets
            .into_iter()
            .filter_map(|offset| offset.to_timestamp(time).ok());
        match instants.filter(is_named).collect::<Vec<_>>()[..] {
            [at] => Ok(at),
            [] => Err(
                "is not in your own zone: give its offset, as in \"2026-12-24 03:00+01:00\""
                    .to_owned(),
            ),
            _ => Err(
                "is ambiguous, since the clocks went back: add its offset, such as +01:00"
                    .to_owned(),
            ),
        }
    }
}

/// Splits a day from its time. "last monday" and "3 pm" are each one word, and "at" and "on" are none.
fn words(text: &str) -> Vec<String> {
    let text = text.replace("a.m.", "am").replace("p.m.", "pm");
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match (words.last_mut(), word, word.split_once('t')) {
            (_, "at" | "on", _) => {}
            (Some(before), "am" | "pm", _) => before.push_str(word),
            (Some(before), ..) if before == "last" => *before = format!("last {word}"),
            (_, _, Some((day, time))) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                words.extend([day, time].map(str::to_owned));
            }
            _ => words.push(word.to_owned()),
        }
    }
    words
}

/// Its name, or three letters or more from the start of that.
fn weekday(word: &str) -> Option<Weekday> {
    let names = [
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
    ];
    let mut days = names.into_iter().zip(Weekday::Monday.cycle_forward());
    let found = days.find(|(name, _)| word.len() >= 3 && name.starts_with(word));
    found.map(|(_, day)| day)
}

fn is_clock_time(word: &str) -> bool {
    word.contains(':')
        || word.ends_with("am")
        || word.ends_with("pm")
        || ["noon", "midnight"].contains(&word)
}

/// "15:30", "3:30pm", "3pm", "noon" or "midnight".
fn clock_time(word: &str) -> Result<Time, String> {
    let word = match word {
        "noon" => "12pm",
        "midnight" => "12am",
        _ => word,
    };
    let half_days = [("am", 0), ("pm", 12)];
    let half_day = half_days
        .iter()
        .find_map(|(suffix, first_hour)| Some((word.strip_suffix(suffix)?, first_hour)));
    let (hour, rest) = match half_day {
        Some((time, first_hour)) => {
            let (hour, rest) = time.split_once(':').unwrap_or((time, "00"));
            match hour.parse::<u8>().map_err(|_| not_a_time())? {
                hour @ 1..=12 => ((hour % 12 + first_hour).to_string(), rest),
                _ => {
                    return Err("is not a time: with am or pm, the hour is from 1 to 12".to_owned());
                }
            }
        }
        None => {
            let (hour, rest) = word.split_once(':').ok_or_else(not_a_time)?;
            (hour.to_owned(), rest)
        }
    };
    format!("{hour:0>2}:{rest}")
        .parse()
        .ok()
        .filter(|_| !rest.contains(['+', '-']))
        .ok_or_else(not_a_time)
}

fn not_a_time() -> String {
    format!("is not a time: {HINT}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin() -> Clock {
        Clock {
            now: "2026-12-25T09:00:00Z".parse().unwrap(),
            zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
        }
    }

    fn ends(period: Result<Period, String>) -> [String; 2] {
        period
            .map(|period| [period.from, period.to].map(|at| at.strftime("%m-%d %H:%M").to_string()))
            .unwrap()
    }

    #[test]
    fn instants_are_read_in_the_readers_zone() {
        for (text, utc) in [
            ("now", "12-25 09:00"),
            ("2h", "12-25 07:00"),
            ("2 hours ago", "12-25 07:00"),
            ("3:00", "12-25 02:00"),
            ("23:30", "12-24 22:30"),
            ("Yesterday 03:00", "12-24 02:00"),
            ("2026-12-24 03:00", "12-24 02:00"),
            ("2026/12/24 3:00", "12-24 02:00"),
            ("2026-12-24T03:00", "12-24 02:00"),
            ("2026-12-24 03:00:00 CET", "12-24 02:00"),
            ("2026-12-24 03:00:00 UTC", "12-24 03:00"),
            ("2026-12-24 03:00:00 -05", "12-24 08:00"),
            ("2026-12-24T03:00:00+05:30", "12-23 21:30"),
            ("2026-10-25 02:30 CEST", "10-25 00:30"),
        ] {
            assert_eq!(ends(berlin().read(text)), [utc, utc], "{text}");
        }
    }

    /// It is ten in the morning on a Friday.
    #[test]
    fn weekdays_and_half_days_are_the_last_that_have_begun() {
        for (text, utc) in [
            ("3am", "12-25 02:00"),
            ("3 A.M.", "12-25 02:00"),
            ("3:30am", "12-25 02:30"),
            ("3pm", "12-24 14:00"),
            ("12am", "12-24 23:00"),
            ("midnight", "12-24 23:00"),
            ("12:15 pm", "12-24 11:15"),
            ("noon", "12-24 11:00"),
            ("yesterday at noon", "12-24 11:00"),
            ("3am yesterday", "12-24 02:00"),
            ("Monday 3pm", "12-21 14:00"),
            ("3pm on last tues", "12-22 14:00"),
            ("friday 9am", "12-25 08:00"),
            ("friday 3pm", "12-18 14:00"),
            ("2026-12-24 3pm CET", "12-24 14:00"),
        ] {
            assert_eq!(ends(berlin().read(text)), [utc, utc], "{text}");
        }
        for (text, utc) in [
            ("monday", ["12-20 23:00", "12-21 23:00"]),
            ("last monday", ["12-20 23:00", "12-21 23:00"]),
            ("Sat", ["12-18 23:00", "12-19 23:00"]),
            ("friday", ["12-24 23:00", "12-25 23:00"]),
            ("last friday", ["12-17 23:00", "12-18 23:00"]),
        ] {
            assert_eq!(ends(berlin().read(text)), utc, "{text}");
        }
    }

    #[test]
    fn days_and_months_last_as_long_as_they_do() {
        assert_eq!(
            ends(berlin().read("yesterday")),
            ["12-23 23:00", "12-24 23:00"]
        );
        assert_eq!(
            ends(berlin().read("2026-10-25")),
            ["10-24 22:00", "10-25 23:00"]
        );
        assert_eq!(ends(berlin().month("last")), ["10-31 23:00", "11-30 23:00"]);
        assert_eq!(
            ends(berlin().month("2026-03")),
            ["02-28 23:00", "03-31 22:00"]
        );
        assert!(berlin().month("2026-10-25t20").is_err());
    }

    #[test]
    fn a_doubtful_time_is_refused_with_the_cause() {
        for (text, cause) in [
            ("03/04/2026", "year first"),
            ("12.24 03:00", "year first"),
            ("2026-10-25 02:30", "clocks went back"),
            ("2026-03-29 02:30", "clocks went forward"),
            ("2026-12-24 03:00 IST", "your own zone"),
            ("2026-02-30", "not a day"),
            ("yesterday 03:00+05:00", "not a time"),
            ("5", "not a time"),
            ("13pm", "from 1 to 12"),
            ("0am", "from 1 to 12"),
            ("3:75pm", "not a time"),
            ("next monday", "not a time"),
            ("last", "not a time"),
            ("mo", "not a time"),
            ("", "not a time"),
        ] {
            let error = berlin().read(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
