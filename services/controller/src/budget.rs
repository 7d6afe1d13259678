//! What unattended work may spend in a day, by UTC. The account is in the library, so all who draw on it share it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use preflight_proto::v1::{Derivation, DeriveRequest};
use preflight_rpc::{GeneratorClient, LibraryClient};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    derivations::{self, Started},
    state::State,
};

/// A run starts only if its slice could be held this long, and that much is set aside for it.
const DEPOSIT_SECONDS: f64 = 600.0;
/// A longer run pays this far ahead.
const INSTALMENT_SECONDS: f64 = 30.0;
/// Past this many charges the settled ones are summed, so that a day's account stays small.
const MAX_CHARGES: usize = 500;
const KEPT: Duration = Duration::from_hours(7 * 24);

/// A day's allowance.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Chips times the hours that they are held.
    pub chip_hours: f64,
    /// For model calls.
    pub cost_usd: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Charge {
    chip_seconds: f64,
    cost_usd: f64,
    /// Chosen as the derivation began, and kept because a repeated request must be the same.
    no_model: bool,
    settled: bool,
}

/// One day's charges, by request id.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Account(BTreeMap<String, Charge>);

impl Account {
    fn total(&self) -> Charge {
        sum(self.0.values())
    }

    /// The charge under this id, which is opened if there is room for it.
    fn open(&mut self, id: &str, deposit: f64, limits: Limits) -> Option<Charge> {
        let total = self.total();
        let earlier = self.0.get(id).copied();
        if earlier.is_some_and(|charge| charge.settled || charge.chip_seconds > 0.0) {
            return earlier;
        } else if total.chip_seconds + deposit > limits.chip_hours * 3600.0 {
            return None;
        }
        let new = Charge { no_model: total.cost_usd >= limits.cost_usd, ..Charge::default() };
        let charge = self.0.entry(id.to_owned()).or_insert(new);
        charge.chip_seconds = deposit;
        Some(*charge)
    }

    /// Changes a charge, and says whether what it added is within the limits.
    fn amend(&mut self, id: &str, charge: Charge, limits: Limits) -> bool {
        if self.0.len() > MAX_CHARGES {
            let settled: Vec<_> = self.0.extract_if(.., |key, it| it.settled && key != id).map(|(_, it)| it).collect();
            self.0.insert(String::new(), Charge { settled: true, ..sum(&settled) });
        }
        let before = self.0.insert(id.to_owned(), charge).unwrap_or_default();
        let total = self.total();
        (charge.chip_seconds <= before.chip_seconds || total.chip_seconds <= limits.chip_hours * 3600.0)
            && (charge.cost_usd <= before.cost_usd || total.cost_usd <= limits.cost_usd)
    }
}

fn sum<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> Charge {
    charges.into_iter().fold(Charge::default(), |total, charge| Charge {
        chip_seconds: total.chip_seconds + charge.chip_seconds,
        cost_usd: total.cost_usd + charge.cost_usd,
        ..total
    })
}

/// The usage leaves out the run that is under way.
fn spent(derivation: &Derivation) -> (f64, f64) {
    let usage = derivation.usage.unwrap_or_default();
    (usage.chip_seconds + derivation.progress.as_ref().map_or(0.0, |it| it.chip_seconds), usage.cost_usd)
}

/// The daily budget.
#[derive(Clone)]
pub struct Budget {
    state: State,
    limits: Limits,
}

impl Budget {
    /// The budget whose account is in `library`.
    pub fn new(library: LibraryClient, limits: Limits) -> Self {
        Self { state: State::new(library).expiring(KEPT), limits }
    }

    /// Whether a model that may not be called today could be tomorrow.
    pub(crate) async fn is_out_of_money(&self) -> Result<bool, Status> {
        let account: Account = self.state.get(&today()).await?.unwrap_or_default();
        Ok(self.limits.cost_usd > 0.0 && account.total().cost_usd >= self.limits.cost_usd)
    }

