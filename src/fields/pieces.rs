//! Counts a page's words a piece at a time. Most pages come again with a few tokens changed, and then only the pieces
//! that hold those are read.

use memchr::memmem;
use quick_cache::{Weighter, sync::Cache};

use super::{count_words, visible::visible};

const PIECE_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 16 << 20;
/// Cutting after these tags puts the cuts in the same places when bytes were added before them.
const BLOCK_ENDS: [&str; 4] = ["</div>", "</p>", "</li>", "</tr>"];

#[derive(Clone, Copy)]
struct Counted {
    words: u32,
    ends_at_rest: bool,
}

#[derive(Clone)]
struct Length;

impl Weighter<String, Counted> for Length {
    fn weight(&self, piece: &String, _: &Counted) -> u64 {
        piece.len().max(PIECE_BYTES) as u64
    }
}

/// Keyed by the pieces themselves, so that no page can pass for another.
pub(super) struct Pieces(Cache<String, Counted, Length>);

impl Default for Pieces {
    fn default() -> Self {
        Self(Cache::with_weighter(32, CACHE_BYTES, Length))
    }
}

fn first_cut(html: &str, from: usize) -> Option<usize> {
    memmem::find_iter(html.as_bytes().get(from..)?, "</")
        .map(|found| from + found)
        .find_map(|tag| BLOCK_ENDS.iter().find(|&end| html[tag..].starts_with(end)).map(|end| tag + end.len()))
}

impl Pieces {
    fn count(&self, piece: &str) -> Counted {
        self.0.get(piece).unwrap_or_else(|| {
            let visible = visible(piece);
            let counted = Counted { words: count_words(&visible.text), ends_at_rest: visible.ends_at_rest };
            self.0.insert(piece.into(), counted);
            counted
        })
    }

    /// The same as counting the whole page's visible text.
    pub fn words(&self, mut html: &str) -> u32 {
        let (mut words, mut least) = (0, PIECE_BYTES);
        while !html.is_empty() {
            let (piece, rest) = html.split_at(first_cut(html, least).unwrap_or(html.len()));
            let counted = self.count(piece);
            if counted.ends_at_rest || rest.is_empty() {
                (words, html, least) = (words + counted.words, rest, PIECE_BYTES);
            } else {
                // The cut fell in a script or the like. Growing by a factor keeps all the tries linear.
                least = piece.len() * 3;
            }
        }
        words
    }
}
