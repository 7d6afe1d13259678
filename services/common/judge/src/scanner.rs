//! Reads a log as it streams by, in bounded memory.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use preflight_core::{expectation::Expectation, shape::Platform};
use regex::bytes::Regex;

use crate::{
    Cause, evidence,
    excerpt::head,
    lines::Lines,
    log::{Force, Hit, Log, NEAR, Reach, Sighting},
    observations::Millis,
    signatures::{LOGS, NOTICES, STATUSES, pattern},
};

const TAIL_LINES: usize = 20;
const EXCERPT_LINES: usize = 10;
/// More than is ever shown, so that a credential at the edge of what is shown is still whole when it is masked.
const KEPT_LINE_BYTES: usize = 700;
const MAX_HITS: usize = 12;
/// Launchers that may start in one log beyond those that owe evidence.
const SPARE_STARTS: usize = 64;
/// How many lines after the first fatal one may still add to its cause.
const AFTERMATH: u64 = 40;
/// The launcher's word that the trainer has failed, with its status. The process may not end for minutes.
const FAILED: &str = "PREFLIGHT_FAILED ";
/// XLA's word that a wait which it had warned of is over.
const UNSTUCK: &str = "Thread is unstuck";
const TRACEBACK: &str = "Traceback (most recent call last):";

struct Syntax {
    colour: Regex,
    /// What torchrun, mpirun, Ray, srun, pdsh or a timestamper puts before a relayed line.
    prefix: Regex,
    mild: Regex,
    severe: Regex,
    /// Words by which a log line introduces the traceback that follows it.
    introduces: Regex,
    /// Python's own headings for an exception that it swallowed.
    swallowed: Regex,
    chained: Regex,
    exception: Regex,
}

static SYNTAX: LazyLock<Syntax> = LazyLock::new(|| Syntax {
    colour: pattern(r"\x1b\[[0-9;?]*[ -/]*[@-~]"),
    prefix: pattern(
        r"^(?:(?:\[[^\]]*\](?:<std(?:out|err)>)?:?|\([^()]*pid=[^()]*\)|\d{4}-\d\d-\d\d[T ][\d:.,]+Z?| *[\w.-]*\d:) ?)+",
    ),
    mild: pattern(
        r#"(?:^|[\s:\]])[IW]\d{4} \d|: [IW] |\[[IW][ \d]|(?:^|[^\w=])(?:WARNING|INFO|DEBUG)\b|Warning\b|^(?i:warn)|\[WARN"#,
    ),
    severe: pattern(r"(?:^|[\s:\]])[EF]\d{4} \d|: [EF] |\[[EF][ \d]|\b(?:ERROR|CRITICAL|FATAL)\b"),
    introduces: pattern(
        r"(?i)fail|error|exception|could ?n.t|cannot|can't|unable|unavailable|not (?:available|found|installed)|retry|ignor|fall(?:ing)? ?back|skip|caught|continu|optional|disabl|:\s*$",
    ),
    swallowed: pattern(r"^(?:Exception ignored\b|Error in atexit|--- Logging error ---|Error processing line \d+ of )"),
    chained: pattern(r"^(?:During handling of the above exception|The above exception was the direct cause)"),
    exception: pattern(r"^(?:\w+\.)*[A-Z]\w*(?:Error|Exception): "),
});

/// What all the logs of one run are read for.
#[derive(Debug)]
pub struct Rules {
    platform: Platform,
    nonce: String,
    processes: u32,
    step: Option<regex::Regex>,
}

impl Rules {
    /// Fails if the recipe's pattern for a step is not a regular expression. The first call compiles the signatures.
    pub fn new(expectation: &Expectation, nonce: &str) -> Result<Arc<Self>, regex::Error> {
        LazyLock::force(&LOGS);
        LazyLock::force(&NOTICES);
        LazyLock::force(&STATUSES);
        LazyLock::force(&SYNTAX);
        let step = expectation.step.as_ref().map(|step| regex::Regex::new(&step.pattern)).transpose()?;
        Ok(Arc::new(Self {
            platform: expectation.platform,
            nonce: nonce.to_owned(),
            processes: expectation.processes,
            step,
        }))
    }
}

