//! Keeps the start and the end of a stream, since a crash is at the end.

use encoding_rs::{Decoder, UTF_8};

/// Room for the line that says what was left out.
const NOTICE_BYTES: usize = 64;

/// One stream of one command. All the text it gives is at most `cap` bytes, and it holds little more.
pub struct Capture {
    decoder: Decoder,
    cap: usize,
    /// The start, as far as it has not been taken yet.
    head: String,
    head_bytes: usize,
    /// The latest of what came after the start.
    tail: String,
    text_bytes: u64,
    /// Bytes pushed, before any was replaced or left out.
    pub raw_bytes: u64,
}

impl Capture {
    pub fn new(cap: usize) -> Self {
        let (decoder, head, tail) = (UTF_8.new_decoder_without_bom_handling(), String::new(), String::new());
        Self { decoder, cap, head, head_bytes: 0, tail, text_bytes: 0, raw_bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.raw_bytes = self.raw_bytes.saturating_add(bytes.len() as u64);
        self.decode(bytes, false);
    }

    /// Counts bytes that never arrived. The count comes from the sandbox, and may be anything.
    pub fn omit(&mut self, bytes: u64) {
        self.raw_bytes = self.raw_bytes.saturating_add(bytes);
        self.text_bytes = self.text_bytes.saturating_add(bytes);
    }

    fn decode(&mut self, bytes: &[u8], last: bool) {
        // Each byte, and the few held from before, becomes at most one three-byte replacement.
        let mut text = String::with_capacity(3 * bytes.len() + 16);
        let _ = self.decoder.decode_to_string(bytes, &mut text, last);
        self.text_bytes = self.text_bytes.saturating_add(text.len() as u64);

        let room = if self.tail.is_empty() { self.cap / 2 - self.head_bytes } else { 0 };
        let (head, rest) = text.split_at(text.floor_char_boundary(room));
        self.head.push_str(head);
        self.head_bytes += head.len();
        self.tail.push_str(rest);
        if self.tail.len() > 2 * self.cap {
            self.keep_last(self.cap);
        }
    }

    fn keep_last(&mut self, bytes: usize) {
        self.tail.drain(..self.tail.ceil_char_boundary(self.tail.len().saturating_sub(bytes)));
    }

    pub fn has_text(&self) -> bool {
        !self.head.is_empty()
    }

    /// What can be shown already.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.head)
    }

    /// The rest, and whether anything was left out.
    pub fn finish(mut self) -> (String, bool) {
        self.decode(&[], true);
        if self.text_bytes <= self.cap as u64 {
            return (self.head + &self.tail, false);
        }
        self.keep_last(self.cap - self.head_bytes - NOTICE_BYTES);
        let left_out = self.text_bytes - (self.head_bytes + self.tail.len()) as u64;
        (format!("{}\n[... {left_out} bytes truncated ...]\n{}", self.head, self.tail), true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn however_it_is_split_a_stream_keeps_its_ends_within_the_cap(
            text in "[a€é𝄞\n]{0,500}",
            noise in prop::collection::vec(any::<u8>(), 0..4),
            step in 1..700usize,
        ) {
            let bytes = [text.as_bytes(), &noise].concat();
            let whole = String::from_utf8_lossy(&bytes);
            let (mut capture, mut kept) = (Capture::new(256), String::new());
            for chunk in bytes.chunks(step) {
                capture.push(chunk);
                prop_assert!(capture.tail.len() <= 512);
                kept += &capture.take();
            }
            let (rest, truncated) = capture.finish();
            kept += &rest;

            prop_assert_eq!(truncated, whole.len() > 256);
            prop_assert!(kept.len() <= 256);
            if truncated {
                let (head, rest) = kept.split_once("\n[... ").unwrap();
                let (count, tail) = rest.split_once(" bytes truncated ...]\n").unwrap();
                prop_assert!(whole.starts_with(head) && head.len() > 124);
                prop_assert!(whole.ends_with(tail) && tail.len() > 60);
                prop_assert_eq!(head.len() + count.parse::<usize>().unwrap() + tail.len(), whole.len());
            } else {
                prop_assert_eq!(kept, whole);
            }
        }
    }
}
