//! Recognises credentials, and hides them in text.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::json::Json;

/// What stands in for a credential.
pub const REDACTED: &str = "REDACTED";

/// Credentials that are known by their form, or by what leads up to them. The named groups stay.
static BY_FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)
        (?-u:\b) (?: hf_[A-Za-z0-9]{20} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[A-Za-z0-9_-]{20} | ya29\.[A-Za-z0-9_-]{10}
            | gh[pousr]_[A-Za-z0-9]{20} | (?:github_pat_|glpat-|wandb_v1_|nvapi-|xox[abprs]-|sk-)[A-Za-z0-9_-]{20}
            | eyJ[A-Za-z0-9_-]+\.eyJ[A-Za-z0-9_-]+\. ) [A-Za-z0-9_-]*
        | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY----- [A-Za-z0-9+/=\\\ \r\n]* (?:-----END\ [A-Z\ ]*PRIVATE\ KEY-----)?
        | (?<lead> Bearer\ | Authorization:\ (?:Basic|token)\ | hooks\.slack\.com/services/
            | wandb\ login\ (?:--(?:relogin|verify|cloud|host[=\ ][!-~]+)\ )*
            | AccountKey= | SharedAccessKey=
            | [?&](?:sig|key|X-Amz-Signature|X-Goog-Signature)= ) [A-Za-z0-9][A-Za-z0-9._~+/=%-]{7,}
        | (?<key> (?:secret_access_key|session_token)\ ['\x22]? ) [A-Za-z0-9+/=]{20,}
        | (?<web> https?:// ) [A-Za-z0-9]{32,} (?<before> @ )
        | (?<user> ://[A-Za-z0-9._%-]*: ) [A-Za-z0-9._~%+=!*-]+ (?<at> @ )
        | (?<login> curl\ [^\n;|]*?(?:-u|--user)\ ['\x22]?[A-Za-z0-9._@-]+: ) [A-Za-z0-9._~%+=!*@\#-]+",
    )
    .expect("the pattern is valid")
});

/// `name=value`, `name: value` and `--name value`, where the name may be a credential's.
static BY_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x)
        (?<name> [A-Za-z0-9_.-]* (?i-u:token|secret|pass(?:w(?:or)?d)?|key|key_id) (?:_[A-Z]+)? )
        (?<between> ["']? (?: = "? \$\{ [A-Za-z_]+ :[-=] | :[-=] | = | :\ * ) | \ + )
        (?: '(?<single> [^'\n]+ )' | "(?<double> [^"$`\n]+ )" | (?<bare> [A-Za-z0-9/+_.@%!\#^*~] [A-Za-z0-9/+_.@%!\#^*~=:-]* [(\[]? ) )"#,
    )
    .expect("the pattern is valid")
});

/// The text with every credential that can be recognised replaced.
pub fn mask(text: &str) -> Cow<'_, str> {
    static KEPT: LazyLock<String> =
        LazyLock::new(|| format!("${{lead}}${{key}}${{web}}${{user}}${{login}}{REDACTED}${{before}}${{at}}"));
    // Looking for groups allocates, and most texts have nothing to find.
    let formed = if BY_FORM.is_match(text) { BY_FORM.replace_all(text, KEPT.as_str()) } else { text.into() };
    match hide_named(&formed) {
        Some(masked) => Cow::Owned(masked),
        None => formed,
    }
}

fn hide_named(text: &str) -> Option<String> {
    // Most strings of a manifest are one word, with nothing to part a name from a value.
    memchr::memchr3(b'=', b':', b' ', text.as_bytes())?;
    let secret = |found: &Captures<'_>| {
        let value = found.name("single").or(found.name("double")).or(found.name("bare"))?;
        let (name, before) = (&found["name"], &text[..found.get_match().start()]);
        let spaced = found["between"].starts_with(' ');
        // In Python, an unquoted value is a variable or a call.
        let code = found.name("bare").is_some()
            && (value.as_str().ends_with(['(', '[']) || before.ends_with('(') || text[value.end()..].starts_with(','));
        (!code && (!spaced || name.starts_with("--")) && holds_credential(name, value.as_str())).then(|| value.range())
    };
    let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(found) = BY_NAME.captures_at(text, at) {
        // What looked like a value may itself hold a name and a credential.
        at = found.name("between").map_or(text.len(), |between| between.end());
        if let Some(range) = secret(&found) {
            masked.extend([&text[copied..range.start], REDACTED]);
            (copied, at) = (range.end, range.end);
        }
    }
    (copied > 0).then(|| masked + &text[copied..])
}

