//! Reading a map's rows. What is ambiguous is refused here, before any model call.

mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Deserializer, Number, Value};

use super::template::{ITEM, Template, find, text_of};
use crate::types::text::{headline, suggestion};

const MAX_ROWS: usize = 1_000_000;
/// What a row's variables may hold together. Linux takes no single one of 128 KiB.
const VARIABLES_BYTES: usize = 100 << 10;

/// Rows as compact JSON, each parsed only while it is needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rows {
    /// A table's header, or every key that JSON rows have.
    columns: Vec<String>,
    /// Whether each row is a list of cells.
    is_table: bool,
    items: Vec<Box<RawValue>>,
    /// How many rows are left out, because the run's first input has them.
    #[serde(default)]
    pub(super) omitted: usize,
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        self.items.len() + self.omitted
    }

    /// Leaves the rows out, so that a new attempt does not store them again.
    pub(crate) fn omit(&mut self) {
        self.omitted += std::mem::take(&mut self.items).len();
    }

    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    /// A table's row as an object, a line as a string, or a JSON item as it is.
    pub(crate) fn item(&self, index: usize) -> Value {
        let item = self.items.get(index).and_then(|raw| serde_json::from_str(raw.get()).ok());
        match item.unwrap_or_default() {
            Value::Array(cells) if self.is_table => {
                self.columns.iter().cloned().zip(cells).collect()
            }
            item => item,
        }
    }

    /// The prompt for one row. The whole of a row with one column is its cell.
    pub(super) fn prompt(&self, index: usize, template: &Template) -> String {
        let item = self.item(index);
        match &self.columns[..] {
            [only] if self.is_table => template.fill(&item, &item[only]),
            _ => template.fill(&item, &item),
        }
    }

    /// A row and its cells as variables, in which no shell takes them for code.
    pub(super) fn variables(&self, index: usize) -> BTreeMap<String, String> {
        let item = self.item(index);
        let whole = (variable(ITEM), self.prompt(index, &format!("{{{ITEM}}}").into()));
        let cells =
            self.columns.iter().map(|name| (variable(name), text_of(&item[name]).into_owned()));
        let mut all: Vec<_> =
            cells.chain([whole]).filter(|(_, value)| !value.contains('\0')).collect();
        all.sort_by_key(|(_, value)| value.len());
        let mut size = 0;
        all.into_iter()
            .take_while(|(_, value)| {
                size += value.len();
                size <= VARIABLES_BYTES
            })
            .collect()
    }

    fn push(&mut self, item: &impl Serialize) -> Result<(), String> {
        if self.items.len() == MAX_ROWS {
            return Err(format!("it has over {MAX_ROWS} rows; split it"));
        }
        self.items.push(to_raw_value(item).map_err(|error| error.to_string())?);
        Ok(())
    }
}

/// The variable in which a check finds `column`.
pub(super) fn variable(column: &str) -> String {
    format!("ROW_{}", column.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_uppercase())
}

/// Reads `text` in the format that its `extension` names, or else that it and `prompt` suggest.
pub(super) fn parse(text: &str, extension: &str, prompt: &Template) -> Result<Rows, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let wanted = prompt.columns();
    let rows = match extension.to_lowercase().as_str() {
        "csv" | "tsv" | "tab" => table::parse(&text, &wanted)?,
        "json" => json(&text, true)?,
        "jsonl" | "ndjson" => json(&text, false)?,
        _ => match text.trim_start().starts_with(['[', '{']).then(|| json(&text, false)) {
            Some(Ok(parsed)) => parsed,
            // A line such as `[bug] it crashes` is no JSON.
            _ if wanted.is_empty() => lines(&text)?,
            Some(Err(fault)) => return Err(fault),
            None => table::parse(&text, &wanted)?,
        },
    };
    if rows.len() == 0 {
        return Err("it has no rows".into());
    }
    let known = || rows.columns.iter().map(String::as_str);
    if let Some(name) = wanted.iter().find(|name| find(name, known()).is_none()) {
        return Err(unknown_column(name, &rows.columns));
    }
    if !prompt.braced().any(|name| name == ITEM || find(name, known()).is_some()) {
        return Err(format!(
            "every row would get the same prompt; put {} in it",
            offer(&rows.columns)
        ));
    }
    Ok(rows)
}

fn unknown_column(name: &str, columns: &[String]) -> String {
    format!(
        "the prompt has {{{name}}}, but there is no such column{}\nUse {}, or {{{{{name}}}}} for \
         the text itself",
        suggestion(name, columns.iter().map(String::as_str)),
        offer(columns),
    )
}

fn offer(columns: &[String]) -> String {
    let columns = columns.iter().take(30).map(|column| format!("{{{}}}, ", headline(column, 60)));
    columns.chain(["{item}".into()]).collect()
}

fn lines(text: &str) -> Result<Rows, String> {
    let mut rows = Rows::default();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        rows.push(&line)?;
    }
    Ok(rows)
}

/// One list, or one value after another.
fn json(text: &str, needs_list: bool) -> Result<Rows, String> {
    let invalid = |error| format!("it is not valid JSON: {error}");
    let values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut values = values.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    match values[..] {
        [only] if only.get().starts_with('[') => {
            values = serde_json::from_str(only.get()).map_err(invalid)?;
        }
        [_] if needs_list => return Err("it holds one value; the rows must be a list".into()),
        _ => {}
    }
    let (mut rows, mut seen) = (Rows::default(), HashSet::new());
    for (index, raw) in values.into_iter().enumerate() {
        let item = exactly(raw.get()).map_err(|error| format!("item {index}: {error}"))?;
        match &item {
            Value::Null => continue,
            Value::String(text) if text.trim().is_empty() => continue,
            Value::Object(fields) if fields.is_empty() => continue,
            Value::Object(fields) => {
                rows.columns
                    .extend(fields.keys().filter(|key| seen.insert(key.to_string())).cloned());
            }
            _ => {}
        }
        rows.push(&item)?;
    }
    Ok(rows)
}

/// The value of `json`, in which a number that 64 bits would round, such as a long id, is text.
fn exactly(mut json: &str) -> serde_json::Result<Value> {
    let mut exact = String::with_capacity(json.len());
    while let Some(at) = json.find(|letter| matches!(letter, '"' | '-' | '0'..='9')) {
        let token = <&RawValue>::deserialize(&mut Deserializer::from_str(&json[at..]))?.get();
        let is_rounded = token.len() > f64::DIGITS as usize
            && token.parse::<Number>().is_ok_and(|number| number.to_string() != token);
        let quote = if is_rounded { "\"" } else { "" };
        exact.extend([&json[..at], quote, token, quote]);
        json = &json[at + token.len()..];
    }
    serde_json::from_str(&(exact + json))
}
