//! The file that holds a whole library: a line that names the format, an item a line, and a line that counts them.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use preflight_proto::v1::Item;
use serde_json::{Value, json};

const FORMAT: &str = "preflightLibraryFormat";
const VERSION: u64 = 1;
const COUNT: &str = "itemCount";
/// No larger item fits in a message, even with every byte escaped.
const MAX_LINE_BYTES: u64 = 96 << 20;
const NOT_AN_EXPORT: &str = "it is not a file that `preflight library export` wrote";
const CUT_SHORT: &str = "it is cut short, and nothing was imported; export it again";

pub fn first_line() -> String {
    format!("{}\n", json!({FORMAT: VERSION}))
}

pub fn line(item: &Item) -> serde_json::Result<String> {
    Ok(serde_json::to_string(item)? + "\n")
}

pub fn last_line(items: u64) -> String {
    format!("{}\n", json!({COUNT: items}))
}

/// Reads one item at a time. An error says what is wrong with the file.
pub struct Reader<'a> {
    text: Box<dyn BufRead + 'a>,
    line: String,
    number: u64,
    items: u64,
}

impl<'a> Reader<'a> {
    pub fn open(bytes: impl Read + 'a) -> Result<Self, String> {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut reader = Self { text: Box::new(BufReader::new(text)), line: String::new(), number: 0, items: 0 };
        if !reader.advance()? {
            return Err("it is empty".to_owned());
        }
        match reader.field(FORMAT) {
            Some(VERSION) => Ok(reader),
            Some(found) if found > VERSION => Err(format!(
                "it has format {found}, and this version of Preflight reads up to format {VERSION}; upgrade Preflight"
            )),
            _ => Err(NOT_AN_EXPORT.to_owned()),
        }
    }

    /// The next item, or `None` once the file has proved to be whole.
    pub fn item(&mut self) -> Result<Option<Item>, String> {
        if !self.advance()? {
            return Err(CUT_SHORT.to_owned());
        }
        let error = match serde_json::from_str(&self.line) {
            Ok(item) => {
                self.items += 1;
                return Ok(Some(item));
            }
            Err(error) => error,
        };
        match self.field(COUNT) {
            None if error.is_eof() && !self.advance()? => Err(CUT_SHORT.to_owned()),
            None => Err(self.at_line(error.to_string().replace("at line 1 ", "at "))),
            Some(count) if count != self.items => Err(self.at_line(format!("{COUNT} is {count}, not {}", self.items))),
            Some(_) if self.advance()? => Err(self.at_line("more follows its end; import one export at a time")),
            Some(_) => Ok(None),
        }
    }

    pub fn at_line(&self, fault: impl std::fmt::Display) -> String {
        format!("line {}: {fault:.200}", self.number)
    }

    fn field(&self, name: &str) -> Option<u64> {
        serde_json::from_str::<Value>(&self.line).ok()?.get(name)?.as_u64()
    }

    /// Moves to the next line that is not blank, and says whether there is one.
    fn advance(&mut self) -> Result<bool, String> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.text.by_ref().take(MAX_LINE_BYTES).read_line(&mut self.line) {
                Ok(0) => return Ok(false),
                Ok(bytes) if bytes as u64 == MAX_LINE_BYTES => return Err(self.at_line("it is longer than 96 MiB")),
                Ok(_) if self.line.trim().is_empty() => {}
                Ok(_) => return Ok(true),
                Err(error) => return Err(self.at_line(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::{Note, item};

    use super::*;

    fn note() -> Item {
        Item { item: Some(item::Item::Note(Note { text: "é\r\n".into(), ..Note::default() })) }
    }

    fn file() -> String {
        [first_line(), line(&note()).unwrap(), line(&note()).unwrap(), last_line(2)].concat()
    }

    fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Item>, String> {
        let mut reader = Reader::open(bytes.as_ref())?;
        std::iter::from_fn(|| reader.item().transpose()).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let windows = format!("\u{feff}{}\r\n", file().replace('\n', "\r\n"));
        let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [file().as_bytes(), file().trim_end().as_bytes(), windows.as_bytes(), &wide] {
            assert_eq!(read(bytes), Ok(vec![note(), note()]));
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused() {
        let file = file();
        for length in 0..file.trim_end().len() {
            assert!(read(&file.as_bytes()[..length]).is_err(), "{length}");
        }
        assert_eq!(read(&file[..file.len() - 5]), Err(CUT_SHORT.to_owned()));
    }

    #[test]
    fn other_faults_are_named() {
        for (text, fault) in [
            (file().replacen(":1}", ":2}", 1), "upgrade Preflight"),
            (file().replacen(&line(&note()).unwrap(), "", 1), "line 3: itemCount is 2, not 1"),
            (file().replacen("text", "txet", 1), "line 2: unknown field `txet`"),
            (file().repeat(2), "line 5: more follows"),
            ("kind: Job\n".to_owned(), NOT_AN_EXPORT),
        ] {
            let refusal = read(text).unwrap_err();
            assert!(refusal.contains(fault), "{refusal}");
        }
    }
}
