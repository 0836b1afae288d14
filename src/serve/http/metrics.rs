//! `/metrics`. The counters are fed by the runtime's spans, which, unlike a subscription to its
//! events, cannot fall behind and miss some.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::future::join_all;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rookery::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber, span};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::Api;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// There is one set, as there is one subscriber.
static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    active: Family::default(),
    durations: Family::<_, _>::new_with_constructor(|| {
        Histogram::new(exponential_buckets(0.01, 3.0, 12))
    }),
    tokens: Family::default(),
    cost: Family::default(),
});

type Labels<const N: usize> = [(&'static str, String); N];

struct Metrics {
    active: Family<Labels<1>, Gauge>,
    durations: Family<Operation, Histogram>,
    tokens: Family<Labels<2>, Counter>,
    cost: Family<Labels<1>, Counter<f64, AtomicU64>>,
}

/// A span's labels. The settings and the tool list bound them; no model chooses one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Operation {
    operation: String,
    name: String,
    outcome: String,
}

impl Operation {
    fn count_active(&self, change: i64) {
        METRICS.active.get_or_create(&[("operation", self.operation.clone())]).inc_by(change);
    }
}

impl Visit for Operation {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "gen_ai.operation.name" => self.operation = value.into(),
            "rookery.subject" => self.name = value.into(),
            "rookery.outcome" => self.outcome = value.into(),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

/// Adds an event's figures to the counters of this model or external product.
struct Spending<'a>(&'a str);

impl Visit for Spending<'_> {
    fn record_u64(&mut self, field: &Field, tokens: u64) {
        let labels = [("model", self.0.into()), ("type", field.name().into())];
        METRICS.tokens.get_or_create(&labels).inc_by(tokens);
    }

    fn record_f64(&mut self, _: &Field, usd: f64) {
        METRICS.cost.get_or_create(&[("model", self.0.into())]).inc_by(usd);
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

/// The layer that keeps the metrics. Give it [`rookery::log::SPANS_TARGET`] alone.
pub(crate) struct Meter;

type Open = (Operation, Instant);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Meter {
    fn on_new_span(&self, fields: &span::Attributes, id: &span::Id, context: Context<S>) {
        let Some(span) = context.span(id) else { return };
        let mut operation = Operation { outcome: "aborted".into(), ..Operation::default() };
        fields.record(&mut operation);
        operation.count_active(1);
        span.extensions_mut().insert::<Open>((operation, Instant::now()));
    }

    fn on_record(&self, id: &span::Id, fields: &span::Record, context: Context<S>) {
        if let Some(span) = context.span(id)
            && let Some((operation, _)) = span.extensions_mut().get_mut::<Open>()
        {
            fields.record(operation);
        }
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let span = context.event_span(event);
        let open = span.as_ref().map(|span| span.extensions());
        let open = open.as_ref().and_then(|open| open.get::<Open>());
        event.record(&mut Spending(open.map_or("unknown", |(operation, _)| &operation.name)));
    }

    fn on_close(&self, id: span::Id, context: Context<S>) {
        if let Some(span) = context.span(&id)
            && let Some((operation, began)) = span.extensions_mut().remove::<Open>()
        {
            operation.count_active(-1);
            METRICS.durations.get_or_create(&operation).observe(began.elapsed().as_secs_f64());
        }
    }
}

pub(super) async fn scrape(api: Api) -> impl IntoResponse {
    let trees = join_all(api.runtime.owned().into_iter().map(|tree| api.runtime.tree(tree))).await;
    let trees: Vec<_> = trees.into_iter().flatten().collect();
    let working: i64 = trees.iter().map(|tree| i64::from(tree.working)).sum();
    let silence = trees.iter().map(|tree| Timestamp::now().since(tree.updated_at)).max();
    let silence = ConstGauge::new(silence.unwrap_or_default().as_secs_f64());

    let Metrics { active, durations, tokens, cost } = &*METRICS;
    let mut all = Registry::with_prefix("rookery");
    all.register(
        "trees_running",
        "Trees that this process runs",
        ConstGauge::new(trees.len() as i64),
    );
    all.register("agents_working", "Their agents that have not ended", ConstGauge::new(working));
    all.register("longest_silence_seconds", "The longest that one has not changed", silence);
    all.register("operations_active", "Turns, requests and tool calls under way", active.clone());
    all.register("operation_duration_seconds", "How long those that ended took", durations.clone());
    all.register("tokens", "Tokens spent; input includes cache_read", tokens.clone());
    all.register("cost_usd", "US dollars spent on models that have prices", cost.clone());
    let mut body = String::new();
    text::encode(&mut body, &all).ok();
    ([(CONTENT_TYPE, OPEN_METRICS)], body)
}
