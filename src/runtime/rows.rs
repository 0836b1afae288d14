//! A map's results.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Runtime;
use crate::ports::LogQuery;
use crate::types::{AgentId, Entry, Result, Seq, StopReason, TreeId};
use crate::workflow::{Map, Program};

/// How many rows' outcomes are read from the store at once.
const ROWS_IN_FLIGHT: usize = 64;

/// A map's rows, as last committed.
#[derive(Clone)]
pub struct MapResults {
    /// How many rows the input has. A trial runs fewer.
    pub total: usize,
    /// The names of the input's columns or keys.
    pub columns: Vec<String>,
    /// The JSON Schema of each result.
    pub schema: Option<Value>,
    /// As [`Map::prefers_csv`].
    pub prefers_csv: bool,
    runtime: Runtime,
    root: AgentId,
    map: Arc<Map>,
    /// Where in the log each row ended.
    endings: Arc<[Option<Seq>]>,
}

/// One row of a map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MapRow {
    /// Its place in the input, from 0.
    pub index: usize,
    /// What the input has there.
    pub item: Value,
    /// How its agent ended, if it has.
    pub status: Option<StopReason>,
    /// Its agent's text or structured output, if it completed.
    pub result: Value,
    /// The cause, if it ended in any other way.
    pub error: Option<String>,
    /// Its agent.
    pub agent: Option<AgentId>,
    /// The git branch that holds an isolated row's changes.
    pub branch: Option<String>,
    /// What an external agent asked to do beyond its sandbox, and was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declined: Vec<String>,
}

impl Runtime {
    /// A map's results so far, or `None` if `tree` is no map.
    pub async fn map_results(&self, tree: TreeId) -> Result<Option<MapResults>> {
        let Some(Program::Map(mut map)) = self.workflow(tree).await?.map(|run| run.program) else {
            return Ok(None);
        };
        // Rows end in any order, and results can be large. So only their places are collected.
        let own = LogQuery::agent(tree.root());
        let mut endings = vec![None; map.count()];
        let mut log = self.entries(own);
        while let Some(logged) = log.try_next().await? {
            let (row, ending) = match logged.entry {
                Entry::Called { key, .. } => (key.occurrence, None),
                Entry::Settled { key, .. } => (key.occurrence, Some(logged.seq)),
                _ => continue,
            };
            if let Some(latest) = endings.get_mut(row as usize) {
                *latest = ending;
            }
        }
        map.restore_rows(self.entries(own.limit(1))).await?;
        let (total, columns) = (map.rows.len(), map.rows.columns().to_vec());
        let (schema, prefers_csv) = (map.schema.clone(), map.prefers_csv);
        let (runtime, root, map, endings) = (self.clone(), tree.root(), map.into(), endings.into());
        Ok(Some(MapResults { total, columns, schema, prefers_csv, runtime, root, map, endings }))
    }
}

impl MapResults {
    /// The rows within the limit, in input order from index `first`. They are read as they are
    /// needed.
    pub fn rows(&self, first: usize) -> BoxStream<'static, Result<MapRow>> {
        let results = Arc::new(self.clone());
        let rows =
            stream::iter(first..self.endings.len()).map(move |index| results.clone().row(index));
        rows.buffered(ROWS_IN_FLIGHT).boxed()
    }

    async fn row(self: Arc<Self>, index: usize) -> Result<MapRow> {
        let mut row = MapRow { index, item: self.map.rows.item(index), ..MapRow::default() };
        if let Some(seq) = self.endings[index]
            && let Some(logged) = self.runtime.log(LogQuery::at(self.root, seq)).await?.pop()
            && let Entry::Settled { child, outcome, .. } = logged.entry
        {
            row.result = outcome.result();
            (row.status, row.error) = (Some(outcome.stop_reason), outcome.error);
            (row.agent, row.branch, row.declined) = (child, outcome.branch, outcome.declined);
        }
        Ok(row)
    }
}
