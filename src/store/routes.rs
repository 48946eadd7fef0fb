//! Stores the route of each delegated job, and the lead's rating of it.

use jiff::civil::Date;
use rusqlite::{OptionalExtension, params};

use super::{Database, StoreError};
use crate::api::{JobId, Rating, RouteRow, RouteView, Routing};
use crate::text;

impl Database {
    /// Fails if the job in `routing.escalates` has already been escalated.
    pub(super) fn add_route(
        &self,
        job: &JobId,
        routing: &Routing,
        view: &RouteView,
    ) -> Result<(), StoreError> {
        if let Some(escalated_id) = &routing.escalates {
            let mut statement =
                self.connection.prepare_cached("SELECT job FROM routes WHERE escalates = ?")?;
            let escalation_id: Option<String> =
                statement.query_row([escalated_id.as_str()], |row| row.get(0)).optional()?;
            if let Some(escalation_id) = escalation_id {
                return Err(StoreError::AlreadyEscalated {
                    job_id: escalated_id.clone(),
                    escalation_id: escalation_id.into(),
                });
            }
        }
        self.connection
            .prepare_cached(
                "INSERT INTO routes (job, day, name, model, escalates, shown) VALUES (?, ?, ?, ?, ?, ?)",
            )?
            .execute(params![
                job.as_str(),
                self.read_local_date()?,
                routing.name,
                view.model,
                routing.escalates.as_ref().map(JobId::as_str),
                serde_json::to_string(view)?
            ])?;
        Ok(())
    }

    pub(super) fn find_route(&self, job: &JobId) -> Result<Option<RouteView>, StoreError> {
        let mut statement = self.connection.prepare_cached("SELECT shown FROM routes WHERE job = ?")?;
        let view = statement.query_row([job.as_str()], |row| row.get::<_, String>(0)).optional()?;
        Ok(view.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// Stores `rating`, replacing any previous rating of `job`.
    pub(crate) fn rate_job(&self, job: &JobId, rating: Rating) -> Result<(), StoreError> {
        let stored_job = self.load_job(job)?;
        if stored_job.route.is_none() || stored_job.completion.is_none() {
            return Err(StoreError::NotRatable { job_id: job.clone() });
        }
        let statement = "UPDATE routes SET rating = ? WHERE job = ?";
        self.run_write(|| {
            Ok(self.connection.execute(statement, [&text::get_wire_name(&rating), job.as_str()]).map(drop)?)
        })
    }

    pub(crate) fn list_routes(&self, since: Option<Date>) -> Result<Vec<RouteRow>, StoreError> {
        let mut statement = self.connection.prepare(
            "SELECT name, model, count(*), sum(rating IS 'useful'), sum(rating IS 'unhelpful'), sum(rating IS 'inconclusive')
             FROM routes WHERE day >= ? GROUP BY name, model",
        )?;
        let rows = statement.query_map([since.map_or_default(|day| day.to_string())], |row| {
            let (route, model, jobs, useful, unhelpful, inconclusive) = row.try_into()?;
            Ok(RouteRow { route, model, jobs, useful, unhelpful, inconclusive })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
