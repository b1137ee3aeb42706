//! Which parts of a linear memory are mapped, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What a mapping's pages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    /// Private anonymous memory.
    Anonymous,
    /// A file, or shared anonymous memory. The number tells neighbours apart.
    Object(u64),
    /// One attachment of a System V segment, whose first byte is or would be at `origin`.
    Segment { attachment: u64, origin: u64 },
}

/// The backing and the protection of a mapped region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mapping {
    pub(super) backing: Backing,
    pub(super) protection: i32,
    pub(super) is_shared: bool,
    /// Whether a forked child has it, as it does until `MADV_DONTFORK`.
    pub(super) is_inherited: bool,
}

impl Mapping {
    pub(super) fn new(backing: Backing, protection: i32) -> Self {
        let is_shared = matches!(backing, Backing::Segment { .. });
        Self { backing, protection, is_shared, is_inherited: true }
    }
}

/// The state of a region. `None` is free: inaccessible zeroes, ready to be handed out.
pub(super) type State = Option<Mapping>;

/// A partition of the addresses from 0 to [`end`](Self::end), in which no two
/// neighbours have the same state.
#[derive(Default)]
pub(super) struct Regions {
    /// The end and the state of each region, by its start.
    all: BTreeMap<u64, (u64, State)>,
    /// The length and start of each free region.
    free: BTreeSet<(u64, u64)>,
}

impl Regions {
    pub(super) fn end(&self) -> u64 {
        self.all.last_key_value().map_or(0, |(_, (end, _))| *end)
    }

    /// The whole region that contains an address.
    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, State)> {
        let (&start, &(end, state)) = self.all.range(..=address).next_back()?;
        (address < end).then_some((start..end, state))
    }

    /// The part of `range` that lies in the region where it starts. Beyond the
    /// end, all is free.
    pub(super) fn first_piece(&self, range: &Range<u64>) -> (Range<u64>, State) {
        match self.at(range.start) {
            Some((region, state)) => (range.start..region.end.min(range.end), state),
            None => (range.clone(), None),
        }
    }

    /// Splits `range` at the borders of regions, and gives each piece with its state.
    pub(super) fn pieces(
        &self,
        mut range: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, State)> {
        std::iter::from_fn(move || {
            let piece = (!range.is_empty()).then(|| self.first_piece(&range))?;
            range.start = piece.0.end;
            Some(piece)
        })
    }

    pub(super) fn is_free(&self, range: Range<u64>) -> bool {
        self.pieces(range).all(|(_, state)| state.is_none())
    }

    /// Whether a free region ends where `range` starts, or starts where it ends.
    pub(super) fn borders_free(&self, range: &Range<u64>) -> bool {
        let neighbours = [range.start.checked_sub(1), Some(range.end)];
        neighbours.into_iter().flatten().any(|address| matches!(self.at(address), Some((_, None))))
    }

    /// Where `len` bytes fit best: in the smallest free region, or else at the end, where the
    /// memory will have to grow. The result is never below `lowest`, which keeps a mapping away from the
    /// null address, and the bytes are never in `spared`.
    pub(super) fn place(&self, len: u64, lowest: u64, spared: &Range<u64>) -> u64 {
        let first_from = |start: u64| match start.max(lowest) {
            start if start < spared.end && start + len > spared.start => spared.end,
            start => start,
        };
        let mut candidates = self.free.range((len, 0)..).map(|&(len, start)| start..start + len);
        let fitting = candidates.find(|free| first_from(free.start) + len <= free.end);
        let start = fitting.map_or_else(
            || match self.all.last_key_value() {
                Some((&start, (_, None))) => start,
                _ => self.end(),
            },
            |free| free.start,
        );
        first_from(start)
    }

    /// Gives `range` this state, and merges it with neighbours that have the same. `range` must
    /// start at or before the [`end`](Self::end).
    pub(super) fn set(&mut self, mut range: Range<u64>, state: State) {
        let is_covered =
            |(region, old): (Range<u64>, State)| old == state && range.end <= region.end;
        if range.is_empty() || self.at(range.start).is_some_and(is_covered) {
            return;
        }
        let before = range.start.checked_sub(1).and_then(|last| self.at(last));
        let after = self.at(range.end);
        let first = before.as_ref().map_or(range.start, |(region, _)| region.start);
        let last = after.as_ref().map_or(range.end, |(region, _)| region.end);
        for (start, (end, state)) in self.all.extract_if(first..last, |_, _| true) {
            if state.is_none() {
                self.free.remove(&(end - start, start));
            }
        }
        match before {
            Some((_, other)) if other != state => self.insert(first..range.start, other),
            _ => range.start = first,
        }
        match after {
            Some((_, other)) if other != state => self.insert(range.end..last, other),
            _ => range.end = last,
        }
        self.insert(range, state);
    }

    fn insert(&mut self, range: Range<u64>, state: State) {
        self.all.insert(range.start, (range.end, state));
        if state.is_none() {
            self.free.insert((range.end - range.start, range.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn state(kind: u64) -> State {
        (kind > 0).then_some(Mapping::new(Backing::Object(kind), 0))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn regions_agree_with_an_array_of_states(
            edits in prop::collection::vec((0..48_u64, 0..16_u64, 0..3_u64, 1..12_u64), 1..60),
        ) {
            let (mut regions, mut model) = (Regions::default(), Vec::<State>::new());
            for (start, len, kind, wanted) in edits {
                let start = start.min(model.len() as u64);
                regions.set(start..start + len, state(kind));
                let index = |address| usize::try_from(address).unwrap();
                model.resize(model.len().max(index(start + len)), None);
                model[index(start)..index(start + len)].fill(state(kind));

                let flattened: Vec<State> = regions
                    .pieces(0..regions.end())
                    .flat_map(|(range, state)| range.map(move |_| state))
                    .collect();
                prop_assert_eq!(&flattened, &model);
                prop_assert_eq!(regions.all.len(), model.chunk_by(|a, b| a == b).count());

                let place = index(regions.place(wanted, 1, &(0..0)));
                let is_free = |window: &[State]| window.iter().all(Option::is_none);
                let fits_inside = model.windows(index(wanted)).skip(1).any(is_free);
                prop_assert!(place >= 1 && model.iter().skip(place).take(index(wanted)).all(Option::is_none));
                prop_assert_eq!(place + index(wanted) <= model.len(), fits_inside);
            }
        }
    }
}
