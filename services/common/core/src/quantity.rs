//! Kubernetes quantities, read exactly.

use serde_json::Value;

/// One unit, in what [`billionths`] counts.
pub const ONE: u128 = 1_000_000_000;

/// A quantity, written as a string or a number. `None` if it is malformed, negative, finer than a billionth or too large.
pub fn billionths(amount: &Value) -> Option<u128> {
    let written = written(amount);
    let (number, suffix) = split(&written);
    let place = |suffixes: &[&str]| suffixes.iter().position(|it| *it == suffix);
    let decimal = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    let (twos, tens) = match (decimal, place(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])) {
        (Some(place), _) => (0, 3 * place as i64),
        (_, Some(place)) => (10 * (place + 1), 9),
        _ => (0, 9 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens - fraction.len() as i64;
    let scale = 10u128.checked_pow(tens.unsigned_abs().try_into().ok()?)?;
    if tens < 0 { digits.is_multiple_of(scale).then_some(digits / scale) } else { digits.checked_mul(scale) }
}

/// The spelling that a fingerprint counts. A rare one counts as written, and stored fingerprints depend on which those are.
pub(crate) fn canonical(amount: &Value) -> String {
    let written = written(amount);
    let is_common = ["m", "", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "Pi"].contains(&split(&written).1);
    let exact = billionths(amount).filter(|count| is_common && count.is_multiple_of(ONE / 1000));
    exact.map_or(written, |count| format!("{}m", count / (ONE / 1000)))
}

fn written(amount: &Value) -> String {
    amount.as_str().map_or_else(|| amount.to_string(), str::to_owned)
}

/// The number and its suffix.
fn split(written: &str) -> (&str, &str) {
    written.split_at(written.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(written.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_is_read_exactly() {
        let whole = [("4", 4), ("3k", 3000), ("1.5Ki", 1536), ("2e3", 2000), ("1E", 10u128.pow(18)), ("1Ei", 1 << 60)];
        for (written, units) in whole {
            assert_eq!(billionths(&json!(written)), Some(units * ONE), "{written}");
        }
        for half in [json!(0.5), json!(".5"), json!("500m"), json!("500000u"), json!("500000000n"), json!("5E-1")] {
            assert_eq!(billionths(&half), Some(ONE / 2), "{half}");
        }
    }

    #[test]
    fn what_is_no_exact_amount_is_not_read() {
        for written in ["", "Gi", "1GB", "-1", "1.2.3", "0.1n", "1e", "1e99", "1e-2147483648"] {
            assert_eq!(billionths(&json!(written)), None, "{written}");
        }
        assert_eq!(billionths(&Value::Null), None);
    }

    #[test]
    fn fingerprints_keep_their_spellings() {
        let spelled = ["2", "1.5Ki", "1e3", "1P", "2000u", "0.0001"].map(|written| canonical(&json!(written)));
        assert_eq!(spelled, ["2000m", "1536000m", "1e3", "1P", "2000u", "0.0001"]);
    }
}
