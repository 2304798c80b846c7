//! Protobuf stops here. Whatever comes in is checked, and its text is made printable, because a peer
//! may be older, newer or compromised.

use janitor_domain::report::capability::Capabilities;
use jiff::Timestamp;
use std::collections::BTreeMap;

/// A domain type that travels as `W`.
pub trait Wire<W>: Sized {
    fn into_wire(self) -> W;
    fn from_wire(wire: W) -> Result<Self, Malformed>;
}

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Lets a value travel in a message field, which protobuf always makes optional.
macro_rules! required {
    ($domain:ty => $wire:ty) => {
        impl Wire<Option<$wire>> for $domain {
            fn into_wire(self) -> Option<$wire> {
                Some(self.into_wire())
            }

            fn from_wire(wire: Option<$wire>) -> Result<Self, Malformed> {
                Self::from_wire(wire.ok_or_else(|| Malformed("missing".to_owned()))?)
            }
        }
    };
}

/// Converts field by field. A field that is missing from the list, on either side, does not compile.
///
/// The first release fails on an enum value that it does not know. So a newer value travels as an older
/// one, with a flag beside it: `flag for field: [newer => older]`.
macro_rules! message {
    ($domain:ty => $wire:ident { $($field:ident),+ $(,)? }
        $(, $flag:ident for $flagged:ident: [$($newer:expr => $older:expr),+])*
    ) => {
        impl Wire<v1::$wire> for $domain {
            fn into_wire(self) -> v1::$wire {
                v1::$wire {
                    $($flag: [$($newer),+].contains(&self.$flagged),)*
                    $($field: self.$field.into_wire()),+
                }
            }

            fn from_wire(wire: v1::$wire) -> Result<Self, Malformed> {
                let plain = Self { $($field: Wire::from_wire(wire.$field).map_err(|error| error.within(stringify!($field)))?),+ };
                $($(if wire.$flag && plain.$flagged == $older {
                    return Ok(Self { $flagged: $newer, ..plain });
                })+)*
                Ok(plain)
            }
        }
        required!($domain => v1::$wire);
    };
}

/// After the list come the newer values, each with the older one that it travels as.
macro_rules! enumeration {
    ($domain:ty => $wire:ident { $($variant:ident),+ $(,)? } $(, $newer:ident => $older:ident)*) => {
        impl Wire<i32> for $domain {
            fn into_wire(self) -> i32 {
                match self {
                    $(Self::$variant => v1::$wire::$variant as i32,)+
                    $(Self::$newer => v1::$wire::$older as i32,)*
                }
            }

            fn from_wire(wire: i32) -> Result<Self, Malformed> {
                match v1::$wire::try_from(wire) {
                    $(Ok(v1::$wire::$variant) => Ok(Self::$variant),)+
                    _ if wire == 0 => Err(Malformed("missing".to_owned())),
                    _ => Err(Malformed(format!("unknown value {wire}: is the peer newer?"))),
                }
            }
        }
    };
}

macro_rules! unchanged {
    ($($plain:ty),+) => {$(
        impl Wire<$plain> for $plain {
            fn into_wire(self) -> Self {
                self
            }

            fn from_wire(wire: Self) -> Result<Self, Malformed> {
                Ok(wire)
            }
        }
    )+};
}

mod access;
mod agent;
mod history;
mod order;
mod oversight;
mod policy;
mod report;

impl Malformed {
    fn within(self, field: &str) -> Self {
        Self(format!("{field}: {}", self.0))
    }
}

unchanged!(bool, u32, f64);

impl Wire<u64> for u64 {
    fn into_wire(self) -> Self {
        self
    }

    /// Low enough that sums cannot overflow, and that Postgres's signed integers hold it.
    fn from_wire(wire: Self) -> Result<Self, Malformed> {
        if wire < 1 << 56 {
            Ok(wire)
        } else {
            Err(Malformed(format!("{wire} is out of range")))
        }
    }
}

impl Wire<String> for String {
    fn into_wire(self) -> Self {
        self
    }

    fn from_wire(wire: Self) -> Result<Self, Malformed> {
        const LONGEST: usize = 2000;
        Ok(match janitor_domain::text::is_plain(&wire, LONGEST) {
            true => wire,
            false => janitor_domain::text::line(&wire, LONGEST),
        })
    }
}

impl Wire<BTreeMap<String, String>> for BTreeMap<String, String> {
    fn into_wire(self) -> Self {
        self
    }

    fn from_wire(wire: Self) -> Result<Self, Malformed> {
        wire.into_iter()
            .map(|(key, value)| Ok((String::from_wire(key)?, String::from_wire(value)?)))
            .collect()
    }
}

impl Wire<Vec<String>> for Capabilities {
    fn into_wire(self) -> Vec<String> {
        self.words().map(str::to_owned).collect()
    }

    fn from_wire(wire: Vec<String>) -> Result<Self, Malformed> {
        const MOST_CAPABILITIES: usize = 256;
        if wire.len() > MOST_CAPABILITIES {
            return Err(Malformed(format!("over {MOST_CAPABILITIES} capabilities")));
        }
        Ok(wire
            .iter()
            .map(|word| janitor_domain::text::line(word, 60))
            .collect())
    }
}

impl Wire<prost_types::Timestamp> for Timestamp {
    fn into_wire(self) -> prost_types::Timestamp {
        prost_types::Timestamp {
            seconds: self.as_second(),
            nanos: self.subsec_nanosecond(),
        }
    }

    fn from_wire(wire: prost_types::Timestamp) -> Result<Self, Malformed> {
        Self::new(wire.seconds.max(0), wire.nanos).map_err(|error| Malformed(error.to_string()))
    }
}
required!(Timestamp => prost_types::Timestamp);

impl<W, T: Wire<W>> Wire<Option<W>> for Option<T> {
    fn into_wire(self) -> Option<W> {
        self.map(T::into_wire)
    }

    fn from_wire(wire: Option<W>) -> Result<Self, Malformed> {
        wire.map(T::from_wire).transpose()
    }
}

impl<W, T: Wire<W>> Wire<Vec<W>> for Vec<T> {
    fn into_wire(self) -> Vec<W> {
        self.into_iter().map(T::into_wire).collect()
    }

    fn from_wire(wire: Vec<W>) -> Result<Self, Malformed> {
        wire.into_iter().map(T::from_wire).collect()
    }
}
