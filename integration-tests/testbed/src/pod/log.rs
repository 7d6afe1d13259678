//! A container's log. Repeated text is kept once, so a log of gigabytes costs a few bytes.

use std::io::Write;

use bytes::Bytes;
use futures::{Stream, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

const BATCH_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub(crate) struct Log(watch::Sender<Content>);

#[derive(Default)]
struct Content {
    entries: Vec<Entry>,
    ended: bool,
    unavailable: bool,
    /// Streams that opened under an earlier number end.
    generation: u32,
}

/// Copies of a line, or of part of one, a nanosecond apart.
struct Entry {
    time: Timestamp,
    text: Bytes,
    copies: u64,
}

impl Entry {
    fn time_of(&self, copy: u64) -> Timestamp {
        self.time + SignedDuration::from_nanos(copy as i64)
    }
}

#[derive(Default)]
pub(crate) struct Query {
    pub follow: bool,
    pub timestamps: bool,
    pub since: Option<Timestamp>,
    pub tail_lines: Option<u64>,
    pub limit_bytes: Option<u64>,
}

impl Log {
    pub fn write(&self, bytes: &Bytes) {
        bytes.split_inclusive(|byte| *byte == b'\n').for_each(|line| self.repeat(bytes.slice_ref(line), 1));
    }

    /// `text` holds no newline before its end.
    pub fn repeat(&self, text: Bytes, copies: u64) {
        self.0.send_modify(|content| {
            let earliest = content.entries.last().map_or(Timestamp::MIN, |last| last.time_of(last.copies));
            content.entries.push(Entry { time: Timestamp::now().max(earliest), text, copies });
        });
    }

    pub fn end(&self) {
        self.0.send_modify(|content| content.ended = true);
    }

    pub fn drop_streams(&self) {
        self.0.send_modify(|content| content.generation += 1);
    }

    pub fn set_available(&self, available: bool) {
        self.0.send_modify(|content| content.unavailable = !available);
    }

    /// What has been written so far, as text.
    pub fn read(&self, query: Query) -> String {
        let content = self.0.borrow();
        let mut cursor = Cursor::new(&content, query);
        let batches = std::iter::from_fn(|| Some(cursor.next_batch(&content)).filter(|batch| !batch.is_empty()));
        String::from_utf8_lossy(&batches.collect::<Vec<_>>().concat()).into_owned()
    }

    /// `None` while the log is unavailable.
    pub fn stream(&self, query: Query) -> Option<impl Stream<Item = Bytes> + Send + use<>> {
        let content = self.0.borrow();
        if content.unavailable {
            return None;
        }
        let generation = content.generation;
        let start = (self.0.subscribe(), Cursor::new(&content, query));
        Some(stream::unfold(start, move |(mut changes, mut cursor)| async move {
            loop {
                let (batch, last) = {
                    let content = changes.borrow_and_update();
                    if content.generation != generation {
                        return None;
                    }
                    (cursor.next_batch(&content), content.ended || !cursor.query.follow || cursor.allowance == 0)
                };
                if !batch.is_empty() {
                    return Some((Bytes::from(batch), (changes, cursor)));
                }
                if last || changes.changed().await.is_err() {
                    return None;
                }
            }
        }))
    }
}

struct Cursor {
    query: Query,
    entry: usize,
    copy: u64,
    mid_line: bool,
    allowance: u64,
}

impl Cursor {
    fn new(content: &Content, query: Query) -> Self {
        let (entry, copy) = query.tail_lines.map_or((0, 0), |lines| start_of_tail(&content.entries, lines));
        Self { entry, copy, mid_line: false, allowance: query.limit_bytes.unwrap_or(u64::MAX), query }
    }

    fn next_batch(&mut self, content: &Content) -> Vec<u8> {
        let mut batch = Vec::new();
        while let Some(entry) = content.entries.get(self.entry).filter(|_| batch.len() < BATCH_BYTES) {
            if self.copy == entry.copies {
                (self.entry, self.copy) = (self.entry + 1, 0);
                continue;
            }
            if self.query.since.is_none_or(|since| entry.time_of(self.copy) >= since) {
                if self.query.timestamps && !self.mid_line {
                    write!(batch, "{:.9} ", entry.time_of(self.copy)).unwrap();
                }
                batch.extend_from_slice(&entry.text);
                self.mid_line = !entry.text.ends_with(b"\n");
            }
            self.copy += 1;
        }
        batch.truncate(self.allowance.try_into().unwrap_or(usize::MAX));
        self.allowance -= batch.len() as u64;
        batch
    }
}

/// The place just after the newline that comes before the last `lines` lines.
fn start_of_tail(entries: &[Entry], mut lines: u64) -> (usize, u64) {
    for (index, entry) in entries.iter().enumerate().rev().filter(|(_, entry)| entry.text.ends_with(b"\n")) {
        if entry.copies > lines {
            return (index, entry.copies - lines);
        }
        lines -= entry.copies;
    }
    (0, 0)
}
