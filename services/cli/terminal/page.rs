//! Lines of styled text. All text passes through here, so nothing from a log or manifest can drive the terminal.

use console::{Style, measure_text_width, strip_ansi_codes};

#[derive(Default)]
pub struct Page {
    lines: Vec<Vec<(String, Style)>>,
}

impl Page {
    /// One line, made of styled parts.
    pub fn parts<'a>(&mut self, parts: impl IntoIterator<Item = (&'a str, &'a Style)>) -> &mut Self {
        self.lines.push(parts.into_iter().map(|(text, style)| (harmless(text), style.clone())).collect());
        self
    }

    /// Indented text, of any number of lines.
    pub fn text(&mut self, indent: usize, style: &Style, text: &str) -> &mut Self {
        for line in text.lines() {
            self.parts([(" ".repeat(indent).as_str(), &Style::new()), (line, style)]);
        }
        self
    }

    /// Text after a label, with later lines aligned under the first. Empty text adds nothing.
    pub fn labelled(&mut self, indent: usize, (label, style): (&str, &Style), text: &str) -> &mut Self {
        let (plain, mut lines) = (Style::new(), text.lines());
        if let Some(first) = lines.next() {
            self.parts([(" ".repeat(indent).as_str(), &plain), (label, style), (first, &plain)]);
        }
        lines.fold(self, |page, line| page.text(indent + measure_text_width(label), &plain, line))
    }

    /// A row of a list of facts.
    pub fn field(&mut self, indent: usize, name: &str, value: &str) -> &mut Self {
        self.labelled(indent, (&format!("{name:<11} "), &Style::new().dim()), value)
    }

    /// An empty line, unless nothing or another one comes before.
    pub fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(Vec::new());
        }
        self
    }

    pub fn heading(&mut self, text: &str) -> &mut Self {
        self.gap().text(0, &Style::new().bold(), text)
    }

    /// Aligned columns, as kubectl prints them.
    pub fn table<const N: usize>(&mut self, indent: usize, titles: [&str; N], rows: Vec<[String; N]>) -> &mut Self {
        let rows: Vec<_> =
            [titles.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(|cell| harmless(&cell))).collect();
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
        for (index, row) in rows.iter().enumerate() {
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| console::pad_str(cell, width + 3, console::Alignment::Left, None));
            let style = if index == 0 { Style::new().dim() } else { Style::new() };
            self.text(indent, &style, cells.collect::<String>().trim_end());
        }
        self
    }

    pub fn render(&self, colours: bool) -> String {
        let mut text = String::new();
        for line in &self.lines {
            text.extend(line.iter().map(|(part, style)| style.apply_to(part).force_styling(colours).to_string()));
            text.push('\n');
        }
        text
    }
}

/// Lines that show as they are written, in a page or in XML as on a terminal.
pub fn inert(text: &str) -> String {
    text.lines().map(harmless).collect::<Vec<_>>().join("\n")
}

/// Drops colour codes, and spells out other control characters, those that reorder text, and those that XML forbids.
fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in strip_ansi_codes(text).chars() {
        match character {
            '\t' => shown.push_str("    "),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                shown.extend(character.escape_unicode())
            }
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_log_cannot_drive_the_terminal() {
        let log = "\x1b[31mred\x1b[0m\x1b[2J\x1b]0;title\x07 over\rwritten \u{9b}1A \u{202e}x\0\nnext";
        let shown = Page::default().text(2, &Style::new(), log).table(0, ["A"], vec![[log.to_owned()]]).render(false);
        assert!(shown.chars().all(|c| c == '\n' || !c.is_control() && c != '\u{202e}'), "{shown:?}");
        assert!(shown.starts_with("  red") && shown.contains("over\\rwritten") && shown.contains("\n  next\n"));
    }
}
