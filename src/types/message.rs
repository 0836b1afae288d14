use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Usage, is_default};

/// What every request of an agent starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preamble {
    /// The system prompt.
    pub system: String,
    /// The tools on offer.
    pub tools: Vec<ToolSchema>,
}

/// A tool, as a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSchema {
    /// The name that calls use.
    pub name: String,
    /// When and how to use it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// One message of a conversation, in no wire's format. Users and assistants alternate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Everything that reached the agent between two of its replies.
    User {
        /// One result for each call of the reply before, in call order.
        results: Vec<CallResult>,
        /// Messages, reports and notices. It may be empty when there are results.
        text: String,
    },
    /// A reply of the model.
    Assistant(Reply),
}

/// A tool's result, as a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallResult {
    /// The [`ToolCall::id`] that this answers.
    pub id: String,
    /// What the tool said; never empty.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
}

/// One whole reply of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reply {
    /// The `ENDPOINT/NAME` that wrote it. Raw fields go back to this route alone.
    pub route: String,
    /// Its parts, in the order they came.
    pub blocks: Vec<Block>,
    /// Why the model stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: ReplyStop,
    /// What the request cost.
    pub usage: Usage,
}

impl Reply {
    /// The text blocks, joined.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The text less what the model marked as commentary, unless that is all there is.
    pub(crate) fn answer(&self) -> String {
        let is_aside = |raw: &Map<_, _>| raw.get("phase").is_some_and(|it| it == "commentary");
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, raw } if !is_aside(raw) => Some(text.clone()),
            _ => None,
        });
        texts.reduce(|all, more| all + &more).unwrap_or_else(|| self.text())
    }

    /// The tool calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReplyStop {
    /// It had finished, with or without calls.
    #[default]
    End,
    /// It reached the output limit.
    MaxTokens,
    /// It, or the provider's filter, declined.
    Refusal,
}

/// One part of a [`Reply`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    /// Words for the reader.
    Text {
        /// The words.
        text: String,
        /// The provider's own fields.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        raw: Map<String, Value>,
    },
    /// A tool call.
    Call(ToolCall),
    /// Reasoning, signatures and whatever else only the provider understands.
    Opaque {
        /// The block or fields as they came.
        raw: Map<String, Value>,
    },
}

impl Block {
    /// A plain text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), raw: Map::new() }
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ToolCall {
    /// The id on the wire. It pairs the call with its result and means nothing else.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, as text. It always parses; see `defect`.
    pub arguments: String,
    /// Why the arguments that came were unusable. Such a call is answered with this, never run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defect: Option<String>,
    /// The provider's own fields.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub raw: Map<String, Value>,
}
