//! The memory that scans hold in bodies.
//!
//! A scan that finds no room is given up, and made again once all that it needs is set aside. Waiting in the middle of a
//! fetch would use up its time, and the site would be blamed for that.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::base::body::Body;

/// What every scan may hold without asking, which is enough for a usual page.
const FREE_BYTES: usize = 1 << 20;
const SHARED_BYTES: usize = 96 << 20;
/// A scan that has this much set aside may go over it, so that any page can be read.
const MOST_SET_ASIDE: usize = SHARED_BYTES / 4 * 3;

/// A body is held whole if more than this part of it is new.
const NEAR_COPY_SHARE: usize = 8;

/// What scans share beyond their own megabyte.
pub struct ScanMemory(Arc<Semaphore>);

/// What one scan holds. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Allowance(Arc<Account>);

struct Account {
    balance: Mutex<Balance>,
    exhausted: CancellationToken,
}

struct Balance {
    set_aside: OwnedSemaphorePermit,
    used: usize,
    peak: usize,
    largest_read: usize,
    /// The bodies that are held whole.
    kept: Vec<Body>,
}

/// The bytes of one body while it is read and decoded.
#[derive(Default)]
pub(super) struct InFlight {
    allowance: Option<Allowance>,
    bytes: usize,
}

impl Default for ScanMemory {
    fn default() -> Self {
        Self(Semaphore::new(SHARED_BYTES).into())
    }
}

impl ScanMemory {
    /// A scan that needs no more than this can always start.
    pub const ALWAYS_FREE: usize = FREE_BYTES;

    /// Sets aside what a scan is expected to need. None if there is no room now.
    pub fn allow(&self, bytes: usize) -> Option<Allowance> {
        let beyond_free = bytes.saturating_sub(FREE_BYTES).min(MOST_SET_ASIDE);
        let set_aside = self.0.clone().try_acquire_many_owned(beyond_free as u32).ok()?;
        let balance = Balance { set_aside, used: 0, peak: 0, largest_read: 0, kept: Vec::new() };
        Some(Allowance(Account { balance: balance.into(), exhausted: CancellationToken::new() }.into()))
    }
}

impl Allowance {
    /// For a visit that shares memory with no other. It never runs out, and holds near copies as one all the same.
    pub(super) fn unlimited() -> Self {
        ScanMemory::default().allow(usize::MAX).expect("nobody else has set any aside")
    }

    /// Runs a scan that fetches under this allowance. None if it ran out of room.
    pub async fn run<T>(&self, scan: impl Future<Output = T>) -> Option<T> {
        self.0.exhausted.run_until_cancelled(scan).await
    }

    /// What to set aside the next time, for a scan as this many identities.
    pub fn needed(&self, identities: usize) -> usize {
        let Balance { peak, largest_read, .. } = *self.0.balance.lock();
        if self.0.exhausted.is_cancelled() { (2 * peak).max(largest_read * identities) } else { peak }
    }
}

impl InFlight {
    pub fn under(allowance: Option<&Allowance>) -> Self {
        Self { allowance: allowance.cloned(), bytes: 0 }
    }

    /// About how long this body will be, by the scan's earlier ones.
    pub fn likely_bytes(&self) -> usize {
        let Some(Allowance(account)) = &self.allowance else { return 0 };
        let largest = account.balance.lock().kept.iter().map(|body| body.size()).max().unwrap_or(0);
        largest + largest / 64
    }

    /// Never returns if there is no room, since the whole scan is then dropped.
    pub async fn grow(&mut self, bytes: usize) {
        let Some(Allowance(account)) = &self.allowance else { return };
        self.bytes += bytes;
        if !account.balance.lock().take(bytes, self.bytes) {
            account.exhausted.cancel();
            std::future::pending().await
        }
    }

    /// The scan goes on holding these bytes, as their differences from an earlier body if those are few.
    pub fn keep(self, bytes: Bytes) -> Body {
        let Some(Allowance(account)) = &self.allowance else { return Body::new(bytes) };
        let mut balance = account.balance.lock();
        let length = bytes.len();
        let body = Body::like(bytes, &balance.kept);
        if let Some(same) = balance.kept.iter().find(|kept| kept.sha256() == body.sha256()) {
            return same.clone();
        }
        let nearest = Body::nearest(length, &balance.kept);
        let held = nearest.and_then(|base| body.against(base, length / NEAR_COPY_SHARE)).unwrap_or_else(|| {
            balance.kept.push(body.clone());
            body
        });
        balance.used += held.own_bytes().len();
        held
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(Allowance(account)) = &self.allowance {
            account.balance.lock().used -= self.bytes;
        }
    }
}

impl Balance {
    fn take(&mut self, bytes: usize, read_so_far: usize) -> bool {
        self.used += bytes;
        self.peak = self.peak.max(self.used);
        self.largest_read = self.largest_read.max(read_so_far);
        let lacking = self.used.saturating_sub(FREE_BYTES + self.set_aside.num_permits());
        match self.set_aside.semaphore().clone().try_acquire_many_owned(lacking as u32) {
            Ok(more) => self.set_aside.merge(more),
            Err(_) => return self.set_aside.num_permits() >= MOST_SET_ASIDE,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(allowance: &Allowance, megabytes: usize) -> Option<()> {
        allowance.run(InFlight::under(Some(allowance)).grow(megabytes << 20)).await
    }

    #[test]
    fn near_copies_are_held_as_one_and_read_back_whole() {
        let allowance = ScanMemory::default().allow(0).unwrap();
        let page: String = (0..20_000).map(|row| format!("<p>{row}")).collect();
        for nonce in 0..20 {
            let body = Body::new(format!("<!-- {nonce} -->{page}"));
            let kept = InFlight::under(Some(&allowance)).keep(body.bytes());
            assert_eq!((kept.sha256(), kept.bytes()), (body.sha256(), body.bytes()));
        }
        assert!(allowance.0.balance.lock().used < page.len() + 2000);
    }

    #[tokio::test]
    async fn an_unlimited_allowance_never_runs_out() {
        assert_eq!(read(&Allowance::unlimited(), 500).await, Some(()));
    }

    #[tokio::test]
    async fn a_scan_without_room_is_given_up_and_succeeds_once_its_need_is_set_aside() {
        let memory = ScanMemory::default();
        let first = memory.allow(0).unwrap();
        let second = memory.allow(0).unwrap();
        assert_eq!([read(&first, 90).await, read(&second, 10).await], [Some(()), None]);
        let needed = second.needed(20);
        assert!(memory.allow(needed).is_none() && read(&memory.allow(0).unwrap(), 1).await.is_some());
        drop(first);
        assert_eq!(read(&memory.allow(needed).unwrap(), 200).await, Some(()));
    }
}
