//! A map's rows as CSV that is safe to open in a spreadsheet.

use anyhow::Result;
use rookery::{MapResults, MapRow};
use serde_json::{Value, json};

const LEADING: [&str; 2] = ["index", "status"];

const TRAILING: [&str; 3] = ["error", "agent", "branch"];

/// The columns that come from the input and from the schema. With none, the whole value is one.
pub(super) struct Table {
    inputs: Vec<String>,
    properties: Vec<String>,
}

impl Table {
    pub(super) fn new(map: &MapResults) -> Self {
        let properties = map.schema.as_ref().and_then(|schema| schema["properties"].as_object());
        let properties = properties.into_iter().flat_map(|fields| fields.keys().cloned()).collect();
        Self { inputs: map.columns.clone(), properties }
    }

    pub(super) fn header(&self) -> Vec<Value> {
        let whole = if self.properties.is_empty() { &["result"][..] } else { &[] };
        let own = [&LEADING[..], &TRAILING, whole].concat();
        let names = |of: &str, names: &[String], taken: &[String]| {
            let name = |name: &String| match own.contains(&name.as_str()) || taken.contains(name) {
                true => json!(format!("{of}.{name}")),
                false => json!(name),
            };
            if names.is_empty() { vec![json!(of)] } else { names.iter().map(name).collect() }
        };
        let (inputs, results) =
            (names("item", &self.inputs, &self.properties), names("result", &self.properties, &[]));
        Self::arrange(LEADING.map(Value::from), inputs, results, TRAILING.map(Value::from))
    }

    pub(super) fn cells(&self, row: &MapRow) -> Vec<Value> {
        let spread = |value: &Value, names: &[String]| match names {
            [] => vec![value.clone()],
            _ => names.iter().map(|name| value[name].clone()).collect(),
        };
        Self::arrange(
            [json!(row.index), json!(row.status)],
            spread(&row.item, &self.inputs),
            spread(&row.result, &self.properties),
            [json!(row.error), json!(row.agent), json!(row.branch)],
        )
    }

    fn arrange(
        [index, status]: [Value; 2],
        inputs: Vec<Value>,
        results: Vec<Value>,
        trailing: [Value; 3],
    ) -> Vec<Value> {
        [index].into_iter().chain(inputs).chain([status]).chain(results).chain(trailing).collect()
    }
}

pub(super) fn csv_line(cells: Vec<Value>) -> Result<String> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells.into_iter().map(|cell| match cell {
        Value::Null => String::new(),
        Value::String(text) if is_formula(&text) => format!("'{text}"),
        Value::String(text) => text,
        other => other.to_string(),
    }))?;
    Ok(String::from_utf8(line.into_inner()?)?)
}

/// Whether a spreadsheet would run `text`. A signed number is only a number.
fn is_formula(text: &str) -> bool {
    let is_number = text.parse().is_ok_and(f64::is_finite);
    !is_number
        && (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
}
