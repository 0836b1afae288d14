//! A router that describes itself. Each operation in `/openapi.json` is read off its handler's
//! signature, so the two cannot drift apart.

use std::any::type_name;
use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::response::NoContent;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use rookery::AgentId;
use rookery::log::Seq;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::create::Created;
use super::error::{Refusal, Result};
use super::events::Events;
use super::extract::{Agent, Body, Key, LastEvent, MAX_KEY_BYTES, Params, Tree};
use super::{Api, Server};

pub(super) struct Routes {
    router: Router<Arc<Server>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Routes {
    pub(super) fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12().for_serialize();
        settings.definitions_path = "/components/schemas".into();
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// Serves `handler`, whose name becomes the operation's id.
    pub(super) fn add<H, T: 'static, A>(
        mut self,
        method: &Method,
        path: &str,
        handler: H,
        summary: &str,
    ) -> Self
    where
        H: Handler<T, Arc<Server>> + Signature<A>,
    {
        let json = &mut self.paths[path][method.as_str().to_lowercase()];
        *json = json!({ "operationId": type_name::<H>().rsplit("::").next(), "summary": summary });
        H::describe(&mut Operation { json, schemas: &mut self.schemas });
        let filter = MethodFilter::try_from(method.clone()).expect("the table has usual methods");
        Self { router: self.router.route(path, on(filter, handler)), ..self }
    }

    pub(super) fn finish(mut self) -> Router<Arc<Server>> {
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Rookery", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas.take_definitions(true),
            },
        });
        self.router.route("/openapi.json", get(async || Json(document)))
    }
}

pub(super) struct Operation<'a> {
    json: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    fn parameter(&mut self, place: &str, name: &str, schema: &Value) {
        let required = place == "path";
        let parameter =
            json!({ "in": place, "name": name, "required": required, "schema": schema });
        match &mut self.json["parameters"] {
            Value::Array(parameters) => parameters.push(parameter),
            none => *none = json!([parameter]),
        }
    }

    fn response<T: JsonSchema>(&mut self, status: &str, description: &str) {
        let content =
            json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } });
        self.json["responses"][status] = json!({ "description": description, "content": content });
    }
}

/// The schema of something that a client sends. It stands in place, because a type that is also
/// sent back has other required fields then.
fn input<T: JsonSchema>() -> Schema {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>()
}

/// A handler's argument or result, which adds itself to the operation.
pub(super) trait Part {
    fn describe(_: &mut Operation) {}
}

impl Part for Api {}

impl Part for Agent {
    fn describe(operation: &mut Operation) {
        operation.parameter("path", "id", input::<AgentId>().as_value());
    }
}

impl Part for Tree {
    fn describe(operation: &mut Operation) {
        Agent::describe(operation);
    }
}

impl Part for Key {
    fn describe(operation: &mut Operation) {
        let schema = json!({ "type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES });
        operation.parameter("header", "Idempotency-Key", &schema);
    }
}

impl Part for LastEvent {
    fn describe(operation: &mut Operation) {
        operation.parameter("header", "Last-Event-ID", input::<Seq>().as_value());
    }
}

impl<T: JsonSchema> Part for Params<T> {
    fn describe(operation: &mut Operation) {
        let schema = input::<T>();
        for (name, schema) in schema.as_value()["properties"].as_object().into_iter().flatten() {
            operation.parameter("query", name, schema);
        }
    }
}

impl<T: JsonSchema> Part for Body<T> {
    fn describe(operation: &mut Operation) {
        let schema = input::<T>();
        operation.json["requestBody"] = json!({
            "required": schema.get("required").is_some(),
            "content": { "application/json": { "schema": schema } },
        });
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.response::<T>("200", "The answer");
    }
}

impl Part for Created {
    fn describe(operation: &mut Operation) {
        operation.response::<Self>("201", "The tree is durable");
    }
}

impl Part for NoContent {
    fn describe(operation: &mut Operation) {
        operation.json["responses"]["204"] = json!({ "description": "Done, durably" });
    }
}

impl Part for Events {
    fn describe(operation: &mut Operation) {
        operation.json["responses"]["200"] = json!({
            "description": "Server-sent events. An unnamed one holds a `Logged`, and its id is \
             the `seq`",
            "content": { "text/event-stream": {} },
        });
    }
}

/// An async function of `Part`s.
pub(super) trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident),+) => {
        impl<H, F, R: Part, $($argument: Part),+> Signature<($($argument,)+)> for H
        where
            H: FnOnce($($argument),+) -> F,
            F: Future<Output = Result<R>>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)+
                R::describe(operation);
                operation.response::<Refusal>("default", "A refusal or a failure");
            }
        }
    };
}

signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
