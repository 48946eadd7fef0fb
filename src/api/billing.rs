//! Usage charges: Copilot AI credits and monetary costs.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const NANO_CREDITS_PER_CREDIT: f64 = 1e9;
const MAX_CURRENCY_BYTES: usize = 16;

/// An amount of AI credits, stored in billionths so that sums are exact. Serializes as a decimal number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Credits(u64);

impl Credits {
    /// Creates an amount from billionths of a credit.
    pub const fn from_nano(nano_credits: u64) -> Self {
        Self(nano_credits)
    }

    /// Returns the amount in billionths of a credit.
    pub const fn as_nano(self) -> u64 {
        self.0
    }

    /// Adds two optional amounts. Returns `None` only if both amounts are `None`.
    pub fn sum_reported(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) => Some(Self(first.0.saturating_add(second.0))),
            _ => first.or(second),
        }
    }
}

impl From<f64> for Credits {
    fn from(credits: f64) -> Self {
        Self((credits * NANO_CREDITS_PER_CREDIT).round() as u64)
    }
}

impl From<Credits> for f64 {
    fn from(credits: Credits) -> Self {
        credits.0 as f64 / NANO_CREDITS_PER_CREDIT
    }
}

impl fmt::Display for Credits {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(formatter)
    }
}

/// An amount of money, as in ACP's `usage_update`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The amount, in units of `currency`.
    pub amount: f64,
    /// An ISO 4217 code, such as `USD`.
    pub currency: String,
}

impl Cost {
    /// Returns `None` if `value` is not a cost, has a negative amount, or has no valid currency code.
    pub fn from_json(value: &Value) -> Option<Self> {
        let cost = Self::deserialize(value).ok()?;
        let is_currency_code = (1..=MAX_CURRENCY_BYTES).contains(&cost.currency.len())
            && cost.currency.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_currency_code && (0.0..1e12).contains(&cost.amount) { Some(cost) } else { None }
    }

    /// Returns the increase since `previous`. A lower amount or another currency indicates a counter reset.
    pub fn subtract_previous(&self, previous: Option<&Self>) -> Self {
        match previous {
            Some(previous) if previous.currency == self.currency && previous.amount <= self.amount => {
                Self::from_amount(self.amount - previous.amount, self.currency.clone())
            }
            _ => self.clone(),
        }
    }

    /// Rounds `amount` to nine decimal places, which removes the error of floating-point sums.
    pub fn from_amount(amount: f64, currency: String) -> Self {
        Self { amount: (amount * 1e9).round() / 1e9, currency }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.amount, self.currency)
    }
}

/// A running sum of costs.
#[derive(Default)]
pub(crate) struct CostTotal {
    sum: Option<Cost>,
    has_mixed_currencies: bool,
}

impl CostTotal {
    pub(crate) fn add_cost(&mut self, cost: &Cost) {
        let previous_amount = match &self.sum {
            Some(sum) => {
                self.has_mixed_currencies |= sum.currency != cost.currency;
                sum.amount
            }
            None => 0.0,
        };
        self.sum = Some(Cost::from_amount(previous_amount + cost.amount, cost.currency.clone()));
    }

    /// Returns `None` if no cost was added, or if the costs differ in currency.
    pub(crate) fn get_sum(&self) -> Option<Cost> {
        if self.has_mixed_currencies { None } else { self.sum.clone() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_cost(amount: f64, currency: &str) -> Cost {
        Cost { amount, currency: currency.into() }
    }

    #[test]
    fn credits_sum_exactly_and_round_trip_through_json() {
        let sum = Credits::sum_reported(Some(0.1.into()), Some(0.2.into()));
        assert_eq!(json!(sum), json!(0.3));
        assert_eq!(Credits::deserialize(json!(0.3)).ok(), sum);
    }

    #[test]
    fn cumulative_cost_restarts_when_amount_drops() {
        let previous = build_cost(0.1, "USD");
        assert_eq!(build_cost(0.3, "USD").subtract_previous(Some(&previous)), build_cost(0.2, "USD"));
        assert_eq!(build_cost(0.05, "USD").subtract_previous(Some(&previous)), build_cost(0.05, "USD"));
    }

    #[test]
    fn cost_total_is_unknown_when_currencies_differ() {
        let mut total = CostTotal::default();
        total.add_cost(&build_cost(0.1, "USD"));
        total.add_cost(&build_cost(0.2, "USD"));
        assert_eq!(total.get_sum(), Some(build_cost(0.3, "USD")));
        total.add_cost(&build_cost(1.0, "EUR"));
        assert_eq!(total.get_sum(), None);
    }
}
