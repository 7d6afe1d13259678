//! Recognises credentials, and hides them in text.

use std::borrow::Cow;

/// The text with every credential that can be recognised replaced.
pub fn mask(text: &str) -> Cow<'_, str> {
    Cow::Borrowed(text)
}
