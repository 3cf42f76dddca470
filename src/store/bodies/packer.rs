//! Most new bodies are an earlier one of the same page with a few tokens changed, so they are packed against that one.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};

use crate::{
    base::{body::Body, crypto::Digest},
    store::packing::pack,
};

/// A page, its mobile or regional form, and a block page.
pub(super) const BASES_PER_TARGET: usize = 3;
const BASE_CACHE_BYTES: u64 = 32 << 20;
/// A smaller body costs little more alone than the name of a base would.
const MIN_BYTES_FOR_A_BASE: usize = 512;
/// New text packs worse than a whole page does, so a delta of over half the page would not be half the size in the end.
const LONGEST_DELTA_SHARE: usize = 2;

/// A body that is ready to be stored. Whether it or its base is stored is checked again under the head's lock.
pub(in crate::store) struct Packed {
    pub body: Body,
    /// The base, if any, and the bytes to store. None when the body is thought to be stored already.
    pub form: Option<(Option<Digest>, Vec<u8>)>,
}

/// A body that is stored alone, and that others can be packed against.
#[derive(Clone)]
pub(super) struct Base {
    pub body: Body,
    pub packed_bytes: usize,
}

#[derive(Clone)]
pub(super) struct Size;

impl Weighter<i64, Arc<Vec<Base>>> for Size {
    fn weight(&self, _: &i64, bases: &Arc<Vec<Base>>) -> u64 {
        bases.iter().map(|base| base.body.size() as u64).sum::<u64>() + 256
    }
}

/// Both caches are only hints: a wrong one costs time or space, never a body.
pub(super) struct Packer {
    pub stored: Cache<Digest, ()>,
    pub bases: Cache<i64, Arc<Vec<Base>>, Size>,
}

impl Default for Packer {
    fn default() -> Self {
        Self { stored: Cache::new(20_000), bases: Cache::with_weighter(32, BASE_CACHE_BYTES, Size) }
    }
}

impl Packer {
    pub fn pack(&self, target_id: i64, body: &Body) -> Packed {
        let packed_as = |form| Packed { body: body.clone(), form };
        if self.stored.get(&body.sha256()).is_some() {
            return packed_as(None);
        }
        let whole = body.whole();
        let bytes = whole.bytes();
        if bytes.len() < MIN_BYTES_FOR_A_BASE {
            return packed_as(Some((None, pack(&bytes))));
        }
        let bases = self.bases.get(&target_id).unwrap_or_default();
        let others = bases.iter().filter(|base| base.body.sha256() != body.sha256());
        let nearest = others.clone().min_by_key(|base| base.body.size().abs_diff(bytes.len()));
        nearest.and_then(|base| base.pack(&whole)).unwrap_or_else(|| {
            let alone = pack(&bytes);
            let new_base = Base { body: whole, packed_bytes: alone.len() };
            let bases = std::iter::once(new_base).chain(others.cloned()).take(BASES_PER_TARGET);
            self.bases.insert(target_id, Arc::new(bases.collect()));
            packed_as(Some((None, alone)))
        })
    }
}

impl Base {
    /// `body` against this base, if that takes under half of what it would alone. It is taken to pack as well as the
    /// base did, so that a body is seldom compressed twice.
    fn pack(&self, body: &Body) -> Option<Packed> {
        let length = body.size();
        let held = body.against(&self.body, length / LONGEST_DELTA_SHARE)?;
        let packed = pack(held.own_bytes());
        let alone = length as f64 * self.packed_bytes as f64 / self.body.size() as f64;
        (packed.len() as f64 * 2.0 < alone)
            .then(|| Packed { body: held, form: Some((Some(self.body.sha256()), packed)) })
    }
}
