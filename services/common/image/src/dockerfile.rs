//! The two files that Preflight adds to a context.

pub const NAME: &str = "Dockerfile.preflight";
pub const SHIM_NAME: &str = ".preflight-ping.py";
pub const SHIM: &str = include_str!("../assets/ping.py");
pub const DEFAULT: &str = include_str!("../assets/default.Dockerfile");

/// A Dockerfile whose image is that of `base`, but runs the shim.
pub fn generate(base: &str) -> String {
    let mut lines: Vec<&str> = base.trim_start_matches('\u{feff}').lines().collect();
    let directives = lines.iter().map_while(|line| line.strip_prefix('#')?.split_once('='));
    let escape = directives.filter(|(key, _)| key.trim().eq_ignore_ascii_case("escape")).last();
    let escape = escape.map_or("\\", |(_, value)| value.trim());
    // Docker lets the last instruction end in a continuation, which would swallow the next one.
    if let Some(last) = lines.iter_mut().rfind(|line| !line.trim().is_empty() && !line.trim().starts_with('#')) {
        *last = last.trim_end().strip_suffix(escape).unwrap_or(last);
    }
    format!(
        "{}\n\n\
         COPY {SHIM_NAME} /opt/preflight/ping.py\n\
         EXPOSE 8080\n\
         ENTRYPOINT []\n\
         CMD [\"python3\", \"-I\", \"/opt/preflight/ping.py\"]\n",
        lines.join("\n")
    )
}

/// The images that a Dockerfile starts from by a tag, which can move, and not by a digest.
pub fn mutable_bases(dockerfile: &str) -> Vec<&str> {
    let (mut stages, mut bases) = (vec!["scratch"], Vec::new());
    for line in dockerfile.lines() {
        let words: Vec<&str> = line.split_whitespace().filter(|word| !word.starts_with("--")).collect();
        let (from, base, stage) = match words[..] {
            [from, base] => (from, base, None),
            [from, base, word, stage] if word.eq_ignore_ascii_case("as") => (from, base, Some(stage)),
            _ => continue,
        };
        if from.eq_ignore_ascii_case("from") {
            if !base.contains("@sha256:") && !stages.iter().any(|stage| stage.eq_ignore_ascii_case(base)) {
                bases.push(base);
            }
            stages.extend(stage);
        }
    }
    bases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dockerfile_as_people_save_it_gives_the_same_image() {
        let clean = generate("FROM a\nRUN b\n");
        for saved in ["FROM a\nRUN b", "\u{feff}FROM a\r\nRUN b\r\n", "FROM a\nRUN b\\\n"] {
            assert_eq!(generate(saved), clean, "{saved:?}");
        }
    }

    #[test]
    fn a_last_continuation_cannot_swallow_the_shim() {
        assert!(generate("FROM a\nRUN b \\ \n\n# c\n").starts_with("FROM a\nRUN b \n\n# c\n\nCOPY"));
        assert!(generate("# escape=`\nFROM a\nRUN b `").contains("RUN b \n\nCOPY"));
        assert!(generate("FROM a\nRUN b `c`").contains("RUN b `c`\n\nCOPY"));
    }

    #[test]
    fn only_bases_that_can_move_are_named() {
        let dockerfile = "FROM --platform=$P go:1 AS Build\nfrom build\nFROM scratch\nFROM a@sha256:0\nfrom b\n\
                          RUN <<E\nfrom os import path\nE";
        assert_eq!(mutable_bases(dockerfile), ["go:1", "b"]);
    }

    #[test]
    fn the_default_image_builds_without_emulation() {
        assert!(!generate(DEFAULT).lines().any(|line| line.starts_with("RUN")));
    }
}