/// Reads one container's log. How the bytes are split between calls makes no difference.
#[derive(Debug)]
pub struct Scanner {
    lines: Lines,
    reader: Reader,
}

#[derive(Debug)]
struct Reader {
    rules: Arc<Rules>,
    log: Log,
    /// The force of the traceback being read.
    traceback: Option<Force>,
    /// That of the one before, which a chained exception inherits.
    last_traceback: Option<Force>,
    highest_step: Option<u64>,
    /// The start lines of launchers.
    starts: BTreeSet<u64>,
    now: Millis,
    news: bool,
}

impl Scanner {
    /// A scanner at the start of a log.
    pub fn new(rules: Arc<Rules>) -> Self {
        let reader = Reader {
            rules,
            log: Log::default(),
            traceback: None,
            last_traceback: None,
            highest_step: None,
            starts: BTreeSet::new(),
            now: 0,
            news: false,
        };
        Self { lines: Lines::default(), reader }
    }

    /// Reads the next bytes, and says whether they hold anything that the judge should see.
    pub fn feed(&mut self, bytes: &[u8], now: Millis) -> bool {
        self.reader.now = now;
        self.lines.feed(bytes, |line, continued| self.reader.read(line, continued));
        std::mem::take(&mut self.reader.news)
    }

    /// Ends the log.
    pub fn close(&mut self, reach: Reach) {
        self.lines.flush(|line, continued| self.reader.read(line, continued));
        let Reader { log, starts, .. } = &mut self.reader;
        // The kubelet serves only a log's current file, and does not say that there were others.
        let mut named = log.evidence.iter().filter_map(|line| evidence::start(&line.text));
        log.reach = match reach {
            Reach::Whole if named.any(|start| !starts.contains(&start)) => {
                Reach::Lost("its start is missing, as after rotation or a pipe through `tail`".to_owned())
            }
            reach => reach,
        };
    }

    /// What the log has shown so far.
    pub fn log(&self) -> &Log {
        &self.reader.log
    }
}

fn without_prefix(line: &str) -> &str {
    SYNTAX.prefix.find(line.as_bytes()).and_then(|prefix| line.get(prefix.end()..)).unwrap_or(line)
}

/// Whether a line of a traceback is a frame of what starts the program.
fn is_top_frame(line: &str) -> bool {
    line.contains("File \"") && line.contains("runpy")
        || line.contains("File \"/preflight/launcher.py\"") && line.ends_with(", in <module>")
}

/// Whether the line's writer marked it as less than an error. The first mark counts, as later ones are quoted.
fn is_mild(line: &str) -> bool {
    let start = head(line, 160).as_bytes();
    let severe = SYNTAX.severe.find(start).map_or(usize::MAX, |found| found.start());
    !SYNTAX.exception.is_match(without_prefix(line).as_bytes())
        && SYNTAX.mild.find(start).is_some_and(|mild| mild.start() < severe)
}

impl Reader {
    fn read(&mut self, bytes: &[u8], continued: bool) {
        let plain = match memchr::memchr(0x1b, bytes) {
            Some(_) => SYNTAX.colour.replace_all(bytes, &b""[..]),
            None => Cow::Borrowed(bytes),
        };
        let text = String::from_utf8_lossy(&plain);
        let line = text.trim_end();
        let body = without_prefix(line);
        let indented = body.starts_with([' ', '\t']);
        if line.is_empty() {
            return;
        }
        if !continued {
            if let Some(start) = body.strip_prefix(evidence::START_MARKER).and_then(evidence::start_id) {
                if self.starts.len() < self.rules.processes as usize + SPARE_STARTS {
                    self.starts.insert(start);
                }
                return;
            }
            if let Some(status) = body.strip_prefix(FAILED).and_then(|status| status.parse().ok()) {
                return self.read_failure(status);
            }
            self.keep(line);
            self.log.position += u64::from(!indented && !body.is_empty());
            // A shell's trace quotes its commands, and so proves nothing either way.
            if body.starts_with('+') && body.trim_start_matches('+').starts_with(' ') {
                return;
            }
            if let Some(json) = body.strip_prefix(evidence::MARKER) {
                return self.read_evidence(json);
            }
            self.read_step(line);
        }
        if body.is_empty() {
            return;
        }

        if let Some(before) = line.strip_suffix(TRACEBACK) {
            let force = self.force_of_traceback(before);
            self.traceback = Some(force);
            self.hit(Cause::Crash, force, line);
        } else if let Some(force) = self.traceback {
            self.read_traceback(line, body, force);
        } else if !self.match_signatures(line, body, None) && SYNTAX.exception.is_match(body.as_bytes()) {
            self.hit(Cause::Crash, Force::Suspect, line);
        }
    }

