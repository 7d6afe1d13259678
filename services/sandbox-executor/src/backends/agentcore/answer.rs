//! Reads the helper's answer to one request. The microVM is not trusted, so all that is kept of it is bounded.

use base64::prelude::{BASE64_STANDARD, Engine};
use preflight_aws::agentcore::{Event, Events, Stop};

use super::Fault;
use crate::backend::{Ending, Output};

/// The helper writes lines of about 64 KiB.
const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_COMPLAINT_BYTES: usize = 2000;

/// How a request ended.
pub enum End {
    Ran(Ending),
    Refused(String),
}

pub enum Piece {
    Output(Output),
    End(End),
}

pub struct Answer {
    events: Events,
    text: String,
    /// How much of `text` has been read.
    read: usize,
    complaint: String,
    end: Option<End>,
}

impl Answer {
    pub fn new(events: Events) -> Self {
        Self { events, text: String::new(), read: 0, complaint: String::new(), end: None }
    }

    /// The end is given only once AWS has confirmed it.
    pub async fn next(&mut self) -> Result<Piece, Fault> {
        loop {
            while let Some((line, _)) = self.text[self.read..].split_once('\n') {
                self.read += line.len() + 1;
                match parse(line)? {
                    Some(Piece::End(end)) => self.end = Some(end),
                    Some(output) => return Ok(output),
                    None => {}
                }
            }
            self.text.drain(..std::mem::take(&mut self.read));
            if self.text.len() > MAX_LINE_BYTES {
                return Err(garbled());
            }
            match self.events.next().await? {
                Event::Output { stdout, stderr } => {
                    self.text += &stdout;
                    self.complaint += &stderr;
                    self.complaint.truncate(self.complaint.floor_char_boundary(MAX_COMPLAINT_BYTES));
                }
                // The helper reports a command's own timeout. This is the helper's, and the command may live on.
                Event::Stop(Stop::TimedOut) => return Err(Fault::Stalled),
                Event::Stop(Stop::Exited(code)) => {
                    let failed = || format!("its helper exited with {code}: {:?}", self.complaint.trim());
                    return self
                        .end
                        .take()
                        .filter(|_| code == 0)
                        .map(Piece::End)
                        .ok_or_else(|| Fault::Session(failed()));
                }
            }
        }
    }

    /// All of an answer that is at most `max_bytes` of data, or else the reason for its refusal.
    pub async fn collect(mut self, max_bytes: usize) -> Result<Result<Vec<u8>, String>, Fault> {
        let mut all = Vec::new();
        loop {
            match self.next().await? {
                Piece::Output(Output::Stdout(data)) if all.len() + data.len() <= max_bytes => all.extend(data),
                Piece::End(End::Ran(Ending::Exited(0))) => return Ok(Ok(all)),
                Piece::End(End::Refused(reason)) => return Ok(Err(reason)),
                _ => return Err(garbled()),
            }
        }
    }
}

fn parse(line: &str) -> Result<Option<Piece>, Fault> {
    let (word, value) = line.split_once(' ').ok_or_else(garbled)?;
    let data = || BASE64_STANDARD.decode(value).map_err(|_| garbled());
    let count = || value.parse::<u64>().map_err(|_| garbled());
    Ok(Some(match word {
        "alive" => return Ok(None),
        "out" => Piece::Output(Output::Stdout(data()?.into())),
        "err" => Piece::Output(Output::Stderr(data()?.into())),
        "out-omitted" => Piece::Output(Output::Omitted { stdout: count()?, stderr: 0 }),
        "err-omitted" => Piece::Output(Output::Omitted { stdout: 0, stderr: count()? }),
        "exit" => Piece::End(End::Ran(Ending::Exited(value.parse::<u8>().map_err(|_| garbled())?.into()))),
        "timeout" => Piece::End(End::Ran(Ending::TimedOut)),
        "refused" => Piece::End(End::Refused(String::from_utf8_lossy_owned(data()?))),
        "replaced" => return Err(Fault::Replaced),
        _ => return Err(garbled()),
    }))
}

pub fn garbled() -> Fault {
    Fault::Session("its helper's answer cannot be read".into())
}
