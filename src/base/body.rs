//! A response's body with its hash, whole or held as its differences from another.

use bytes::Bytes;

use super::{crypto::Digest, delta};

/// Bytes with their hash, which was computed and never taken on trust.
#[derive(Clone)]
pub struct Body {
    sha256: Digest,
    bytes: Bytes,
}

impl Default for Body {
    fn default() -> Self {
        Self::new(Bytes::new())
    }
}

impl Body {
    /// Hashes the bytes.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { sha256: Digest::of(&bytes), bytes }
    }

    /// The hash under which the body is stored.
    pub fn sha256(&self) -> Digest {
        self.sha256
    }

    /// The body after content decoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// A body while it waits. A page with a nonce gives each identity a near copy, and those then take the memory of one.
#[derive(Clone)]
pub struct HeldBody {
    sha256: Digest,
    base: Bytes,
    /// None if the base is the body itself.
    delta: Option<Bytes>,
}

impl Default for HeldBody {
    fn default() -> Self {
        Body::default().into()
    }
}

impl From<Body> for HeldBody {
    fn from(Body { sha256, bytes }: Body) -> Self {
        Self { sha256, base: bytes, delta: None }
    }
}

impl HeldBody {
    /// `body` as its differences from `base`, unless those take over `max_bytes`.
    pub fn against(body: &Body, base: &Body, max_bytes: usize) -> Option<Self> {
        let delta = delta::encode(&body.bytes, &base.bytes, max_bytes)?;
        Some(Self { sha256: body.sha256, base: base.bytes.clone(), delta: Some(delta.into()) })
    }

    /// The hash of the whole body.
    pub fn sha256(&self) -> Digest {
        self.sha256
    }

    /// What it holds of its own: its differences, or else the whole body.
    pub fn own_bytes(&self) -> &[u8] {
        self.delta.as_ref().unwrap_or(&self.base)
    }

    /// The whole body.
    pub fn open(&self) -> Body {
        let rebuilt = |delta| delta::decode(delta, &self.base, usize::MAX).expect("it was made from this base").into();
        Body { sha256: self.sha256, bytes: self.delta.as_deref().map_or_else(|| self.base.clone(), rebuilt) }
    }
}
