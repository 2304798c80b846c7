//! Enums whose variants are fixed words, spelt the same in JSON, SQL, flags and files.

#[doc(hidden)]
pub use strum;

/// Declares an enum with `ALL`, `word`, `Display`, serde, and a `FromStr` that forgives letter case.
#[macro_export]
macro_rules! words {
    ($(#[$doc:meta])* $name:ident as $what:literal { $($(#[$about:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[derive($crate::text::words::strum::Display, $crate::text::words::strum::IntoStaticStr)]
        #[strum(crate = "janitor_domain::text::words::strum")]
        #[serde(try_from = "String")]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] #[strum(serialize = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &'static [Self] = &[$(Self::$variant,)+];

            pub fn word(self) -> &'static str {
                self.into()
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $crate::text::words::parse($what, text, Self::ALL)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

/// The one of `all` that a person means, who may have typed `_` or a space for `-`.
pub fn parse<T: Copy + Into<&'static str>>(what: &str, text: &str, all: &[T]) -> Result<T, String> {
    let spelt = text.trim().to_lowercase().replace(['_', ' '], "-");
    let found = all.iter().copied().find(|it| (*it).into() == spelt);
    found.ok_or_else(|| {
        unknown(
            what,
            text,
            &Vec::from_iter(all.iter().copied().map(T::into)),
        )
    })
}

/// The one of `known` that `text` is most likely a slip for, if any is close.
pub fn nearest<'a>(text: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Cut first, since each comparison takes time in proportion to the length.
    let lower = crate::text::line(text, 100).to_lowercase();
    let distance = |word: &str| strsim::damerau_levenshtein(&lower, &word.to_lowercase());
    let (distance, word) = known.into_iter().map(|word| (distance(word), word)).min()?;
    (distance <= 1 + word.len() / 4).then_some(word)
}

/// The end of a complaint about a name, or nothing if none is close.
pub fn did_you_mean<'a>(text: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(text, known).map_or(String::new(), |word| format!(": did you mean `{word}`?"))
}

/// The complaint about a word that is not one of `known`, with the nearest one that is.
pub fn unknown(what: &str, text: &str, known: &[&str]) -> String {
    let hint = match nearest(text, known.iter().copied()) {
        Some(word) => format!("did you mean `{word}`? Choose"),
        None => "choose".to_owned(),
    };
    format!(
        "unknown {what} `{}`: {hint} from {}",
        crate::text::line(text, 60),
        known.join(", ")
    )
}