/// Whether a variable or argument of this name is for a credential. Models have many tokens and keys that are not.
pub(crate) fn names_credential(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let parts: Vec<&str> = lower.split(['_', '-', '.']).filter(|part| !part.is_empty()).collect();
    let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
    match parts.as_slice() {
        [.., "password" | "passwd" | "secret" | "apikey" | "pgpassword"] | [.., "access", "key", "id"] | ["token"] => {
            true
        }
        [.., "api" | "access" | "secret" | "private" | "license" | "account" | "auth" | "wandb", "key"] => true,
        [.., "hf" | "hub" | "huggingface" | "access" | "auth" | "api" | "session" | "github" | "wandb", "token"] => {
            true
        }
        [.., "refresh", "token"] | [.., "hf" | "github", "token", "read" | "write" | "ro" | "rw"] => true,
        [.., "db" | "redis" | "mysql" | "user" | "admin", "pass"] => true,
        [.., kind, "token"] => {
            const OF_A_MODEL: &str =
                "pad eos bos unk sep cls mask per start end stop special next first last new eot eod image";
            is_variable && !OF_A_MODEL.split(' ').any(|word| word == *kind)
        }
        _ => false,
    }
}

fn holds_credential(name: &str, value: &str) -> bool {
    if !names_credential(name) {
        return false;
    }
    let lower = value.to_ascii_lowercase();
    let setting = matches!(lower.as_str(), "" | "true" | "false" | "none" | "null" | "0" | "1" | "redacted");
    let path = value.starts_with(['/', '~']) && !name.to_ascii_lowercase().contains("secret_");
    !setting && !path && !value.starts_with('$')
}

/// Masks every string of an object, and the values that only a neighbouring name or key marks as credentials.
pub fn mask_object(value: &mut Value) {
    let hide = |name: &str, value: &mut Value| {
        if value.is_number() && names_credential(name) || holds_credential(name, value.text()) {
            *value = REDACTED.into();
        }
    };
    match value {
        Value::String(text) => {
            if let Cow::Owned(masked) = mask(text) {
                *text = masked;
            }
        }
        Value::Array(items) => {
            for index in 0..items.len() {
                if let Some([option, next]) = items.get_mut(index..index + 2)
                    && option.text().starts_with("--")
                    && !next.text().starts_with('-')
                {
                    hide(option.text(), next);
                }
                mask_object(&mut items[index]);
            }
        }
        Value::Object(entries) => {
            let name = entries.get("name").map_or_default(|name| name.text().to_owned());
            for (key, value) in entries {
                hide(if key == "value" { &name } else { key }, value);
                mask_object(value);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_hidden_by_form_or_by_name() {
        let body = "a1B2c3D4e5F6g7H8i9J0k1L2";
        for (text, expected) in [
            (format!("using hf_{body} now"), "using REDACTED now"),
            (format!("-H 'Authorization: Bearer {body}'"), "-H 'Authorization: Bearer REDACTED'"),
            (format!("git clone https://me:{body}@example.com/r"), "git clone https://me:REDACTED@example.com/r"),
            (format!("wandb login {body} && x"), "wandb login REDACTED && x"),
            (format!("wandb login --host https://w.example {body}"), "wandb login --host https://w.example REDACTED"),
            (
                format!("aws configure set aws_secret_access_key /{body}"),
                "aws configure set aws_secret_access_key REDACTED",
            ),
            (format!("git clone https://{body}{body}@example.com/r"), "git clone https://REDACTED@example.com/r"),
            ("export NGC_TOKEN=abc; x".into(), "export NGC_TOKEN=REDACTED; x"),
            ("hf_access_token='a b' steps=1".into(), "hf_access_token='REDACTED' steps=1"),
            ("--hub-token abc --key x".into(), "--hub-token REDACTED --key x"),
            ("key='--api_key=abc'".into(), "key='--api_key=REDACTED'"),
            (r#"{"DB_PASSWORD": "p&ss"}"#.into(), r#"{"DB_PASSWORD": "REDACTED"}"#),
            (
                "HF_TOKEN=${HF_TOKEN:-abc} DB_PASS=\"${P:=abc}\"".into(),
                "HF_TOKEN=${HF_TOKEN:-REDACTED} DB_PASS=\"${P:=REDACTED}\"",
            ),
            ("curl -s -u me:abc https://example.com".into(), "curl -s -u me:REDACTED https://example.com"),
            ("AWS_SECRET_ACCESS_KEY=/abc+d".into(), "AWS_SECRET_ACCESS_KEY=REDACTED"),
        ] {
            assert_eq!(mask(&text), expected);
            assert_eq!(mask(expected), expected);
        }
    }

    #[test]
    fn settings_and_code_that_only_sound_like_credentials_are_left_alone() {
        for text in [
            "num_experts_per_token=8 eos_token=end PAD_TOKEN=pad max_tokens=9 TOKENIZERS_PARALLELISM=no",
            "HF_TOKEN=$HF_TOKEN hf_access_token=\"${T}\" --use_auth_token True --token --next",
            "load(token=value) key=random.key(0) token=read() f(a, token=value, b)",
            "WEB_IDENTITY_TOKEN=/var/run/token grpc://host:29000/a@b the token expired",
            "task-0123456789012345678901234",
        ] {
            assert_eq!(mask(text), text);
        }
    }
}
