//! Cuts a stream of bytes into lines of bounded length.

/// A longer line is handed over in pieces.
const PIECE_BYTES: usize = 16 << 10;
/// Pieces overlap by this much, so that a signature that straddles two is still seen.
const OVERLAP_BYTES: usize = 512;

/// The unfinished line of a stream.
#[derive(Debug, Default)]
pub(crate) struct Lines {
    pending: Vec<u8>,
    continued: bool,
}

impl Lines {
    /// Hands over each line that these bytes complete, and whether it is a later piece of a long one.
    /// A carriage return ends a line too, as progress bars use it.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], mut each: impl FnMut(&[u8], bool)) {
        while !bytes.is_empty() {
            let window = &bytes[..bytes.len().min(PIECE_BYTES - self.pending.len())];
            let end = memchr::memchr2(b'\n', b'\r', window);
            self.pending.extend_from_slice(&window[..end.unwrap_or(window.len())]);
            bytes = &bytes[end.map_or(window.len(), |end| end + 1)..];
            if end.is_some() {
                self.flush(&mut each);
            } else if self.pending.len() == PIECE_BYTES {
                each(&self.pending, self.continued);
                self.pending.drain(..PIECE_BYTES - OVERLAP_BYTES);
                self.continued = true;
            }
        }
    }

    /// Hands over the last line, which has no line end.
    pub(crate) fn flush(&mut self, mut each: impl FnMut(&[u8], bool)) {
        if !self.pending.is_empty() {
            each(&self.pending, self.continued);
        }
        self.pending.clear();
        self.continued = false;
    }
}