    fn keep(&mut self, line: &str) {
        let tail = &mut self.log.tail;
        let mut kept = if tail.len() == TAIL_LINES { tail.pop_front().unwrap_or_default() } else { String::new() };
        kept.clear();
        kept.push_str(head(line, KEPT_LINE_BYTES));
        tail.push_back(kept);
    }

    fn read_evidence(&mut self, json: &str) {
        self.news = true;
        // Ray marks a line that it takes for a repeat of another.
        let json = json.rsplit_once(" [repeated ").map_or(json, |(json, _)| json).trim();
        if !evidence::has_nonce(json, &self.rules.nonce) {
            self.log.stray_evidence = self.log.stray_evidence.saturating_add(1);
        } else if self.log.evidence.len() <= self.rules.processes as usize {
            // One more than there are processes is enough to show a repeat.
            self.log.evidence.push(Sighting { text: json.to_owned(), at: self.now });
            self.log.hits.retain(|hit| hit.force != Force::Hang);
        }
    }

    /// Whatever would explain that status at the container's end is now known to be the cause.
    fn read_failure(&mut self, status: i32) {
        if self.log.first(Force::Fatal).is_some() {
            return;
        }
        let unexplained = || {
            let text = format!("the trainer exited with {status}, after: {}", self.log.last_lines(1));
            self.sighted(Cause::of_status(status), Force::Fatal, text.trim_suffix(", after: "))
        };
        let mut hit = self.log.cause().cloned().unwrap_or_else(unexplained);
        (hit.force, hit.position, hit.line.at) = (Force::Fatal, self.log.position, self.now);
        self.log.hits.push(hit);
        self.news = true;
    }

    fn read_step(&mut self, line: &str) {
        let Some(found) = self.rules.step.as_ref().filter(|step| step.is_match(line)).and_then(|s| s.captures(line))
        else {
            return;
        };
        let group = |name| found.name(name).map(|group| group.as_str().trim());
        if group("loss").is_some_and(|loss| !loss.parse::<f64>().is_ok_and(f64::is_finite)) {
            return self.hit(Cause::NonFiniteLoss, Force::Fatal, line);
        }
        let step = group("step").and_then(|step| step.parse().ok());
        if step.is_none() || step > self.highest_step {
            self.highest_step = step;
            self.log.steps = self.log.steps.saturating_add(1);
        }
        self.log.step_seconds = group("seconds").and_then(|text| text.parse().ok()).filter(|s: &f64| s.is_finite());
        if self.log.first(Force::Fatal).is_none() {
            // Training went on, so what came before did no harm.
            for hit in self.log.hits.iter_mut().filter(|hit| hit.force == Force::Suspect) {
                (hit.cause, hit.force) = (Cause::CaughtException, Force::Warns);
            }
            self.log.hits.retain(|hit| hit.force == Force::Warns);
            self.log.hits.sort_by_key(|hit| hit.cause);
            self.log.hits.dedup_by_key(|hit| hit.cause);
        }
    }

    /// A traceback is a crash unless a logger, or Python itself, introduces it as handled.
    fn force_of_traceback(&self, same_line: &str) -> Force {
        let mut earlier = self.log.tail.iter().rev().skip(1).filter(|line| !without_prefix(line).is_empty());
        let previous = earlier.next().map_or("", String::as_str);
        let heading = without_prefix(previous).as_bytes();
        if let Some(force) = self.last_traceback.filter(|_| SYNTAX.chained.is_match(heading)) {
            return force;
        }
        let harmless = LOGS.on(self.rules.platform, previous).is_some_and(|rule| rule.cause.is_none());
        let introduced = SYNTAX.introduces.is_match(heading);
        if is_mild(same_line) || SYNTAX.swallowed.is_match(heading) || introduced && (harmless || is_mild(previous)) {
            Force::Hint
        } else if introduced && SYNTAX.severe.is_match(previous.as_bytes()) {
            Force::Suspect
        } else {
            Force::Fatal
        }
    }

