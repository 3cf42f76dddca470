//! A body as its differences from a similar one.
//!
//! zstd can do this with a prefix, but hashes every byte of both to find the matches. Pages mostly differ by a few
//! tokens in place, so comparing them in step and searching only after a difference is ten times cheaper.
//!
//! The format is stored, so it never changes: steps of three little-endian `u32`s (the length of some new bytes, then
//! where in the base to copy from and how much), each followed by those new bytes.

use memchr::memmem;

/// A match must start with this many equal bytes. Shorter ones recur all over a page.
const ANCHOR: usize = 32;
/// How far ahead the base is searched first, beyond the length of the difference so far.
const NEAR: usize = 1024;
/// A difference longer than this may be text that moved, so the whole base is searched.
const MOVED: usize = 256;
/// Searching stops after this many times the base's length, which bounds the work on any input.
const SEARCH_PASSES: usize = 48;

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 64;
    let whole =
        BLOCK * a.as_chunks::<BLOCK>().0.iter().zip(b.as_chunks::<BLOCK>().0).take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// The next place where `rest` and the base agree, as a position in each.
fn next_match(rest: &[u8], base: &[u8], expected: usize, budget: &mut usize) -> Option<(usize, usize)> {
    let mut skipped = 0;
    loop {
        let anchor = rest.get(skipped..skipped + ANCHOR)?;
        let near = expected..base.len().min(expected + skipped + NEAR);
        for range in [near, 0..if skipped >= MOVED { base.len() } else { 0 }] {
            let found = memmem::find(&base[range.clone()], anchor);
            *budget = budget.checked_sub(found.unwrap_or(range.len()) + ANCHOR)?;
            if let Some(found) = found.map(|offset| range.start + offset) {
                let before =
                    rest[..skipped].iter().rev().zip(base[..found].iter().rev()).take_while(|(a, b)| a == b).count();
                return Some((skipped - before, found - before));
            }
        }
        skipped += (ANCHOR / 2).max(skipped / 2);
    }
}

/// Both must be shorter than 4 GiB.
pub fn encode(body: &[u8], base: &[u8]) -> Vec<u8> {
    let (mut delta, mut rest, mut expected, mut budget) = (Vec::new(), body, 0, SEARCH_PASSES * base.len());
    while !rest.is_empty() {
        let (new, from) = next_match(rest, base, expected, &mut budget).unwrap_or((rest.len(), 0));
        let copied = common_prefix(&rest[new..], &base[from..]);
        delta.extend([new, from, copied].into_iter().flat_map(|number| (number as u32).to_le_bytes()));
        delta.extend_from_slice(&rest[..new]);
        (rest, expected) = (&rest[new + copied..], from + copied);
    }
    delta
}

/// None if the delta is damaged, or would make more than `max_bytes`.
pub fn decode(mut delta: &[u8], base: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut body = Vec::with_capacity(base.len());
    while !delta.is_empty() {
        let (numbers, rest) = delta.split_first_chunk::<12>()?;
        let [new, from, copied] = [0, 1, 2].map(|index| u32::from_le_bytes(numbers.as_chunks().0[index]) as usize);
        let bytes;
        (bytes, delta) = rest.split_at_checked(new)?;
        body.extend_from_slice(bytes);
        body.extend_from_slice(base.get(from..)?.get(..copied)?);
        if body.len() > max_bytes {
            return None;
        }
    }
    Some(body)
}
