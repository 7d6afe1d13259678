//! Lets callers who ask the same question at once share an answer, without ever being given a stale one.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::lanes::Lanes;

pub(crate) struct Batches<T> {
    /// The latest answer to each question, and when work on it began.
    lanes: Lanes<Option<(u64, T)>>,
    clock: AtomicU64,
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self { lanes: Lanes::default(), clock: AtomicU64::default() }
    }
}

impl<T: Clone> Batches<T> {
    /// The result of `work`, or of another caller's that began after this call did. So a failure that was recorded
    /// before the call always counts.
    pub(crate) async fn answer(&self, question: &[u8], work: impl Future<Output = T>) -> T {
        let asked = self.tick();
        let mut latest = self.lanes.enter(question).await;
        match &*latest {
            Some((began, answer)) if *began > asked => answer.clone(),
            _ => latest.insert((self.tick(), work.await)).1.clone(),
        }
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::SeqCst)
    }
}

#[tokio::test]
async fn an_answer_is_shared_only_with_those_who_asked_before_it_was_begun() {
    let batches = Batches::default();
    let ask = |question: &'static str, answer| {
        batches.answer(question.as_bytes(), async move {
            tokio::task::yield_now().await;
            answer
        })
    };
    let answers = futures::future::join_all([ask("a", 1), ask("a", 2), ask("a", 3), ask("b", 4)]).await;
    assert_eq!((answers, ask("a", 5).await), (vec![1, 2, 2, 4], 5));
}
