//! Checks usage against the job and day budgets, in tokens and in AI credits.

use super::Limits;
use super::error::{BudgetUnit, GateError};
use crate::api::{Result, Usage};

impl Limits {
    pub(crate) fn has_day_budget(&self) -> bool {
        self.day_tokens.is_some() || self.day_credits.is_some()
    }

    /// Fails if `used_today` has exhausted a daily budget, so that no job can start.
    pub(crate) fn check_remaining_day_budget(&self, used_today: Usage) -> Result<()> {
        self.check_day_budgets(used_today, u64::ge)
    }

    /// Fails if `used_today` exceeds a day budget.
    pub(crate) fn check_day_usage(&self, used_today: Usage) -> Result<()> {
        self.check_day_budgets(used_today, u64::gt)
    }

    /// Fails if `job_usage` exceeds a job budget, or a day budget when added to `used_before_job`.
    pub(crate) fn check_job_usage(&self, job_usage: Usage, used_before_job: Usage) -> Result<()> {
        if let Some(budget) = self.job_tokens
            && job_usage.total_tokens > budget
        {
            let used = job_usage.total_tokens.to_string();
            return Err(GateError::JobBudgetExceeded {
                used,
                budget: budget.to_string(),
                unit: BudgetUnit::Tokens,
            }
            .into());
        }
        if let (Some(budget), Some(used)) = (self.job_credits, job_usage.ai_credits)
            && used > budget
        {
            let used = used.to_string();
            return Err(GateError::JobBudgetExceeded {
                used,
                budget: budget.to_string(),
                unit: BudgetUnit::Credits,
            }
            .into());
        }
        self.check_day_usage(job_usage.plus(used_before_job))
    }

    fn check_day_budgets(&self, used_today: Usage, is_spent: fn(&u64, &u64) -> bool) -> Result<()> {
        if let Some(budget) = self.day_tokens
            && is_spent(&used_today.total_tokens, &budget)
        {
            return Err(GateError::DayBudgetExceeded {
                budget: budget.to_string(),
                unit: BudgetUnit::Tokens,
            }
            .into());
        }
        if let (Some(budget), Some(used)) = (self.day_credits, used_today.ai_credits)
            && is_spent(&used.as_nano(), &budget.as_nano())
        {
            return Err(GateError::DayBudgetExceeded {
                budget: budget.to_string(),
                unit: BudgetUnit::Credits,
            }
            .into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_day_budget_errors_are_identified_as_such() {
        let usage = Usage { total_tokens: 11, ai_credits: Some(1.5.into()), ..Usage::default() };
        for (limits, key, is_day_budget) in [
            (Limits { job_tokens: Some(10), ..Limits::default() }, "limits.job_tokens", false),
            (Limits { job_credits: Some(1.0.into()), ..Limits::default() }, "limits.job_credits", false),
            (Limits { day_tokens: Some(10), ..Limits::default() }, "limits.day_tokens", true),
            (Limits { day_credits: Some(1.0.into()), ..Limits::default() }, "limits.day_credits", true),
        ] {
            let error = limits.check_job_usage(usage, Usage::default()).unwrap_err();
            assert!(error.message.contains(key), "{error}");
            assert_eq!(error.is_day_budget_error(), is_day_budget, "{error}");
        }
    }
}
