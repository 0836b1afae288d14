//! A map's prompt, with `{column}` and `{item}` to fill in.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name that stands for the whole row, unless a column has it.
pub(super) const ITEM: &str = "item";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Template(String);

impl From<String> for Template {
    fn from(text: String) -> Self {
        Self(text)
    }
}

enum Piece<'a> {
    Text(&'a str),
    /// What stood between two braces, and whether it can only be meant as a column.
    Braced(&'a str, bool),
}

impl Template {
    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// All that stands in braces, and so may name a column.
    pub(super) fn braced(&self) -> impl Iterator<Item = &str> {
        self.pieces().into_iter().filter_map(|piece| match piece {
            Piece::Braced(name, _) => Some(name.trim()),
            Piece::Text(_) => None,
        })
    }

    /// The columns that the rows must have. JSON or code in braces asks for none.
    pub(super) fn columns(&self) -> Vec<&str> {
        let names = self.pieces().into_iter().filter_map(|piece| match piece {
            Piece::Braced(name, true) => Some(name.trim()),
            _ => None,
        });
        names.filter(|name| *name != ITEM).collect()
    }

    /// Just the first name in braces, which tells one row's prompt from another's.
    pub(super) fn first_field(&self) -> Self {
        let first = self.pieces().into_iter().find_map(|piece| match piece {
            Piece::Braced(name, true) => Some(name),
            _ => None,
        });
        Self(format!("{{{}}}", first.unwrap_or(ITEM)))
    }

    /// The prompt for `item`, with `whole` for `{item}`. What is filled in is never searched for
    /// braces itself.
    pub(super) fn fill(&self, item: &Value, whole: &Value) -> String {
        let mut prompt = String::new();
        for piece in self.pieces() {
            match piece {
                Piece::Text(text) => prompt += text,
                Piece::Braced(text, is_name) => {
                    let name = text.trim();
                    let field = item.as_object().and_then(|fields| {
                        fields.get(find(name, fields.keys().map(String::as_str))?)
                    });
                    match field.or((name == ITEM).then_some(whole)) {
                        Some(value) => prompt += &text_of(value),
                        None if is_name => {}
                        None => prompt.extend(["{", text, "}"]),
                    }
                }
            }
        }
        prompt
    }

    fn pieces(&self) -> Vec<Piece<'_>> {
        let mut pieces = Vec::new();
        for chunk in self.0.split_inclusive('}') {
            match chunk.strip_suffix('}').and_then(|open| open.rsplit_once('{')) {
                // `{{name}}` is the text `{name}`: the next chunk supplies its closing brace.
                Some((before, name)) if before.ends_with('{') && is_name(name, true) => {
                    pieces.extend([Piece::Text(before), Piece::Text(name)]);
                }
                Some((before, name)) => {
                    let apart =
                        before.chars().next_back().is_none_or(|it| " \t\n\"'`(:=".contains(it));
                    pieces.extend([Piece::Text(before), Piece::Braced(name, is_name(name, apart))]);
                }
                None => pieces.push(Piece::Text(chunk)),
            }
        }
        pieces
    }
}

/// A cell as it is filled in.
pub(super) fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        value => value.to_string().into(),
    }
}

/// The one of `columns` that `name` means: itself, else the same in another case.
pub(super) fn find<'a>(
    name: &str,
    mut columns: impl Iterator<Item = &'a str> + Clone,
) -> Option<&'a str> {
    let exact = columns.clone().find(|column| *column == name);
    exact.or_else(|| columns.find(|column| column.to_lowercase() == name.to_lowercase()))
}

/// Whether `text` in braces is a name. `{2025}` is one if it stands `apart`, as the count in
/// `\d{3}` does not, and `{ size }` is one where `{ return size }` is code.
fn is_name(text: &str, apart: bool) -> bool {
    let name = text.trim_matches(' ');
    let starts = |first: char| first.is_alphabetic() || first == '_' || apart && first.is_numeric();
    name.starts_with(starts)
        && !name.contains(['"', '\'', ':', ',', ';', '=', '|', '\n'])
        && (name == text || name.chars().all(|letter| letter.is_alphanumeric() || letter == '_'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_are_filled_once_and_other_braces_stay() {
        let text =
            r#"{Name} {2024} {{name}} {{7}} \d{3} {"a":{"b":1}} { size }{note} { go(a) } {item}"#;
        let template = Template(text.into());
        assert_eq!(template.columns(), ["Name", "2024", "size", "note"]);
        assert_eq!(
            template.fill(&json!({ "name": "{size}", "size": 3, "2024": "x" }), &json!([1])),
            r#"{size} x {name} {7} \d{3} {"a":{"b":1}} 3 { go(a) } [1]"#
        );
    }
}
