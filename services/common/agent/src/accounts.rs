//! Budgets and spending, as the contracts hold them.

use preflight_model::{Limits, Spending};
use preflight_proto::v1::{Allowance, Usage};
use preflight_rpc::convert;

/// What a review may spend.
pub fn allowance(left: Limits) -> Allowance {
    let time = Some(convert::duration(left.wallclock));
    Allowance { model_calls: convert::count(left.model_calls), cost_usd: left.cost_usd, time }
}

/// A service's own limits, lowered to what its caller allows.
pub fn within(own: Limits, allowance: Option<Allowance>) -> Limits {
    let Some(Allowance { model_calls, cost_usd, time }) = allowance else { return own };
    let wallclock = time.and_then(convert::from_duration).unwrap_or_default();
    own.min(Limits { model_calls: model_calls.try_into().unwrap_or(0), wallclock, cost_usd, ..own })
}

/// Spending as a derivation reports it.
pub fn usage(spent: Spending, chip_seconds: f64) -> Usage {
    Usage {
        model_calls: convert::count(spent.model_calls),
        input_tokens: convert::count(spent.input_tokens),
        output_tokens: convert::count(spent.output_tokens),
        cost_usd: spent.cost_usd,
        slice_runs: convert::count(spent.slice_runs),
        chip_seconds,
    }
}

/// Reported usage, as a budget counts it.
pub fn spending(usage: Usage) -> Spending {
    Spending {
        model_calls: usage.model_calls.unsigned_abs(),
        input_tokens: usage.input_tokens.unsigned_abs().into(),
        output_tokens: usage.output_tokens.unsigned_abs().into(),
        cost_usd: usage.cost_usd,
        slice_runs: usage.slice_runs.unsigned_abs(),
    }
}

/// Both together.
pub fn sum(first: Usage, second: Usage) -> Usage {
    let mut spent = spending(first);
    spent += spending(second);
    usage(spent, first.chip_seconds + second.chip_seconds)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_caller_can_lower_a_services_limits_and_not_raise_them() {
        let own = Limits { cost_usd: Some(2.0), ..Limits::default() };
        let low = Limits { model_calls: 3, wallclock: Duration::from_secs(9), cost_usd: Some(0.5), ..own };
        let high = Limits { model_calls: 999, wallclock: Duration::from_hours(99), cost_usd: None, ..own };
        assert_eq!(within(own, Some(allowance(low))), low);
        assert_eq!(within(own, Some(allowance(high))), own);
        assert_eq!(within(own, None), own);
    }
}
