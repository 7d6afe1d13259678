//! Remembers answers for a while, in bounded memory, and asks once however many are waiting.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{sync::SetOnce, time::Instant};

const CAPACITY: usize = 4096;

type Answer<V> = Arc<SetOnce<(V, Instant)>>;

/// One that is still awaited holds too.
fn holds<V>(answer: &Answer<V>) -> bool {
    answer.get().is_none_or(|(_, until)| Instant::now() < *until)
}

pub(super) struct Memo<K, V>(Mutex<HashMap<K, Answer<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone + Send + Sync + 'static> Memo<K, V> {
    pub(super) fn has(&self, key: &K) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key).is_some_and(holds)
    }

    /// `ask` gives an answer and how long it holds. It runs to its end even if the caller leaves.
    pub(super) async fn get<F>(&self, key: K, ask: impl FnOnce() -> F) -> V
    where
        F: Future<Output = (V, Duration)> + Send + 'static,
    {
        let answer = {
            let mut answers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(answer) = answers.get(&key).filter(|answer| holds(answer)) {
                answer.clone()
            } else {
                if answers.len() >= CAPACITY {
                    answers.retain(|_, answer| holds(answer));
                    // Freeing only a few would make each later call sweep again.
                    if answers.len() > CAPACITY / 2 {
                        answers.clear();
                    }
                }
                let answer = Answer::default();
                answers.insert(key, answer.clone());
                let (asking, filled) = (ask(), answer.clone());
                tokio::spawn(async move {
                    let (value, lifetime) = asking.await;
                    filled.set((value, Instant::now() + lifetime)).ok();
                });
                answer
            }
        };
        answer.wait().await.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_never_outgrows_its_capacity() {
        let memo = Memo::default();
        for key in 0..3 * CAPACITY {
            assert_eq!(memo.get(key, || async move { (key, Duration::from_hours(1)) }).await, key);
            assert!(memo.0.lock().unwrap().len() <= CAPACITY);
        }
    }
}
