//! Holdings and conditions, the audit log and usage.

use super::{Answer, Api, trouble};
use crate::store::{breakdown, history, usage};
use janitor_domain::record::breakdown::{Breakdown, Summary};
use janitor_domain::record::history::{NodeGap, Query};
use janitor_domain::record::usage::{By, Key};
use janitor_domain::report::holding::Holding;
use janitor_proto::{Stream, Wire, v1};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

const USAGE_ROWS_AT_ONCE: usize = 5000;

impl Api {
    async fn query(&self, request: Request<v1::Query>) -> Result<Query, Status> {
        let query = Query::from_wire(request.into_inner())?;
        self.check_names(query.node.as_slice(), true).await?;
        Ok(query)
    }
}

/// The times in which a gap bears on the answer.
fn times(query: &Query, holdings: &[Holding]) -> Vec<NodeGap> {
    let since = query.since.unwrap_or_default();
    let of_holding = |it: &Holding| NodeGap {
        node: it.node.clone(),
        started_at: it.started_at.max(since),
        ended_at: it.ended_at.into_iter().chain(query.until).min(),
    };
    let times = holdings.iter().map(of_holding);
    let Some(node) = query.node.clone() else {
        return times.collect();
    };
    // Between one node's holdings, a gap may hide others.
    let started_at = times.map(|time| time.started_at).min().unwrap_or(since);
    vec![NodeGap {
        node,
        started_at,
        ended_at: query.until,
    }]
}

fn breakdown_of(request: v1::UsageRequest) -> Result<Breakdown, Status> {
    let words = match request.keys.is_empty() {
        true => vec![By::from_wire(request.by)?.to_string()],
        false => request.keys,
    };
    let keys: Result<Vec<Key>, _> = words.iter().map(|word| word.parse()).collect();
    let keys = keys.map_err(Status::invalid_argument)?;
    if keys.len() > 2 || keys.len() == 2 && keys[0] == keys[1] {
        return Err(Status::invalid_argument(
            "give one key, or two different ones",
        ));
    }
    Ok(Breakdown {
        keys,
        users: request.user.map(|user| [user].into()),
        team: Wire::from_wire(request.team)?,
        nodes: Vec::<String>::from_wire(request.nodes)?
            .into_iter()
            .collect(),
        gpu: request.gpu,
        job: request.job,
    })
}

#[tonic::async_trait]
impl v1::history_server::History for Api {
    type UsageStream = Stream<v1::UsageResponse>;

    async fn holdings(&self, request: Request<v1::Query>) -> Answer<v1::HoldingsResponse> {
        let query = self.query(request).await?;
        if query.of_conditions {
            let conditions = history::conditions(&self.reports, &query).await;
            let absences = history::absences(&self.reports, &query).await;
            return Ok(Response::new(v1::HoldingsResponse {
                conditions: conditions.map_err(trouble)?.into_wire(),
                absences: absences.map_err(trouble)?.into_wire(),
                ..Default::default()
            }));
        }
        let holdings = history::holdings(&self.reports, &query)
            .await
            .map_err(trouble)?;
        let gaps = history::gaps(&self.reports, &times(&query, &holdings))
            .await
            .map_err(trouble)?;
        Ok(Response::new(v1::HoldingsResponse {
            holdings: holdings.into_wire(),
            gaps: gaps.into_wire(),
            ..Default::default()
        }))
    }

    async fn audit(&self, request: Request<v1::Query>) -> Answer<v1::AuditResponse> {
        let entries = history::audit(&self.reports, &self.query(request).await?)
            .await
            .map_err(trouble)?;
        let mut entries: Vec<v1::AuditEntry> = entries.into_wire();
        // Entries can be large. A page that is cut short is followed by the next.
        let mut bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            let before = bytes;
            bytes += prost::Message::encoded_len(*entry);
            before < janitor_proto::MOST_REPORT_BYTES
        });
        entries.truncate(fitting.count());
        Ok(Response::new(v1::AuditResponse { entries }))
    }

    async fn usage(&self, request: Request<v1::UsageRequest>) -> Answer<Self::UsageStream> {
        let request = request.into_inner();
        let time = (
            Timestamp::from_wire(request.since)?.as_millisecond(),
            Timestamp::from_wire(request.until)?.as_millisecond(),
        );
        let may_end_early = request.may_end_early;
        let asked = breakdown_of(request)?;
        self.check_names(&Vec::from_iter(asked.nodes.iter().cloned()), true)
            .await?;
        let early_end = match may_end_early && asked.stored() == Some(By::User) {
            true => usage::early_end(&self.reports, time)
                .await
                .map_err(trouble)?,
            false => None,
        };
        let time = (time.0, early_end.unwrap_or(time.1));
        let until = early_end.and_then(|ms| Timestamp::from_millisecond(ms).ok());
        let report = breakdown::report(&self.reports, asked, time, self.config.keep_history).await;
        let (
            Summary {
                rows,
                total,
                capacity_gpu_hours,
            },
            observed_share,
        ) = report.map_err(trouble)?;
        let parts = rows
            .chunks(USAGE_ROWS_AT_ONCE)
            .chain(rows.is_empty().then_some(&[][..]));
        let parts: Vec<_> = parts
            .map(|rows| {
                Ok(v1::UsageResponse {
                    rows: rows.to_vec().into_wire(),
                    observed_share,
                    total: total.clone().into_wire(),
                    capacity_gpu_hours: Some(capacity_gpu_hours),
                    until: until.into_wire(),
                })
            })
            .collect();
        Ok(Response::new(Box::pin(tokio_stream::iter(parts))))
    }
}
