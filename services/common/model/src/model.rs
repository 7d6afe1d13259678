//! What an agent needs of a model.

use async_trait::async_trait;

use crate::{Conversation, Price, Reply};

/// A language model, or a transcript that stands in for one.
#[async_trait]
pub trait Model: Send + Sync {
    /// The next reply. Transient failures have been retried by the time this fails. Dropping the future is safe.
    async fn reply(&self, conversation: &Conversation) -> Result<Reply, ModelError>;

    /// What answers, for provenance: `PROVIDER/MODEL`, or `script`.
    fn name(&self) -> String;

    /// What its tokens cost, if that is known.
    fn price(&self) -> Option<Price> {
        None
    }
}

/// Why there is no reply. None of these says anything about a candidate.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ModelError {
    /// The provider could not be reached, refused the request, or sent something that is not a reply.
    #[error("the model did not answer: {0}")]
    Transport(String),
    /// The transcript has no more replies.
    #[error("the script {script} ends after {replies} replies, and the agent asked for another")]
    ScriptExhausted {
        /// Its file.
        script: String,
        /// How many it holds.
        replies: usize,
    },
    /// A reply came, but could not be added to the recording.
    #[error("cannot record the transcript: {0}")]
    Recording(String),
}
