//! A body as its differences from a similar one.
//!
//! zstd can do this with a prefix, but hashes every byte of both to find the matches. Pages mostly differ by a few
//! tokens in place, so comparing them in step and searching only after a difference is ten times cheaper.
//!
//! The format is stored, so it never changes: steps of three little-endian `u32`s (the length of some new bytes, then
//! where in the base to copy from and how much), each followed by those new bytes.

use std::cell::LazyCell;

use memchr::memmem;

/// A match must start with this many equal bytes, because shorter runs recur all over a page.
const ANCHOR: usize = 32;
/// How far ahead the base is searched first, beyond the length of the difference so far.
const NEAR: usize = 1024;
/// A difference longer than this may be text that moved, so it is looked for in the whole base.
const MOVED: usize = 256;
/// A match this long is taken to be in the right place. Shorter ones may be from a similar item of a list.
const SURE: usize = 512;

/// How many bytes both start with.
pub(super) fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 64;
    let whole =
        BLOCK * a.as_chunks::<BLOCK>().0.iter().zip(b.as_chunks::<BLOCK>().0).take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// Where equal bytes start, in the rest of the body and in the base.
struct Match {
    in_rest: usize,
    in_base: usize,
}

impl Match {
    /// Takes in the equal bytes before it.
    fn widened(self, rest: &[u8], base: &[u8]) -> Self {
        let pairs = rest[..self.in_rest].iter().rev().zip(base[..self.in_base].iter().rev());
        let before = pairs.take_while(|(a, b)| a == b).count();
        Self { in_rest: self.in_rest - before, in_base: self.in_base - before }
    }
}

/// A hash table of the base, cut into anchors. Of two that collide it keeps one, which only loses a match.
struct Index<'a> {
    base: &'a [u8],
    positions: Vec<u32>,
}

impl<'a> Index<'a> {
    fn new(base: &'a [u8]) -> Self {
        let anchors = base.as_chunks::<ANCHOR>().0;
        let mut index = Self { base, positions: vec![0; (2 * anchors.len()).next_power_of_two()] };
        for (number, anchor) in anchors.iter().enumerate() {
            let slot = index.slot(anchor);
            index.positions[slot] = (number * ANCHOR) as u32;
        }
        index
    }

    fn slot(&self, anchor: &[u8; ANCHOR]) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix =
            |hash: u64, word: &[u8; 8]| (hash ^ u64::from_le_bytes(*word)).wrapping_mul(GOLDEN_RATIO).swap_bytes();
        anchor.as_chunks().0.iter().fold(0, mix) as usize & (self.positions.len() - 1)
    }

    /// Tries each of the `length` places from `skipped` on, for a match of `length` bytes.
    fn find(&self, rest: &[u8], skipped: usize, length: usize) -> Option<Match> {
        (skipped..skipped + length).find_map(|in_rest| {
            let wanted = rest.get(in_rest..in_rest + length)?;
            let in_base = self.positions[self.slot(wanted.first_chunk()?)] as usize;
            self.base[in_base..].starts_with(wanted).then_some(Match { in_rest, in_base })
        })
    }
}

/// Looks for the anchor after `skipped` bytes, a little way on from where the base is `expected` to go on.
fn find_near(rest: &[u8], skipped: usize, base: &[u8], expected: usize) -> Option<Match> {
    let near = &base[expected..base.len().min(expected + skipped + NEAR)];
    let found = memmem::find(near, rest.get(skipped..skipped + ANCHOR)?)?;
    Some(Match { in_rest: skipped, in_base: expected + found })
}