    /// Sees a derivation of a slice of `chips` to its end, and charges it under its request id. `None` if today has no
    /// room for it. It is cancelled if the budget runs out under it, and by `cancel`.
    pub async fn derive(
        &self,
        generator: &GeneratorClient,
        mut request: DeriveRequest,
        chips: u32,
        cancel: &CancellationToken,
    ) -> Result<Option<Derivation>, Status> {
        let (day, id, chips) = (today(), request.request_id.clone(), f64::from(chips));
        let opened = self.change(&day, |account| account.open(&id, chips * DEPOSIT_SECONDS, self.limits)).await?;
        let Some(mut charge) = opened else { return Ok(None) };
        request.options.get_or_insert_default().no_model |= charge.no_model;
        let amend = |charge| {
            let id = &id;
            self.change(&day, move |account| account.amend(id, charge, self.limits))
        };

        let mut started = match Started::new(generator.clone(), request).await {
            Ok(started) => started,
            Err(status) => return amend(Charge { chip_seconds: 0.0, ..charge }).await.and(Err(status)),
        };
        let mut affordable = true;
        while affordable && !started.has_ended() {
            let Some(advanced) = cancel.run_until_cancelled(started.advance()).await else { break };
            advanced?;
            let (chip_seconds, cost_usd) = spent(&started.latest);
            if chip_seconds > charge.chip_seconds || cost_usd > charge.cost_usd {
                let chip_seconds = charge.chip_seconds.max(chip_seconds + chips * INSTALMENT_SECONDS);
                charge = Charge { chip_seconds, cost_usd, ..charge };
                affordable = amend(charge).await?;
            }
        }
        let (has_ended, latest) = (started.has_ended(), started.latest);
        let ended = if has_ended { latest } else { derivations::cancel(generator, &latest.id).await? };
        let (chip_seconds, cost_usd) = spent(&ended);
        amend(Charge { chip_seconds, cost_usd, settled: true, ..charge }).await?;
        Ok(Some(ended))
    }

    async fn change<R: Default>(&self, day: &str, change: impl Fn(&mut Account) -> R) -> Result<R, Status> {
        let mut result = R::default();
        let changing = self.state.update(day, |account| {
            let mut account = account.unwrap_or_default();
            result = change(&mut account);
            Some(account)
        });
        changing.await?;
        Ok(result)
    }
}

fn today() -> String {
    Timestamp::now().strftime("budget/%F").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { chip_hours: 1.0, cost_usd: 2.0 };

    fn settled(chip_seconds: f64, cost_usd: f64) -> Charge {
        Charge { chip_seconds, cost_usd, settled: true, ..Charge::default() }
    }

    #[test]
    fn deposits_count_until_they_are_settled_and_a_repeat_pays_none() {
        let mut account = Account::default();
        assert!(account.open("a", 2400.0, LIMITS).is_some());
        assert_eq!(account.open("b", 2400.0, LIMITS), None);
        assert!(account.open("a", 2400.0, LIMITS).is_some());
        account.amend("a", settled(100.0, 0.0), LIMITS);
        assert!(account.open("b", 2400.0, LIMITS).is_some());

        // One that could not start has had its deposit back, and needs room again.
        account.amend("c", Charge::default(), LIMITS);
        assert_eq!(account.open("c", 2400.0, LIMITS), None);
    }

    #[test]
    fn once_the_money_is_spent_new_work_gets_no_model_and_only_spenders_are_stopped() {
        let mut account = Account::default();
        let [a, b] = ["a", "b"].map(|id| account.open(id, 10.0, LIMITS).unwrap());
        assert!(account.amend("a", Charge { cost_usd: 1.5, ..a }, LIMITS));
        assert!(!account.amend("a", Charge { cost_usd: 2.5, ..a }, LIMITS));
        assert!(account.amend("b", Charge { chip_seconds: 20.0, ..b }, LIMITS));
        assert!(!account.amend("b", Charge { chip_seconds: 3600.0, ..b }, LIMITS));
        account.amend("b", settled(0.0, 0.0), LIMITS);
        assert!(account.open("c", 10.0, LIMITS).unwrap().no_model);
        assert!(!account.open("a", 10.0, LIMITS).unwrap().no_model);
    }

    #[test]
    fn a_busy_day_keeps_its_total_in_a_small_account() {
        let mut account = Account::default();
        for number in 0..3000 {
            account.amend(&number.to_string(), settled(1.0, 0.0), LIMITS);
        }
        assert_eq!(account.total().chip_seconds, 3000.0);
        assert!(account.0.len() <= MAX_CHARGES + 1);
    }
}
