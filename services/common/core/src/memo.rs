//! Remembers the latest results of a pure function, by a hash of its arguments.
//!
//! A job is read and reshaped by the generator and again by the checker, and callers send the same job many times.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// The most bytes of manifest whose results are kept. The latest is kept whatever its size.
const MAX_BYTES: usize = 3 << 20;
/// What a result weighs beyond its manifest: the launcher, mostly.
const OVERHEAD_BYTES: usize = 48 << 10;

/// Stands for some arguments, without holding any credential that they did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    hash: [u8; 32],
    bytes: usize,
}

impl Key {
    pub(crate) fn of(text: &str) -> Self {
        Self { hash: blake3::hash(text.as_bytes()).into(), bytes: text.len() + OVERHEAD_BYTES }
    }

    /// The key with one more argument.
    pub(crate) fn and(self, text: &str) -> Self {
        let hash = blake3::keyed_hash(&self.hash, text.as_bytes()).into();
        Self { hash, bytes: self.bytes + text.len() }
    }
}

/// The most recently used results, the latest first.
pub(crate) struct Memo<T>(Mutex<VecDeque<(Key, T)>>);

impl<T: Clone> Memo<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Key, T)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn recall(&self, key: Key) -> Option<T> {
        let mut kept = self.lock();
        let place = kept.iter().position(|(known, _)| *known == key)?;
        let found = kept.remove(place)?;
        let result = found.1.clone();
        kept.push_front(found);
        Some(result)
    }

    /// An error is not kept.
    pub(crate) fn get_or_make<E>(&self, key: Key, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        if let Some(result) = self.recall(key) {
            return Ok(result);
        }
        let result = make()?;
        let mut kept = self.lock();
        kept.push_front((key, result.clone()));
        let mut bytes = 0;
        let fitting = kept.iter().take_while(|(key, _)| {
            bytes += key.bytes;
            bytes <= MAX_BYTES
        });
        let fitting = fitting.count().max(1);
        let forgotten = kept.split_off(fitting);
        // Freeing them takes a while, and needs no lock.
        drop((kept, forgotten));
        Ok(result)
    }
}

#[test]
fn the_least_recently_used_result_is_forgotten_first() {
    let memo = Memo::new();
    let key = |name: &str| Key::of(&"x".repeat(MAX_BYTES / 3)).and(name);
    let get = |name, result| memo.get_or_make(key(name), || Ok::<_, ()>(result)).unwrap();
    assert_eq!([get("a", 1), get("b", 2), get("a", 3), get("c", 4), get("a", 5), get("b", 6)], [1, 2, 1, 4, 1, 6]);
}