/// The delta that turns `base` into `body`, or None as soon as it is over `max_bytes`. Both must be shorter than 4 GiB.
pub fn encode(body: &[u8], base: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    // A near copy seldom needs it.
    let index = LazyCell::new(|| Index::new(base));
    let mut delta = Vec::new();
    let mut rest = body;
    let mut expected = 0;
    let mut short_copies: usize = 0;
    while !rest.is_empty() {
        let seems_lost = short_copies >= 4 && short_copies.is_power_of_two();
        let sure = if seems_lost { index.find(rest, 0, SURE) } else { None };
        let after = |skipped| {
            find_near(rest, skipped, base, expected)
                .or_else(|| if skipped < MOVED { None } else { index.find(rest, skipped, ANCHOR) })
        };
        let skips = std::iter::successors(Some(0), |skipped| Some(skipped + ANCHOR.max(skipped / 2)));
        let found = sure.or_else(|| skips.take_while(|&skipped| skipped < rest.len()).find_map(after));
        let nothing = Match { in_rest: rest.len(), in_base: 0 };
        let Match { in_rest: new, in_base: from } = found.map_or(nothing, |found| found.widened(rest, base));
        let copied = common_prefix(&rest[new..], &base[from..]);
        short_copies = if copied < SURE { short_copies + 1 } else { 0 };
        delta.extend([new, from, copied].into_iter().flat_map(|number| (number as u32).to_le_bytes()));
        if delta.len() + new > max_bytes {
            return None;
        }
        delta.extend_from_slice(&rest[..new]);
        rest = &rest[new + copied..];
        expected = from + copied;
    }
    Some(delta)
}

/// Rebuilds the body. None if the delta is damaged, or would make more than `max_bytes`.
pub fn decode(mut delta: &[u8], base: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(base.len() + delta.len());
    while !delta.is_empty() {
        let (numbers, rest) = delta.split_first_chunk::<12>()?;
        let [new, from, copied] = [0, 1, 2].map(|index| u32::from_le_bytes(numbers.as_chunks().0[index]) as usize);
        let (bytes, later_steps) = rest.split_at_checked(new)?;
        delta = later_steps;
        body.extend_from_slice(bytes);
        body.extend_from_slice(base.get(from..)?.get(..copied)?);
        if body.len() > max_bytes {
            return None;
        }
    }
    Some(body)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::{decode, encode};

    fn page() -> Vec<u8> {
        (0..3000)
            .flat_map(|row| {
                format!("<li class=\"item\"><a href=\"/item/{row}\">Item {}</a></li>\n", row * 7919 % 1000).into_bytes()
            })
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_edited_page_reads_back_exactly_and_costs_little_more_than_its_edits(
            edits in prop::collection::vec((any::<Index>(), 0..3000_usize, ".{0,40}", any::<bool>()), 0..12),
        ) {
            let base = page();
            let mut body = page();
            for (place, removed, inserted, moved) in &edits {
                let start = place.index(body.len());
                let cut: Vec<u8> = body.splice(start..body.len().min(start + removed), inserted.bytes()).collect();
                body.extend(cut.iter().filter(|_| *moved));
            }
            let delta = encode(&body, &base, usize::MAX).unwrap();
            prop_assert!(delta.len() <= 12 + 1500 * edits.len(), "{} bytes", delta.len());
            prop_assert_eq!(decode(&delta, &base, usize::MAX), Some(body));
        }

        #[test]
        fn any_bytes_read_back_against_any_base(
            body in "[ab]{0,400}",
            base in "[ab]{0,40}|a{0,400}", damaged: Vec<u8>,
        ) {
            let delta = encode(body.as_bytes(), base.as_bytes(), usize::MAX).unwrap();
            prop_assert!(body.is_empty() || encode(body.as_bytes(), base.as_bytes(), delta.len() - 1).is_none());
            prop_assert_eq!(decode(&delta, base.as_bytes(), 400), Some(body.into_bytes()));
            prop_assert!(decode(&damaged, base.as_bytes(), 100).is_none_or(|body| body.len() <= 100));
        }
    }

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let delta = b"\x03\0\0\0\x04\0\0\0\x05\0\0\0new\x01\0\0\0\0\0\0\0\0\0\0\0!";
        assert_eq!(decode(delta, b"some base", 100).unwrap(), b"new base!");
        assert_eq!(
            [decode(&delta[..27], b"some base", 100), decode(delta, b"short", 100), decode(delta, b"some base", 8)],
            [None, None, None]
        );
    }
}
