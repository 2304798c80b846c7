//! Keeps a holder's colour the same on all of a node's GPUs, as far as the colours go round.

use std::collections::BTreeMap;

/// As many as the style sheet has, besides the one for all others.
pub const COLOURS: usize = 7;

#[derive(Default)]
pub struct Palette(BTreeMap<String, usize>);

impl Palette {
    /// The colours of one plot's holders, of whom the first `COLOURS` get one each.
    pub fn colours<'a>(&mut self, holders: &[&'a str]) -> BTreeMap<&'a str, usize> {
        let holders = || holders.iter().copied().take(COLOURS);
        let mut taken = BTreeMap::new();
        for holder in holders() {
            if let Some(colour) = self.0.get(holder) {
                taken.entry(*colour).or_insert(holder);
            }
        }
        for holder in holders() {
            if !taken.values().any(|other| *other == holder) {
                let free = (0..COLOURS).filter(|colour| !taken.contains_key(colour));
                let uses = |colour: &usize| self.0.values().filter(|used| *used == colour).count();
                let colour = free.min_by_key(uses).unwrap_or(COLOURS);
                self.0.entry(holder.to_owned()).or_insert(colour);
                taken.insert(colour, holder);
            }
        }
        taken
            .into_iter()
            .map(|(colour, holder)| (holder, colour))
            .collect()
    }
}
