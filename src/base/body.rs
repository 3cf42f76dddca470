//! A response's body with its hash, whole or held as its differences from another.

use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest as _, Sha256};

use super::{crypto::Digest, delta};

/// The hasher's state is kept after every so many bytes, which adds a seventieth to a body.
const HASH_STEP: usize = 8 * 1024;

/// Bytes with their hash, which was computed and never taken on trust.
///
/// A page with a nonce gives each identity a near copy. Made [`against`](Self::against) one of them, the others take
/// next to no memory.
#[derive(Clone)]
pub struct Body {
    sha256: Digest,
    size: usize,
    base: Bytes,
    /// The hasher after each step of the base, where that is known.
    hashers: Arc<[Sha256]>,
    /// None if the base is the body itself.
    delta: Option<Bytes>,
}

impl Default for Body {
    fn default() -> Self {
        Self::new(Bytes::new())
    }
}

impl Body {
    /// Hashes the bytes.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self::resume_hashing(bytes.into(), &[])
    }

    /// Hashes the bytes, but for the start that they share with the nearest of `earlier`, which was hashed before.
    pub fn like(bytes: impl Into<Bytes>, earlier: &[Self]) -> Self {
        let bytes = bytes.into();
        let Some(nearest) = Self::nearest(bytes.len(), earlier) else { return Self::new(bytes) };
        let shared = delta::common_prefix(&bytes, &nearest.base);
        if nearest.delta.is_none() && shared == bytes.len() && shared == nearest.base.len() {
            return nearest.clone();
        }
        Self::resume_hashing(bytes, &nearest.hashers[..nearest.hashers.len().min(shared / HASH_STEP)])
    }

    /// `known` are the hashers after the first steps of these bytes.
    fn resume_hashing(bytes: Bytes, known: &[Sha256]) -> Self {
        let mut hashers = known.to_vec();
        let mut hasher = known.last().cloned().unwrap_or_default();
        let (steps, rest) = bytes[known.len() * HASH_STEP..].as_chunks::<HASH_STEP>();
        for step in steps {
            hasher.update(step);
            hashers.push(hasher.clone());
        }
        let sha256 = Digest(hasher.chain_update(rest).finalize().into());
        Self { sha256, size: bytes.len(), base: bytes, hashers: hashers.into(), delta: None }
    }

    /// The one of `bodies` that a body of this size is likeliest to resemble.
    pub fn nearest<'a>(size: usize, bodies: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        bodies.into_iter().min_by_key(|body| body.size.abs_diff(size))
    }

    /// The same body as its differences from `base`, unless those take over `max_bytes`.
    pub fn against(&self, base: &Self, max_bytes: usize) -> Option<Self> {
        let base = base.whole();
        let delta = delta::encode(&self.bytes(), &base.base, max_bytes)?;
        Some(Self { sha256: self.sha256, size: self.size, delta: Some(delta.into()), ..base })
    }

    /// The same body, held whole. One that has to be rebuilt spares later ones no hashing.
    pub fn whole(&self) -> Self {
        match self.delta {
            Some(_) => Self { base: self.bytes(), hashers: Arc::default(), delta: None, ..*self },
            None => self.clone(),
        }
    }

    /// The hash under which the body is stored.
    pub fn sha256(&self) -> Digest {
        self.sha256
    }

    /// The length of [`Self::bytes`].
    pub fn size(&self) -> usize {
        self.size
    }

    /// The body after content decoding. One that is held as differences is rebuilt for each call.
    pub fn bytes(&self) -> Bytes {
        match &self.delta {
            Some(delta) => delta::decode(delta, &self.base, usize::MAX).expect("it was made from this base").into(),
            None => self.base.clone(),
        }
    }

    /// What it holds of its own: its differences, or else the whole body.
    pub fn own_bytes(&self) -> &[u8] {
        self.delta.as_ref().unwrap_or(&self.base)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A page that ends, and has a byte changed, at or beside the end of a step.
    fn page() -> impl Strategy<Value = Vec<u8>> {
        let place = || (0..4_usize, 0..3_usize).prop_map(|(steps, off)| (steps * HASH_STEP + off).saturating_sub(1));
        (place(), place()).prop_map(|(length, changed)| {
            (0..length).map(|position| if position == changed { 255 } else { (position % 251) as u8 }).collect()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_body_has_its_own_bytes_and_hash_whatever_it_was_made_from(pages in prop::collection::vec(page(), 1..6)) {
            let mut earlier = vec![Body::default()];
            for page in pages {
                let body = Body::like(page.clone(), &earlier);
                let near_copy = body.against(&earlier[earlier.len() - 1], usize::MAX).unwrap();
                let forms = [body, near_copy.whole(), near_copy];
                for form in &forms {
                    prop_assert_eq!(form.sha256(), Digest::of(&page));
                    prop_assert_eq!(form.size(), page.len());
                    prop_assert!(form.bytes() == page);
                }
                earlier.splice(0..0, forms.into_iter().skip(page.len() % 3));
            }
        }
    }
}