    fn read_traceback(&mut self, line: &str, body: &str, force: Force) {
        if body.starts_with([' ', '\t']) || body.contains("]   ") {
            // A handled exception's trace starts at its handler. One that reaches the top has left the whole program.
            if force != Force::Fatal && is_top_frame(body) {
                self.traceback = Some(Force::Fatal);
                self.hit(Cause::Crash, Force::Fatal, line);
            }
            return;
        }
        self.last_traceback = self.traceback.take();
        let exception = self.sighted(Cause::Crash, force, line);
        let opened = |hit: &&mut Hit| (hit.cause, hit.force) == (Cause::Crash, force);
        let is_heading = |hit: &&mut Hit| hit.line.text.ends_with(TRACEBACK) || is_top_frame(&hit.line.text);
        if let Some(hit) = self.log.hits.iter_mut().find(opened).filter(is_heading) {
            let at = hit.line.at;
            *hit = exception;
            hit.line.at = at;
            self.news = true;
        }
        if force == Force::Hint {
            self.hit(Cause::CaughtException, Force::Warns, line);
        }
        self.match_signatures(line, body, Some(force));
    }

    /// Says whether any rule matched. The line of an exception has the force of its traceback.
    fn match_signatures(&mut self, line: &str, body: &str, traceback: Option<Force>) -> bool {
        if self.log.first(Force::Hang).is_some() && line.contains(UNSTUCK) {
            self.log.hits.retain(|hit| hit.force != Force::Hang);
        }
        let Some(rule) = LOGS.on(self.rules.platform, line) else { return false };
        let (Some(cause), Some(force)) = (rule.cause, rule.force) else { return true };
        let force = match traceback {
            _ if force > Force::Hint || rule.any_severity && force == Force::Fatal => force,
            Some(traceback) => traceback,
            None if !rule.any_severity && is_mild(line) => Force::Hint,
            None if SYNTAX.exception.is_match(body.as_bytes()) => force.min(Force::Suspect),
            None => force,
        };
        self.hit(cause, force, line);
        true
    }

    fn sighted(&self, cause: Cause, force: Force, line: &str) -> Hit {
        // Of a line too long to keep, the end is as likely as the start to hold what matched.
        let text = match line.len().checked_sub(2 * KEPT_LINE_BYTES) {
            Some(1..) => {
                let end = &line[line.ceil_char_boundary(line.len() - KEPT_LINE_BYTES)..];
                format!("{} … {}", head(line, KEPT_LINE_BYTES), end.split_once(' ').map_or("", |(_, words)| words))
            }
            _ => line.to_owned(),
        };
        let excerpt = self.log.last_lines(EXCERPT_LINES);
        Hit { cause, force, line: Sighting { text, at: self.now }, excerpt, position: self.log.position }
    }

    fn hit(&mut self, cause: Cause, force: Force, line: &str) {
        let position = self.log.position;
        let crashed_at = self.log.first(Force::Fatal).map(|fatal| fatal.position);
        let known = self.log.hits.iter().position(|hit| (hit.cause, hit.force) == (cause, force));
        match (known, crashed_at) {
            (_, Some(crash)) if position > crash + AFTERMATH => return,
            (Some(i), Some(crash)) if self.log.hits[i].position + NEAR >= crash => return,
            (Some(i), None) if force == Force::Hang => return self.log.hits[i].position = position,
            (Some(_), None) if force > Force::Hint => return,
            // Until a crash the latest is kept, since that is the one that may turn out to be near it.
            (Some(i), _) => drop(self.log.hits.remove(i)),
            (None, _) => {}
        }
        self.log.hits.push(self.sighted(cause, force, line));
        if self.log.hits.len() > MAX_HITS
            && let Some(weakest) = (0..self.log.hits.len()).max_by_key(|&i| self.log.hits[i].force)
        {
            self.log.hits.remove(weakest);
        }
        self.news |= known.is_none();
    }
}
