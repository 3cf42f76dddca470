//! Parses a page in pieces and caches each. A page usually comes again with only a few tokens changed, and then only
//! the changed pieces are parsed.

use std::sync::Arc;

use memchr::memmem;
use quick_cache::{Weighter, sync::Cache};

use super::{
    Indexing, count_words,
    main_text::block_hash,
    visible::{BREAK, visible},
};

const PIECE_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 16 << 20;
/// Cutting after these tags puts the cuts in the same places when bytes were added before them.
const BLOCK_ENDS: [&str; 4] = ["</div>", "</p>", "</li>", "</tr>"];

/// The words, text blocks and indexing tags of a page or a piece of one.
#[derive(Default)]
pub(super) struct Digested {
    pub words: u32,
    /// The hash of each block of visible text.
    pub blocks: Vec<u64>,
    pub indexing: Indexing,
    ends_at_rest: bool,
}

impl Digested {
    /// Parses all of `html`, without the cache.
    pub fn of(html: &str) -> Self {
        let mut indexing = Indexing::default();
        let visible = visible(html, &mut indexing);
        let blocks =
            visible.text.split(BREAK).map(str::trim).filter(|block| !block.is_empty()).map(block_hash).collect();
        Self { words: count_words(&visible.text), blocks, indexing, ends_at_rest: visible.ends_at_rest }
    }
}

#[derive(Clone)]
struct Length;

impl Weighter<String, Arc<Digested>> for Length {
    fn weight(&self, piece: &String, digested: &Arc<Digested>) -> u64 {
        (piece.len().max(PIECE_BYTES) + size_of_val(&digested.blocks[..])) as u64
    }
}

/// A cache of parsed pieces. The key is the piece's text and not a hash, so no page can be crafted to collide with
/// another.
pub(super) struct Pieces(Cache<String, Arc<Digested>, Length>);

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
    /// The same as [`Digested::of`] the whole page.
    pub fn digest(&self, mut html: &str) -> Digested {
        let mut whole = Digested::default();
        let mut least = PIECE_BYTES;
        while !html.is_empty() {
            let (piece, rest) = html.split_at(first_cut(html, least).unwrap_or(html.len()));
            let digested = self.digest_piece(piece);
            if digested.ends_at_rest || rest.is_empty() {
                whole.words += digested.words;
                whole.blocks.extend(&digested.blocks);
                whole.indexing.extend(&digested.indexing);
                html = rest;
                least = PIECE_BYTES;
            } else {
                // The cut fell inside a script or the like, so try a longer piece. Tripling keeps the total work
                // linear.
                least = piece.len() * 3;
            }
        }
        whole
    }

    fn digest_piece(&self, piece: &str) -> Arc<Digested> {
        self.0.get(piece).unwrap_or_else(|| {
            let digested = Arc::new(Digested::of(piece));
            self.0.insert(piece.into(), digested.clone());
            digested
        })
    }
}
